"""A real scene with Slicer's logics, and the parts of the application that load and host a module."""

import importlib.util
import sys
import time
import types
import unittest
from pathlib import Path

import slicer
import vtk
from PySide6.QtCore import QCoreApplication, QObject, Qt, Signal
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QVBoxLayout, QWidget

from .pythonqt import Proxy, application, qt, real

CHECKOUT = Path(__file__).parents[2]


class App(QObject):
    startupCompleted = Signal()


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """The application adds its Reload and Test buttons here."""


class ScriptedLoadableModuleLogic:
    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode("LungDIR", "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag("LungDIR")
            node.SetName("LungDIR")
            slicer.mrmlScene.AddNode(node)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        print(message)


def _module(name, **content):
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update(content)
    return module


def install():
    """Once for each process."""
    sys.modules["qt"] = qt
    bases = (
        ScriptedLoadableModule,
        ScriptedLoadableModuleWidget,
        ScriptedLoadableModuleLogic,
        ScriptedLoadableModuleTest,
    )
    _module("slicer.ScriptedLoadableModule", **{base.__name__: base for base in bases})
    _module("slicer.i18n", tr=lambda text: text, translate=QCoreApplication.translate)
    signals, samples = App(), {}

    def register(*, category, sampleName, uris, fileNames, thumbnailFileName, customDownloader):
        assert len(uris) == len(fileNames) and Path(thumbnailFileName).is_file()
        samples[sampleName] = customDownloader

    _module("SampleData", SampleDataLogic=types.SimpleNamespace(registerCustomSampleDataSource=register), added=samples)
    slicer.modules = types.SimpleNamespace()
    slicer.app = types.SimpleNamespace(
        connect=Proxy(signals).connect,
        start=signals.startupCompleted.emit,
        layoutManager=lambda: None,
        topLevelWidgets=list,
        applicationLogic=lambda: slicer.mrmlScene.application,
    )


def new_scene(cache_folder):
    slicer.mrmlScene = scene = slicer.vtkMRMLScene()
    cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(cache_folder))
    files.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(files)
    scene.application = hub = slicer.vtkSlicerApplicationLogic()
    hub.SetMRMLScene(scene)
    scene.logics = {
        "Colors": slicer.vtkSlicerColorLogic(),
        "Volumes": slicer.vtkSlicerVolumesLogic(),
        "Transforms": slicer.vtkSlicerTransformLogic(),
        "Markups": slicer.vtkSlicerMarkupsLogic(),
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        "Sequences": slicer.vtkSlicerSequencesLogic(),
        "Plots": slicer.vtkSlicerPlotsLogic(),
    }
    for name, logic in scene.logics.items():
        logic.SetMRMLApplicationLogic(hub)
        logic.SetMRMLScene(scene)
        hub.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    scene.AddNewNodeByClass("vtkMRMLCrosshairNode").SetCrosshairName("default")
    hub.SetSliceLogics(vtk.vtkCollection())
    return scene


def load_module(folder=CHECKOUT / "LungDIR"):
    spec = importlib.util.spec_from_file_location("LungDIR", Path(folder) / "LungDIR.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Window:
    """The module's panel on a screen, and a user's hands."""

    def __init__(self, module):
        self.frame = QWidget()
        QVBoxLayout(self.frame).setContentsMargins(0, 0, 0, 0)
        self.widget = module.LungDIRWidget(Proxy(self.frame))
        self.widget.setup()
        self.panel, self.ui = self.widget.panel, self.widget.panel.ui
        self.frame.resize(440, 900)
        self.frame.show()
        self.widget.enter()
        self.longest_hold_s = self.clicks = 0

    def click(self, button):
        assert button.visible and button.enabled, f"{button.name} cannot be clicked"
        application.processEvents()
        self.clicks += 1
        spot = real(button).rect().center()
        spot.setX(10)
        self._timed(lambda: QTest.mouseClick(real(button), Qt.LeftButton, pos=spot))

    def open_tab(self, title):
        bar = real(self.ui.tabs).tabBar()
        self.clicks += 1
        index = [bar.tabText(each) for each in range(bar.count())].index(title)
        QTest.mouseClick(bar, Qt.LeftButton, pos=bar.tabRect(index).center())
        application.processEvents()

    def section(self, name):
        """Bring a section into view, and give its widgets."""
        section, tabs = self.panel.sections[name], real(self.ui.tabs)
        index = next(each for each in range(tabs.count()) if tabs.widget(each).isAncestorOf(real(section.widget)))
        if index != tabs.currentIndex():
            self.open_tab(tabs.tabText(index))
        self.clicks += section.ui.section.collapsed
        section.ui.section.collapsed = False
        return section.ui

    def pick(self, box, text):
        assert box.visible and box.enabled and box.findText(text) >= 0, f"{box.name} does not offer {text!r}"
        self.clicks += 2
        box.currentText = text

    def choose(self, selector, node):
        self.clicks += 2
        real(selector).box.activated.emit(real(selector).nodes.index(node))

    def click_row(self, view, row, keys=Qt.NoModifier):
        application.processEvents()
        self.clicks += 1
        index = view.model().index(row, 0)
        view.scrollTo(index)
        QTest.mouseClick(view.viewport(), Qt.LeftButton, keys, view.visualRect(index).center())

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"still waiting, at {self.ui.statusLabel.text!r}"
            self._timed(application.processEvents)
            time.sleep(0.001)

    def settle(self):
        """Until the panel has caught up with the scene."""
        later = time.monotonic() + 0.15
        self.wait_until(lambda: time.monotonic() > later and not self.panel.job.running and not self.panel.review.busy)
        self._timed(application.processEvents)

    def register(self):
        self.click(self.ui.registerButton)
        self.wait_until(lambda: not self.panel.job.running and not self.panel.review.busy)

    def _timed(self, action):
        began = time.perf_counter()
        action()
        self.longest_hold_s = max(self.longest_hold_s, time.perf_counter() - began)
