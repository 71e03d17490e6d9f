"""The entry point and its exit statuses."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from .. import __version__
from ..core import InputError
from . import approve, dose, four_d, propagate, register, tools, train
from .memory import keep_freed_memory
from .options import as_flag
from .printing import BAD_INPUT

_INTERRUPTED = 130


def command(arguments: Sequence[str] | None = None) -> int:
    """`main`, with the settings that only a process of our own may make."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill also removes unfinished files
    gc.set_threshold(100_000)  # importing torch makes many objects and no garbage
    keep_freed_memory()
    status = main(arguments)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # `main` has said so, and Python would fail again on its way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # nor need they be searched on the way out
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a log's encoding may lack the letters of a label
    parser = argparse.ArgumentParser(
        prog="lungdir",
        description="Deformable registration of lung CT. Research software, and not a medical device.",
        epilog="Exit status: 0 done; 2 bad input or usage; 3 finished, but failed its quality checks.",
    )
    parser.add_argument("--version", action="version", version=f"lungdir {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (register, approve, propagate, four_d, dose, tools, train):
        module.add_to(commands.add_parser)
    options = parser.parse_args(arguments)
    try:
        status = int(options.run(options))
        sys.stdout.flush()
        return status
    except InputError as error:
        return _stopped(error.worded(as_flag), BAD_INPUT)
    except OSError as error:  # such as a log on a full disk
        return _stopped(f"{error.filename or 'cannot read or write'}: {error.strerror or error}", BAD_INPUT)
    except KeyboardInterrupt:
        return _stopped("interrupted", _INTERRUPTED)


def _stopped(message: str, status: int) -> int:
    with suppress(OSError):
        print(f"lungdir: {message}", file=sys.stderr)
    return status
