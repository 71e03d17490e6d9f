"""Outputs whose files vary. A JSON record lists them, so that a rerun replaces its own files and no others."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError
from .folders import protect_inputs, require_folder, staged
from .tables import write_json


@dataclass(frozen=True)
class Output:
    record: Path
    """The files lie in its folder, or below."""
    format: str
    inputs: Collection[Path] = ()
    version: int = 1

    @classmethod
    def in_folder(cls, folder: Path, format: str, inputs: Collection[Path] = ()) -> "Output":
        return cls(folder / "summary.json", format, inputs)

    @classmethod
    def beside(cls, file: Path, format: str, inputs: Collection[Path] = ()) -> "Output":
        return cls(file.with_name(f"{file.name}.json"), format, inputs)

    def require_room(self, names: Iterable[str] = ()) -> None:
        """Call it before long work, with the names that are known by then."""
        folder, ours = self.record.parent, self._earlier_files()
        require_folder(folder)
        names = [*names, self.record.name]
        protect_inputs((folder / name for name in (*names, *ours)), self.inputs)
        for name in names:
            if name not in ours and (folder / name).exists() and (folder / name).stat().st_size:
                raise InputError(
                    f"{folder / name}: this is not an earlier output of the same command, and would be overwritten. "
                    "Choose another output."
                )

    @contextmanager
    def writing(self, content: dict[str, Any]) -> Iterator[Path]:
        """Yields a folder to write in. Its files then appear together, and last the record with `content` in it."""
        self.require_room()
        names: list[str] = []
        with staged(self.record.parent, names) as unfinished:
            yield unfinished
            files = sorted(path.relative_to(unfinished).as_posix() for path in unfinished.rglob("*") if path.is_file())
            self.require_room(files)
            heading = {"format": self.format, "format_version": self.version, "lungdir_version": __version__}
            write_json(unfinished / self.record.name, heading | content | {"files": files})
            names += [*({*files, *self._earlier_files()} - {self.record.name}), self.record.name]

    def _earlier_files(self) -> list[str]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier, folder = json.loads(self.record.read_bytes()), self.record.parent.resolve()
            if earlier["format"] == self.format:
                listed = [*earlier["files"], self.record.name]
                return [name for name in listed if (folder / name).resolve().is_relative_to(folder)]
        return []
