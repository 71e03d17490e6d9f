"""Writing a set of files whole or not at all, and never over what is not ours."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError


def require_folder(folder: Path) -> None:
    """It need not exist yet."""
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]}: this is a file, and the output must be a folder.")


def protect_inputs(outputs: Iterable[Path], inputs: Collection[Path]) -> None:
    for output in outputs:
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output}: this input would be overwritten. Choose another output.")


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
