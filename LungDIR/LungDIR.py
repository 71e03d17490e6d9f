"""The 3D Slicer module: a thin door to LungDIRLib."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# Installed, the library lies beside this file. In a checkout it is one folder up.
if not Path(__file__).with_name("LungDIRLib").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import LungDIRLib
from LungDIRLib.progress import Progress, silent
from LungDIRLib.quality.landmarks import statistics
from LungDIRLib.scene import packages
from LungDIRLib.scene.job import registration_steps
from LungDIRLib.scene.results import ResultNodes, paired_landmarks
from LungDIRLib.scene.settings import OUTPUTS, Settings
from LungDIRLib.scene.steps import Steps, finish

RESOURCES = Path(LungDIRLib.__file__).parents[1] / "Resources"
ICON = str(RESOURCES / "Icons" / "LungDIR.png")


class LungDIR(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        import qt  # here, so that the logic can be used where there is no Qt

        super().__init__(parent)
        parent.title = "LungDIR"
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.contributors = ["The LungDIR developers"]
        parent.helpText = _(
            "Deformable registration of lung CT. Choose two scans, press Register, and review the result. "
            "To try it, load the breathing phantom from Sample Data. Research software, and not a medical device."
        )
        parent.acknowledgementText = ""
        parent.icon = qt.QIcon(ICON)
        slicer.app.connect("startupCompleted()", startUp)


def startUp() -> None:
    import SampleData

    from LungDIRLib.panel.monitor import monitor_of

    monitor_of(slicer.mrmlScene)
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="LungDIR",
        sampleName="BreathingPhantom",
        uris=[],
        fileNames=[],
        thumbnailFileName=ICON,
        customDownloader=showPhantom,
    )


def showPhantom(source: object) -> None:
    settings = LungDIRLogic().loadPhantom()
    slicer.util.setSliceViewerLayers(background=settings.fixed, fit=True)


class LungDIRWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from LungDIRLib.panel.panel import Panel

        super().setup()
        if hasattr(slicer.modules, "sampledata"):
            startUp()  # a module that was dropped on the window has missed the signal
        self.logic = LungDIRLogic()
        self.panel = Panel(self.logic, RESOURCES)
        self.layout.addWidget(self.panel.widget)

    def resourcePath(self, filename: str) -> str:
        return str(RESOURCES / filename)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class LungDIRLogic(ScriptedLoadableModuleLogic):
    def register(
        self,
        fixedNode: slicer.vtkMRMLScalarVolumeNode,
        movingNode: slicer.vtkMRMLScalarVolumeNode,
        *,
        fixedLandmarks: slicer.vtkMRMLMarkupsNode | None = None,
        movingLandmarks: slicer.vtkMRMLMarkupsNode | None = None,
        fixedMask: slicer.vtkMRMLNode | None = None,
        movingMask: slicer.vtkMRMLNode | None = None,
        fixedSegments: Sequence[str] = (),
        movingSegments: Sequence[str] = (),
        initial: slicer.vtkMRMLTransformNode | None = None,
        method: str = "auto",
        device: str = "auto",
        weights: str | os.PathLike[str] | None = None,
        outputs: Sequence[str] = OUTPUTS,
        progress: Progress = silent,
    ) -> ResultNodes:
        """Register two CT volumes and return the new nodes. Bad input raises `LungDIRLib.InputError` and adds none."""
        settings = Settings(
            fixed=fixedNode,
            moving=movingNode,
            fixed_mask=fixedMask,
            moving_mask=movingMask,
            fixed_segments=tuple(fixedSegments),
            moving_segments=tuple(movingSegments),
            initial=initial,
            fixed_landmarks=fixedLandmarks,
            moving_landmarks=movingLandmarks,
            method=method,
            device=device,
            weights=os.fspath(weights or ""),
            outputs=tuple(outputs),
        )
        paired_landmarks(settings)  # a script cannot mend its lists afterwards, as the panel's user can
        return finish(self.registrationSteps(settings, progress))

    def registrationSteps(self, settings: Settings, progress: Progress = silent) -> Steps[ResultNodes]:
        """`register` as a generator, for callers with an event loop."""
        if not packages.packages_are_ready():
            raise RuntimeError(_("Packages are missing. LungDIRLogic().installPackages() downloads them."))
        return (yield from registration_steps(settings, packages.shared_worker(), progress))

    def installPackages(self) -> None:
        packages.install_packages()

    def loadPhantom(self, spacingMm: tuple[float, float, float] = (1.5, 1.5, 2.5)) -> Settings:
        """Add the phantom's scans and landmarks to the scene, and choose them in the panel."""
        from LungDIRLib.scene.sample import add_phantom
        from LungDIRLib.simulation.phantom import Phantom

        settings = add_phantom(slicer.mrmlScene, Phantom(spacing_mm=spacingMm))
        settings.store(self.getParameterNode())
        return settings


class LungDIRTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_thePhantomIsRegistered()

    def test_thePhantomIsRegistered(self) -> None:
        logic = LungDIRLogic()
        if not packages.packages_are_ready():
            self.skipTest("PyTorch or safetensors is missing: press Register once to install them.")
        result = finish(logic.registrationSteps(logic.loadPhantom((2.5, 2.5, 2.5))))
        self.assertTrue(result.verdict.passed, str(result.verdict))
        tre = result.landmark_errors()
        assert tre is not None
        self.assertGreater(statistics(tre.before)["mean_mm"], 5)
        self.assertLess(statistics(tre.after)["mean_mm"], 1)

        # Slicer itself must move the landmarks as the table says.
        fixed, moving = result.settings.fixed_landmarks, result.settings.moving_landmarks
        moving.SetAndObserveTransformNodeID(result.transform.GetID())
        here, there = (slicer.util.arrayFromMarkupsControlPoints(points, world=True) for points in (fixed, moving))
        self.assertLess(statistics(here - there)["mean_mm"], 1)
        self.delayDisplay("Test passed")
