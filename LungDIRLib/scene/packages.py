"""The worker's interpreter and packages. Nothing here imports them, and nothing replaces a package of Slicer's."""

import shutil
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import slicer

from ..worker.client import Worker

TORCH_VERSIONS = ">=2.2"


@cache
def shared_worker() -> Worker:
    return Worker([shutil.which("PythonSlicer") or sys.executable], [private_folder()])


def private_folder() -> Path:
    """Only the worker looks here."""
    return Path.home() / ".lungdir" / f"python{sys.version_info.major}.{sys.version_info.minor}"


def torch_is_missing() -> bool:
    return _version("torch") < (2, 2)


def missing_private_packages() -> list[str]:
    """As pip's requirements."""
    missing = [] if _version("safetensors") else ["safetensors"]
    if (2, 2) <= _version("torch") < (2, 3) and _version("numpy") >= (2,):  # the last torch for Slicer on macOS
        missing += ["numpy==1.26.4", "scipy==1.13.1"]
    return missing


def packages_are_ready() -> bool:
    return not torch_is_missing() and not missing_private_packages()


def install_packages() -> None:
    """Downloads, so ask the user first. Without the PyTorch extension it installs that, and Slicer offers a restart."""
    shared_worker().stop()
    if torch_is_missing():
        try:
            import PyTorchUtils
        except ModuleNotFoundError:
            slicer.app.extensionsManagerModel().installExtensionFromServer("PyTorch")
            raise RuntimeError("Restart Slicer once the PyTorch extension is installed, and try again.") from None
        PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=False, torchVersionRequirement=TORCH_VERSIONS)
    if missing := missing_private_packages():
        slicer.util.pip_install(["--target", str(private_folder()), "--upgrade", "--no-deps", *missing])


def _version(package: str) -> tuple[int, ...]:
    """Major and minor, as the worker would find it; empty if it would not."""
    found = next(iter(distributions(name=package, path=[str(private_folder()), *sys.path])), None)
    return tuple(int(part) for part in found.version.split(".")[:2]) if found else ()
