"""Replacing a set of files whole or not at all, whatever stops the run and whoever else writes to the folder.

A run writes in a hidden folder of its own, which it keeps locked. Runs take turns to move their files into place, and
first note the moves in a journal. Whoever finds a journal that nobody holds undoes those moves.
"""

import json
import logging
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_STAGE, _TURN, _JOURNAL, _VERSION = ".unfinished-", ".lungdir.lock", "journal.json", 1


@dataclass(frozen=True)
class Replacement:
    """The files that go, and that come if they have been written."""

    names: Sequence[str]
    """The last one marks a complete set, so it is the first to go and the last to arrive."""
    dispensable: Collection[str] = ()
    """Those that may be deleted. Any other that is in the way is kept in a new folder."""


@contextmanager
def staged(folder: Path, names: Sequence[str] | Callable[[Path], Replacement]) -> Iterator[Path]:
    """Yields a hidden folder inside `folder`. On success its files replace all of `names`; on failure nothing is left.

    A function in place of the names is given the hidden folder, and decides while no other run can change `folder`.
    """
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    stage = folder / f"{_STAGE}{secrets.token_hex(4)}"
    try:
        with ExitStack() as held:
            folder.mkdir(parents=True, exist_ok=True)
            with _turn(folder):
                (new := stage / "new").mkdir(parents=True)  # tempfile's are private, and on Windows their files stay so
                held.enter_context(_lock(stage / "lock"))
            yield new
            with _turn(folder):
                _replace(stage, names(new) if callable(names) else Replacement(names))
    except OSError as error:
        raise InputError(f"{folder}: cannot be written. {error.strerror or error}") from error
    finally:
        if not os.path.lexists(stage / _JOURNAL):
            shutil.rmtree(stage, ignore_errors=True)
        _remove_if_empty(created)


@contextmanager
def settled(folder: Path) -> Iterator[None]:
    """For looking at a folder: waits for a replacement that is under way, and clears up after runs that were killed."""
    with ExitStack() as stack:
        with suppress(OSError):  # it may be read-only
            if any(folder.glob(f"{_STAGE}*")):
                stack.enter_context(_turn(folder))
        yield


def _lock(path: Path, timeout: float = -1) -> "BaseFileLock":
    from filelock import FileLock  # Slicer has it only once torch is installed

    return FileLock(path, timeout=timeout)


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    with _lock(folder / _TURN):
        try:
            for stage in folder.glob(f"{_STAGE}*"):
                if _is_abandoned(stage):
                    _undo(stage)
                    shutil.rmtree(stage, ignore_errors=True)
            yield
        finally:
            with suppress(OSError):  # on Windows filelock removes it
                (folder / _TURN).unlink()


def _is_abandoned(stage: Path) -> bool:
    with suppress(OSError), _lock(stage / "lock", timeout=0):  # filelock's Timeout is an OSError
        return True
    return False


def _replace(stage: Path, plan: Replacement) -> None:
    folder = stage.parent
    going = [name for name in reversed(plan.names) if os.path.lexists(folder / name)]
    coming = {name: _stamp(stage / "new" / name) for name in plan.names if (stage / "new" / name).exists()}
    kept, shelf = [name for name in going if name not in plan.dispensable], _new_shelf(folder)
    places = {name: f"{shelf.name}/{name}" if name in kept else f"{stage.name}/old/{name}" for name in going}
    journal = {"format_version": _VERSION, "going": places, "coming": coming}
    (stage / "draft").write_text(json.dumps(journal), encoding="utf-8")
    try:
        (stage / "draft").replace(stage / _JOURNAL)
        for name, place in places.items():
            _move(folder / name, folder / place)
        for name in coming:
            _move(stage / "new" / name, folder / name)
        (stage / _JOURNAL).unlink()
    finally:
        _undo(stage)
    _remove_folders_of(folder, going)
    if kept:
        listing = ", ".join(sorted(kept)[:5]) + f" and {len(kept) - 5} more" * (len(kept) > 5)
        logging.getLogger(__name__).warning(
            "Files that were or may have been edited are not part of the new output. They are kept in %s: %s.",
            shelf,
            listing,
        )


def _undo(stage: Path) -> None:
    """Take back the moves of a journal, if there is one. This too may be stopped anywhere and begun again."""
    folder, new = stage.parent, stage / "new"
    try:
        journal = json.loads((stage / _JOURNAL).read_bytes())
    except (FileNotFoundError, ValueError):
        return
    going, coming, shelf = journal["going"], journal["coming"], _new_shelf(folder)
    if not all(is_within(folder, name) for name in (*going, *going.values(), *coming)):
        raise InputError(f"{stage}: LungDIR did not write this folder's journal. Remove the folder.")
    for name, stamp in reversed(coming.items()):
        if not (new / name).exists():
            if (folder / name).exists():
                _move(folder / name, (new if _stamp(folder / name) == stamp else shelf) / name)
            if not (new / name).exists():
                (new / name).touch()  # so that the old file is not taken for it when this is begun again
    for name, place in reversed(going.items()):
        if os.path.lexists(folder / place):
            if os.path.lexists(folder / name):
                _move(folder / name, shelf / name)
            _move(folder / place, folder / name)
    (stage / _JOURNAL).unlink()
    _remove_folders_of(folder, [*coming, *going.values()])


def is_within(folder: Path, name: str) -> bool:
    """Whether a name that was read from a file stays inside a folder. The file itself may be a link."""
    return Path(name).name not in ("", "..") and (folder / name).parent.resolve().is_relative_to(folder.resolve())


def _new_shelf(folder: Path) -> Path:
    stem = f"kept-{datetime.now():%Y%m%d-%H%M%S}"
    return next(path for number in count(1) if not (path := folder / f"{stem}-{number}").exists())


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _remove_folders_of(folder: Path, names: Collection[str]) -> None:
    _remove_if_empty(sorted({folder / up for name in names for up in Path(name).parents[:-1]}, reverse=True))


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for path in folders:
        with suppress(OSError):
            path.rmdir()
