"""Fixtures for the tests of the Slicer module. Importing this skips them where Qt cannot be loaded."""

import sys

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError, reason="Qt needs system libraries: see .ci/run")

from . import application


@pytest.fixture(scope="session")
def module():
    """LungDIR.py, loaded from the checkout."""
    application.install()
    module = application.load_module()
    yield module
    module.packages.shared_worker().stop()


@pytest.fixture
def scene(module, tmp_path, monkeypatch):
    escaped = []  # Qt and VTK hand exceptions from slots and observers to this hook
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: escaped.append(error))
    scene = application.new_scene(tmp_path)
    module.startUp()
    yield scene
    scene.Clear()
    if escaped:
        raise escaped[0]


@pytest.fixture
def logic(module, scene):
    return module.LungDIRLogic()


@pytest.fixture
def window(module, scene, monkeypatch):
    window = application.Window(module)
    yield window
    with monkeypatch.context() as patch:
        patch.setattr(module.packages.shared_worker(), "stop", lambda: None)  # warm for the next test
        window.widget.cleanup()
    window.frame.close()
