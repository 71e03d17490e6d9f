"""The 3D Slicer module: a thin door to LungDIRLib."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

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
from LungDIRLib.io import PathLike
from LungDIRLib.progress import Progress, silent
from LungDIRLib.quality.landmarks import statistics
from LungDIRLib.radiotherapy.passage import Consent
from LungDIRLib.scene import (
    accumulation,
    adaptation,
    assurance,
    dosimetry,
    export,
    four_d,
    packages,
    propagation,
    sequences,
    ventilation,
)
from LungDIRLib.scene.accumulation import DoseEntry
from LungDIRLib.scene.cycles import CycleNodes
from LungDIRLib.scene.registration import registration_steps
from LungDIRLib.scene.results import ResultNodes, paired_landmarks
from LungDIRLib.scene.settings import OUTPUTS, Settings
from LungDIRLib.scene.steps import Steps, finish

Node: TypeAlias = slicer.vtkMRMLNode
Contours: TypeAlias = slicer.vtkMRMLNode | PathLike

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


def _nodeOrPath(source: Any) -> Any:
    return Path(source) if isinstance(source, str | os.PathLike) else source


class LungDIRLogic(ScriptedLoadableModuleLogic):
    """Each job waits for its result. Bad input raises `LungDIRLib.InputError`, and leaves the scene as it was.

    `progress` gets a stage's name and the share done; raise in it to cancel. `side` is "fixed" or "moving": the scan
    that the data lies on. `allowFailed` and `samePatient` overrule a refusal, and are recorded.
    """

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
        weights: PathLike | None = None,
        outputs: Sequence[str] = OUTPUTS,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> ResultNodes:
        """Register two CT volumes, and return the new nodes."""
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
        return finish(registration_steps(settings, Consent(same_patient=samePatient), progress))

    def registrationSteps(self, settings: Settings, progress: Progress = silent) -> Steps[ResultNodes]:
        """`register` as a generator, for callers with an event loop."""
        return registration_steps(settings, Consent(), progress)

    def loadTransform(self, path: PathLike, fixedNode: Node, movingNode: Node, *, progress: Progress = silent) -> Node:
        """A DICOM REG or an ITK file, as the transform under which the moving scan lies on the fixed one."""
        return finish(export.transform_loading_steps(Path(path), fixedNode, movingNode, progress))

    def propagate(
        self,
        result: ResultNodes,
        contours: Contours,
        *,
        side: str | None = None,
        reference: Contours | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> propagation.Propagated:
        """Carry a segmentation, a label map or an RTSTRUCT file to the other scan, and compare it with `reference`."""
        source, compared, consent = _nodeOrPath(contours), _nodeOrPath(reference), Consent(allowFailed, samePatient)
        return finish(propagation.propagation_steps(result, source, side, compared, consent, progress))

    def loadPhases(self, folder: PathLike, *, progress: Progress = silent) -> Node:
        """The 4D CT in a DICOM folder, as a volume sequence."""
        return finish(sequences.loading_steps(Path(folder), progress))

    def register4D(
        self,
        phases: Node | Sequence[Node] | PathLike,
        *,
        reference: str | None = None,
        contours: Contours | None = None,
        targets: Sequence[str] = (),
        itvPhases: Sequence[str] = (),
        method: str = "auto",
        device: str = "auto",
        weights: PathLike | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> CycleNodes:
        """Of a volume sequence, volumes or a DICOM folder. Phases go by their index values or their volumes' names."""
        source = list(phases) if isinstance(phases, list | tuple) else _nodeOrPath(phases)
        settings = four_d.CycleSettings(
            source, reference, _nodeOrPath(contours), targets, itvPhases, method, device, os.fspath(weights or "")
        )
        return finish(four_d.cycle_steps(settings, Consent(allowFailed, samePatient), progress))

    def rebuildItv(
        self, cycle: CycleNodes, *, phases: Sequence[str] = (), targets: Sequence[str] = (), progress: Progress = silent
    ) -> Node:
        """From the contours that the phases have now."""
        return finish(four_d.itv_steps(cycle, phases, targets, progress))

    def ventilation(
        self, result: ResultNodes, *, allowFailed: bool = False, progress: Progress = silent
    ) -> ventilation.VentilationNodes:
        return finish(ventilation.ventilation_steps(result, Consent(allowFailed), progress))

    def loadDose(self, path: PathLike, *, progress: Progress = silent) -> Node:
        """An RTDOSE, with what it and the plan beside it say. Needs no SlicerRT."""
        return finish(dosimetry.dose_loading_steps(Path(path), progress))

    def warpDose(
        self,
        result: ResultNodes,
        dose: Node,
        *,
        side: str | None = None,
        energy: bool = False,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> Node:
        return finish(dosimetry.dose_steps(result, dose, side, energy, Consent(allowFailed, samePatient), progress))

    def accumulate(
        self,
        entries: Sequence[DoseEntry],
        *,
        contours: Contours | None = None,
        scan: Node | None = None,
        quantity: str = "auto",
        alphaBeta: Sequence[str] = (),
        energy: bool = False,
        structures: Sequence[str] = (),
        metrics: Sequence[str] = (),
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> accumulation.SumNodes:
        settings = accumulation.SumSettings(
            entries, _nodeOrPath(contours), scan, quantity, alphaBeta, energy, structures, metrics
        )
        return finish(accumulation.sum_steps(settings, Consent(allowFailed, samePatient), progress))

    def dvh(
        self,
        dose: Node,
        contours: Contours,
        *,
        scan: Node | None = None,
        structures: Sequence[str] = (),
        metrics: Sequence[str] = (),
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> dosimetry.DvhNodes:
        """`structures` are sums and differences such as "Lungs-GTV", and `metrics` figures such as "V30Gy"."""
        consent = Consent(same_patient=samePatient)
        return finish(dosimetry.dvh_steps(dose, _nodeOrPath(contours), scan, structures, metrics, consent, progress))

    def adaptiveCt(
        self,
        result: ResultNodes,
        *,
        side: str | None = None,
        contours: Contours | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> adaptation.AdaptedNodes:
        """`side` is the planning CT's."""
        consent = Consent(allowFailed, samePatient)
        return finish(adaptation.adaptation_steps(result, side, _nodeOrPath(contours), consent, progress))

    def mapErrors(self, result: ResultNodes, *, progress: Progress = silent) -> Node:
        """Add the error map to a result that has none."""
        return finish(assurance.error_steps(result, progress))

    def report(
        self,
        subject: ResultNodes | Node,
        folder: PathLike,
        *,
        fixedNode: Node | None = None,
        movingNode: Node | None = None,
        fixedLandmarks: Node | None = None,
        movingLandmarks: Node | None = None,
        fixedContours: Contours | None = None,
        movingContours: Contours | None = None,
        anonymous: bool = False,
        tolerances: Mapping[str, float] | None = None,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> assurance.Reported:
        """On a result; or on another system's transform node, which needs the scans and may have landmarks."""
        result, transform = (subject, None) if isinstance(subject, ResultNodes) else (None, subject)
        scans = Settings(fixedNode, movingNode, fixed_landmarks=fixedLandmarks, moving_landmarks=movingLandmarks)
        if result and scans != Settings():
            raise LungDIRLib.InputError("A result has its own scans and landmarks. Use result.set_landmarks.")
        contours = _nodeOrPath(fixedContours), _nodeOrPath(movingContours)
        settings = assurance.ReportSettings(result, transform, scans, *contours, anonymous, tolerances or {})
        return finish(assurance.report_steps(settings, Path(folder), Consent(same_patient=samePatient), progress))

    def exportDicom(
        self,
        ct: Node,
        folder: PathLike,
        *,
        contours: Contours | None = None,
        dose: Node | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> export.Exported:
        """RTSTRUCT and RTDOSE on `ct`, and `ct` itself unless it is a DICOM series as its files hold it."""
        consent = Consent(allowFailed, samePatient)
        return finish(export.export_steps(ct, Path(folder), _nodeOrPath(contours), dose, consent, progress))

    def exportRegistration(
        self, result: ResultNodes, folder: PathLike, *, allowFailed: bool = False, progress: Progress = silent
    ) -> export.Exported:
        """The deformable REG and the warped CT."""
        return finish(export.registration_export_steps(result, Path(folder), Consent(allowFailed), progress))

    def exportPhases(self, cycle: CycleNodes, folder: PathLike, *, progress: Progress = silent) -> export.Exported:
        """An RTSTRUCT for each phase."""
        return finish(export.phases_export_steps(cycle, Path(folder), progress))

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
