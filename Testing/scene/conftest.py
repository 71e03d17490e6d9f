"""Slicer's real libraries, and stand-ins for the two base classes that only the application has."""

import runpy
import sys
import types
from pathlib import Path

import pytest
import slicer


@pytest.fixture
def scene(monkeypatch):
    scene = slicer.vtkMRMLScene()
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    markups = slicer.vtkSlicerMarkupsLogic()
    markups.SetMRMLApplicationLogic(application)
    markups.SetMRMLScene(scene)
    monkeypatch.setattr(slicer, "mrmlScene", scene, raising=False)
    yield scene
    markups.SetMRMLScene(None)


@pytest.fixture
def logic(scene, monkeypatch):
    bases = types.SimpleNamespace(ScriptedLoadableModule=object, ScriptedLoadableModuleLogic=object)
    monkeypatch.setitem(sys.modules, "slicer.ScriptedLoadableModule", bases)
    return runpy.run_path(Path(__file__).parents[2] / "LungDIR" / "LungDIR.py")["LungDIRLogic"]()
