"""The worker's interpreter and packages. Nothing here imports them, and nothing replaces a package of Slicer's."""

import shutil
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import slicer

from .client import Worker

TORCH_VERSIONS = ">=2.2"
_FOR_WRITING = ("contourpy", "matplotlib", "Jinja2")
"""For RTSTRUCT outlines and the report."""


class MissingPackages(RuntimeError):
    """The worker lacks a package that `install_packages` would download."""


class NotInstalled(RuntimeError):
    """The installation did not finish. The message says what the user can do."""


@cache
def shared_worker() -> Worker:
    """The one worker that all jobs use."""
    return Worker([shutil.which("PythonSlicer") or sys.executable], [private_folder()], [writing_folder()])


def private_folder() -> Path:
    """The folder of packages that only the worker looks in."""
    return Path.home() / ".lungdir" / f"python{sys.version_info.major}.{sys.version_info.minor}"


def writing_folder() -> Path:
    """The folder that is searched last, so that the copies of numpy that pip brings along never count."""
    return private_folder() / "for-writing"


def torch_is_missing() -> bool:
    """Whether the worker would find no torch that is new enough."""
    return _version("torch") < (2, 2)


def missing_private_packages() -> list[str]:
    """What the worker needs besides torch, as pip's requirements."""
    missing = [] if _version("safetensors") else ["safetensors"]
    if _version("pydicom") < (3,):  # as in Slicer 5.10, whose own modules need that one
        missing.append("pydicom>=3,<4")
    if (2, 2) <= _version("torch") < (2, 3) and _version("numpy") >= (2,):  # the last torch for Slicer on macOS
        missing += ["numpy==1.26.4", "scipy==1.13.1"]
    return missing


def missing_writing_packages() -> list[str]:
    """What RTSTRUCT outlines and the report still need, as pip's requirements."""
    return [name for name in _FOR_WRITING if not _version(name)]


def packages_are_ready(*, for_writing: bool = False) -> bool:
    """Whether the worker would find all that it needs."""
    return not (torch_is_missing() or missing_private_packages() or (for_writing and missing_writing_packages()))


def require_packages(*, for_writing: bool = False) -> None:
    """Refuse to start a job unless the packages are ready."""
    if not packages_are_ready(for_writing=for_writing):
        raise MissingPackages("Packages are missing. LungDIRLogic().installPackages() downloads them.")


def install_packages() -> None:
    """Download what is missing, so ask the user first. Raises `NotInstalled` unless all is ready afterwards."""
    shared_worker().stop()
    if torch_is_missing():
        try:
            import PyTorchUtils
        except ModuleNotFoundError:
            raise NotInstalled(_install_extension()) from None
        PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=False, torchVersionRequirement=TORCH_VERSIONS)
        if torch_is_missing():
            raise NotInstalled("PyTorch could not be installed. The PyTorch Utils module can say why.")
    if missing := missing_private_packages():
        slicer.util.pip_install(["--target", str(private_folder()), "--upgrade", "--no-deps", *missing])
    if missing := missing_writing_packages():
        numpy = "numpy=={}.{}.*".format(*_version("numpy"))  # so that pip picks releases that run on the worker's
        slicer.util.pip_install(["--target", str(writing_folder()), "--upgrade", *missing, numpy])
    if not packages_are_ready(for_writing=True):
        raise NotInstalled("Not all packages could be installed. Slicer's log has the reason.")


def _install_extension() -> str:
    """Say what came of it. Slicer's own restart would quit without asking to save."""
    if slicer.app.extensionsManagerModel().installExtensionFromServer("PyTorch", False):
        return "The PyTorch extension is installed. Save your work, restart Slicer, and try again."
    return "The PyTorch extension was not installed: that was declined, or the extension server could not be reached."


def _version(package: str) -> tuple[int, ...]:
    """Major and minor, as the worker would find it; empty if it would not."""
    found = next(
        iter(distributions(name=package, path=[str(private_folder()), *sys.path, str(writing_folder())])), None
    )
    return tuple(int(part) for part in found.version.split(".")[:2]) if found else ()
