"""The files of one output and their record, which never take the place of an input or destroy a user's work."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import __version__
from ..core import InputError, Provenance
from .checksums import checksums, has_checksum, record_checksum
from .paths import headers_of, with_paths_withheld
from .staging import Replacement, is_within, settled, staged
from .tables import write_json

PROPAGATION_FORMAT, ITV_FORMAT = "lungdir-propagation", "lungdir-itv"
CHECKSUMS_FILE, _CHECKSUMS_FORMAT = "checksums.json", "lungdir-checksums"
APPROVAL_FILE = "approval.json"


def require_room(folder: Path, names: Iterable[str], inputs: Iterable[object] = (), ours: Collection[str] = ()) -> None:
    """Refuse to write these names over an input, a reviewed result, or content that an earlier run did not write.

    `ours` are the names that it wrote. Inputs that are no paths are passed over.
    """
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]}: this is a file, and the output must be a folder.")
    files = [each for each in inputs if isinstance(each, str | os.PathLike) and os.path.exists(each)]  # noqa: PTH110 (never raises)
    existing = {name: folder / name for name in (*names, *ours) if (folder / name).exists()}
    for path in existing.values():
        if any(map(path.samefile, files)):
            raise InputError(f"{path}: this input would be overwritten. Choose another output.")
    for path in existing.values():
        if path.name == "transform.h5" and path.with_name(APPROVAL_FILE).exists():
            message = f"{path.parent}: this result has been reviewed ({APPROVAL_FILE}), and is never replaced."
            raise InputError(message, " Choose another output.")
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


@dataclass(frozen=True)
class Output:
    """Files with a JSON record of their checksums. A rerun replaces them, and keeps aside each one that has changed."""

    record: Path
    """The files lie in its folder, or below."""
    format: str
    inputs: Collection[object] = ()
    names: Collection[str] = ()
    """All that such an output can hold, if that is fixed. Otherwise a rerun replaces what the record lists.

    With `CHECKSUMS_FILE` among them, that holds the list and the checksums, and the record only its content.
    """
    receipt: Mapping[str, str] | None = None
    """The checksums that are kept elsewhere, if something besides the record shows that `names` are ours."""

    @classmethod
    def at(cls, record: Path, format: str, inputs: Collection[object] = (), names: Iterable[str] = ()) -> "Output":
        """Refuse at once, before any long work, if the names that are known by then cannot be written."""
        return cls(record, format, inputs).with_room(names)

    @classmethod
    def beside(cls, file: Path, format: str, inputs: Collection[object] = ()) -> "Output":
        """The same for one main file, whose record is named after it."""
        return cls.at(file.with_name(f"{file.name}.json"), format, inputs, [file.name])

    def with_room(self, names: Iterable[str] = ()) -> "Output":
        """Give this output, unless its own names or these cannot be written."""
        with settled(self.record.parent):
            self._require_room(names, self._read())
        return self

    def is_untouched(self, *required: str) -> bool:
        """Whether the output is there, with the `required` files among its own and every file as it was written."""
        record = self._read()
        if not set(required) <= set(self._earlier(record, ())):
            return False
        return all(self._is_as_written(name, record) for name in (self.record.name, *self._earlier(record, ())))

    @contextmanager
    def writing(self, content: Mapping[str, Any]) -> Iterator[Path]:
        """Yields a folder to write in. Its files then appear together, and last the record with `content` in it."""
        written: dict[str, str] = {}
        with staged(self.record.parent, lambda _: self._replacement(written)) as unfinished:
            yield unfinished
            files = {path.relative_to(unfinished).as_posix() for path in unfinished.rglob("*") if path.is_file()}
            written |= checksums(unfinished, sorted(files - {self.record.name}))
            record = (
                heading(self.format) | with_paths_withheld(content, headers_of(self.inputs)) | {"files": list(written)}
            )
            record["checksums"] = written | {self.record.name: record_checksum(record)}
            if CHECKSUMS_FILE in self.names:
                apart = {key: record.pop(key) for key in ("files", "checksums")}
                write_json(unfinished / CHECKSUMS_FILE, heading(_CHECKSUMS_FORMAT) | apart)
            write_json(unfinished / self.record.name, record)

    def _read(self) -> dict[str, Any]:
        record = read_record(self.record, self.format)
        apart = self._checksums_apart() if record else {}
        return record | {key: apart[key] for key in ("files", "checksums") if key in apart}

    def _checksums_apart(self) -> dict[str, Any]:
        file = self.record.with_name(CHECKSUMS_FILE)
        return read_record(file, _CHECKSUMS_FORMAT) if CHECKSUMS_FILE in self.names else {}

    def _replacement(self, written: Mapping[str, str]) -> Replacement:
        folder, own, record = self.record.parent, self.record.name, self._read()
        self._require_room(written, record)
        names = [*sorted({*written, *self.names, *self._earlier(record, self.names)} - {own}), own]

        def is_dispensable(name: str) -> bool:
            if self._is_as_written(name, record) or ((folder / name).is_file() and not (folder / name).stat().st_size):
                return True
            if name in _stored_checksums(record):
                return False
            # Release 0.2 kept no checksums. Its summaries name the patient, and hold nothing to edit.
            is_old_summary = Path(name).name == "summary.json" and bool(record) and "checksums" not in record
            return is_old_summary or has_checksum(folder / name, written.get(name))

        kept = {name for name in names if os.path.lexists(folder / name) and not is_dispensable(name)}
        if kept and own != "summary.json":  # the record beside a file may hold its safety state
            kept.add(own)
        return Replacement(names, set(names) - kept)

    def _is_as_written(self, name: str, record: Mapping[str, Any]) -> bool:
        stored = _stored_checksums(record)
        if name == CHECKSUMS_FILE and self._checksums_apart():
            return True
        if name == self.record.name and name in stored:
            return record_checksum(record) == stored[name]
        return has_checksum(self.record.parent / name, stored.get(name) or (self.receipt or {}).get(name))

    def _require_room(self, names: Iterable[str], record: Mapping[str, Any]) -> None:
        ours = self._earlier(record, self.names)
        require_room(self.record.parent, [*names, *self.names, self.record.name], self.inputs, ours)

    def _earlier(self, record: Mapping[str, Any], names: Collection[str]) -> list[str]:
        if not record and self.receipt is None:
            return []
        listed = names or record.get("files", list(self.receipt or ()))
        if not isinstance(listed, list | tuple):
            return []
        return [name for name in map(str, (*listed, self.record.name)) if is_within(self.record.parent, name)]


def amend(folder: Path, write: Callable[[Path], None]) -> None:
    """Add or replace some files of a finished result, which `write` puts in a hidden folder while no other run can.

    A file that was as written still counts as that afterwards.
    """

    def replacement(unfinished: Path) -> Replacement:
        write(unfinished)
        names, record = sorted(path.name for path in unfinished.iterdir()), read_record(file, _CHECKSUMS_FORMAT)
        stored = _stored_checksums(record)
        if intact := [name for name in names if has_checksum(folder / name, stored.get(name))]:
            write_json(unfinished / file.name, record | {"checksums": stored | checksums(unfinished, intact)})
            names.append(file.name)
        return Replacement(names, names)

    file = folder / CHECKSUMS_FILE
    with staged(folder, replacement):
        pass


def was_changed(file: Path) -> bool:
    """Whether a result folder has a checksum for a file of its own, and the file no longer has it."""
    stored = _stored_checksums(read_record(file.with_name(CHECKSUMS_FILE), _CHECKSUMS_FORMAT)).get(file.name)
    return bool(stored) and not has_checksum(file.resolve(), stored)


def _stored_checksums(record: Mapping[str, Any]) -> dict[str, str]:
    stored = record.get("checksums")
    return {name: str(each) for name, each in stored.items()} if isinstance(stored, dict) else {}
