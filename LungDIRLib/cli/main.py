"""The entry point and its exit statuses."""

import argparse
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import InputError
from . import demo, register
from .printing import BAD_INPUT

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="lungdir",
        description="Deformable registration of lung CT. Research software, and not a medical device.",
        epilog="Exit status: 0 done; 2 bad input or usage; 3 finished, but failed its quality checks.",
    )
    parser.add_argument("--version", action="version", version=f"lungdir {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (demo, register):
        command.add_to(commands.add_parser)
    options = parser.parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill also removes unfinished files
    try:
        return int(options.run(options))
    except InputError as error:
        print(f"lungdir: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("lungdir: interrupted", file=sys.stderr)
        return _INTERRUPTED
