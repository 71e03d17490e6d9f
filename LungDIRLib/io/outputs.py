"""Writing a set of files whole or not at all, and never over what is not ours."""

import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import __version__
from ..core import InputError, Provenance
from .tables import write_json

PROPAGATION_FORMAT, ITV_FORMAT = "lungdir-propagation", "lungdir-itv"


def require_room(folder: Path, names: Iterable[str], inputs: Iterable[object] = (), ours: Collection[str] = ()) -> None:
    """Refuse to write these names over an input, or over any file with content that an earlier run did not write.

    `ours` are the names that it wrote. Inputs that are no paths are passed over.
    """
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]}: this is a file, and the output must be a folder.")
    files = [each for each in inputs if isinstance(each, str | os.PathLike) and os.path.exists(each)]  # noqa: PTH110 (never raises)
    existing = {name: folder / name for name in (*names, *ours) if (folder / name).exists()}
    for path in existing.values():
        if any(map(path.samefile, files)):
            raise InputError(f"{path}: this input would be overwritten. Choose another output.")
    for name, path in existing.items():
        if name not in ours and path.stat().st_size:
            message = f"{path}: this is not an earlier output of the same command, and would be overwritten."
            raise InputError(message, " Choose another output.")


def heading(format: str) -> dict[str, Any]:
    """The entries that every JSON record begins with."""
    return {"format": format, "format_version": 1, "lungdir_version": __version__}


def read_record(path: Path, *formats: str) -> dict[str, Any]:
    """Read a JSON record of one of these formats. For any other file, or none, it is empty."""
    try:
        record = json.loads(path.read_bytes())
        return dict(record) if record["format"] in formats else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def provenance_beside(file: Path) -> Provenance:
    """Read the safety state from the record that was written beside a file, for formats that cannot hold it."""
    record = read_record(file.with_name(f"{file.name}.json"), PROPAGATION_FORMAT, ITV_FORMAT)
    return Provenance().including(Provenance.from_record(record))


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a hidden folder inside `folder`. On success its files replace all of `names`; on failure nothing is left.

    The last name marks a complete set, so it is the first to go and the last to arrive.
    """
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as temporary:
            yield Path(temporary)
            for name in reversed(names):
                (folder / name).unlink(missing_ok=True)
            for name in names:
                if Path(temporary, name).exists():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    Path(temporary, name).replace(folder / name)
            created += sorted({folder / up for name in names for up in Path(name).parents[:-1]}, reverse=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written. {error.strerror or error}") from error
    finally:
        for path in created:
            with suppress(OSError):  # only an empty folder goes
                path.rmdir()


@dataclass(frozen=True)
class Output:
    """Files that vary from run to run. A JSON record lists them, so that a rerun replaces those and no others."""

    record: Path
    """The files lie in its folder, or below."""
    format: str
    inputs: Collection[object] = ()

    @classmethod
    def at(cls, record: Path, format: str, inputs: Collection[object] = (), names: Iterable[str] = ()) -> "Output":
        """Refuse at once, before any long work, if the names that are known by then cannot be written."""
        output = cls(record, format, inputs)
        output._require_room(names)
        return output

    @classmethod
    def beside(cls, file: Path, format: str, inputs: Collection[object] = ()) -> "Output":
        """The same for one main file, whose record is named after it."""
        return cls.at(file.with_name(f"{file.name}.json"), format, inputs, [file.name])

    @contextmanager
    def writing(self, content: dict[str, Any]) -> Iterator[Path]:
        """Yields a folder to write in. Its files then appear together, and last the record with `content` in it."""
        names: list[str] = []
        with staged(self.record.parent, names) as unfinished:
            yield unfinished
            files = sorted(path.relative_to(unfinished).as_posix() for path in unfinished.rglob("*") if path.is_file())
            self._require_room(files)
            write_json(unfinished / self.record.name, heading(self.format) | content | {"files": files})
            names += [*({*files, *self._earlier_files()} - {self.record.name}), self.record.name]

    def _require_room(self, names: Iterable[str]) -> None:
        require_room(self.record.parent, [*names, self.record.name], self.inputs, self._earlier_files())

    def _earlier_files(self) -> list[str]:
        folder = self.record.parent.resolve()
        with suppress(OSError, ValueError, KeyError, TypeError):
            listed = [*read_record(self.record, self.format)["files"], self.record.name]
            return [name for name in listed if (folder / name).resolve().is_relative_to(folder)]
        return []
