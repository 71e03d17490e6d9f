"""The options that several commands share, and how options become the library's keywords."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core import Option
from ..core.methods import METHODS

AddParser = Callable[..., argparse.ArgumentParser]
Run = Callable[[dict[str, Any]], int]
SIDES = ("fixed", "moving")
_FLAGS = {"side": "from", "kind": "as", "quantity": "sum", "targets": "target"}
_SHARED: dict[str, dict[str, Any]] = {
    "--method": {
        "choices": METHODS,
        "default": "auto",
        "help": "; ".join(f"{name}: {meaning}" for name, meaning in METHODS.items()) + " (default: auto)",
    },
    "--weights": {"type": Path, "metavar": "F", "help": "from `lungdir train`, in place of the bundled ones"},
    "--device": {"metavar": "D", "default": "auto", "help": "auto (default), cpu, cuda or cuda:N"},
    "--hu-offset": {
        "type": int,
        "default": 0,
        "metavar": "N",
        "help": "subtract 1000 or 1024 from scans stored as HU + N",
    },
    "--error-map": {"action": "store_true", "help": "write error.nrrd, the expected error in mm"},
    "--report": {"action": "store_true", "help": "write report.html, a QA report, and the error map"},
    "--anonymous": {
        "action": "store_true",
        "help": "leave patient identifiers and file names out of report.html",
    },
    "--same-patient": {"action": "store_true", "help": "confirm that differing patient IDs are one person"},
    "--allow-failed": {"action": "store_true", "help": "use a result that failed its checks; this is recorded"},
    **{f"--{side}-image": {"metavar": "F", "help": f"where the {side} scan is now, if it has moved"} for side in SIDES},
}


def add_command(
    add_parser: AddParser, name: str, summary: str, run: Run, *shared: str, **more: Any
) -> argparse.ArgumentParser:
    """Add a command, with some of the shared options. `run` gets its options as the library's keywords."""
    parser = add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", **more)
    parser.set_defaults(run=lambda options: run({key: value for key, value in vars(options).items() if key != "run"}))
    add_shared(parser.add_argument_group("shared options"), *shared)
    return parser


def add_shared(parser: Any, *flags: str) -> None:
    """Add some of the options that several commands have."""
    for flag in flags:
        parser.add_argument(flag, **_SHARED[flag])


def add_result_command(
    add_parser: AddParser, name: str, summary: str, run: Run, *shared: str
) -> argparse.ArgumentParser:
    """Add a command that uses a result folder."""
    parser = add_command(add_parser, name, summary, run, "--allow-failed", "--fixed-image", "--moving-image", *shared)
    parser.add_argument("result", metavar="DIR", type=Path, help="a result folder of `lungdir register`")
    return parser


def add_output(parser: argparse.ArgumentParser, meaning: str | None = None, metavar: str = "FOLDER") -> None:
    """Add the required -o."""
    parser.add_argument("-o", "--output", metavar=metavar, type=Path, required=True, help=meaning)


def add_tolerances(parser: argparse.ArgumentParser, names: str) -> None:
    """Add --tolerance, which gathers names and numbers in a dictionary."""
    parser.add_argument("--tolerance", dest="tolerances", action=_NamedNumber, metavar="NAME=VALUE", help=names)


class _NamedNumber(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, text: Any, _: Any = None) -> None:
        name, _, value = text.partition("=")
        try:
            options.tolerances = {**(options.tolerances or {}), name.strip().replace("-", "_"): float(value)}
        except ValueError:
            raise argparse.ArgumentError(self, f"{text!r} is not NAME=NUMBER") from None


def as_flag(option: Option) -> str:
    """Spell an option that an error names as the command line has it."""
    flag = "--" + _FLAGS.get(option.name, option.name).replace("_", "-")
    return f"{flag} {option.value}" if isinstance(option.value, str) else flag
