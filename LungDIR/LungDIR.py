"""The 3D Slicer module: a thin door to LungDIRLib."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from unittest import SkipTest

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

from typing import TypeVar

import LungDIRLib
from LungDIRLib.core import InputError, Option, Overrides, Progress, silent
from LungDIRLib.core.approval import Approval
from LungDIRLib.io import PathLike
from LungDIRLib.quality.landmarks import statistics
from LungDIRLib.radiotherapy import DoseEntry
from LungDIRLib.slicer.jobs import contours as contour_jobs
from LungDIRLib.slicer.jobs import dose as dose_jobs
from LungDIRLib.slicer.jobs import export, four_d
from LungDIRLib.slicer.jobs.apply import apply
from LungDIRLib.slicer.jobs.approve import approve
from LungDIRLib.slicer.jobs.correct import correct
from LungDIRLib.slicer.jobs.register import Reported, add_outputs, add_phantom, map_error, register, report
from LungDIRLib.slicer.mrml import history
from LungDIRLib.slicer.mrml.applying import take_off
from LungDIRLib.slicer.mrml.cycles import CycleNodes
from LungDIRLib.slicer.mrml.results import ResultNodes, paired_landmarks
from LungDIRLib.slicer.mrml.settings import OUTPUTS, Settings
from LungDIRLib.slicer.steps import Steps, finish
from LungDIRLib.slicer.worker import packages
from LungDIRLib.workflows import as_texts

T = TypeVar("T")
Node: TypeAlias = slicer.vtkMRMLNode
Contours: TypeAlias = slicer.vtkMRMLNode | PathLike

RESOURCES = Path(LungDIRLib.__file__).parents[1] / "Resources"
ICON = str(RESOURCES / "Icons" / "LungDIR.png")


class LungDIR(ScriptedLoadableModule):
    """Describes the module to Slicer."""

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
        parent.acknowledgementText = _(
            "It implements the published networks MJ-CNN and GDL-FIRE4D, which its manual cites, and is built on "
            "PyTorch, ITK and pydicom."
        )
        parent.icon = qt.QIcon(ICON)
        slicer.app.connect("startupCompleted()", startUp)


def startUp() -> None:
    """Begin to watch results, and offer the phantom in Sample Data."""
    import SampleData

    from LungDIRLib.slicer.panel.monitor import monitor_of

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
    """Load the phantom, and show its fixed scan."""
    settings = LungDIRLogic().loadPhantom()
    slicer.util.setSliceViewerLayers(background=settings.fixed, fit=True)


class LungDIRWidget(ScriptedLoadableModuleWidget):
    """Holds the panel."""

    def setup(self) -> None:
        from LungDIRLib.slicer.panel.panel import Panel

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


def _asKeyword(option: Option) -> str:
    """An option that an error names, as the logic has it. Those that only files have are left out."""
    first, *others = option.name.split("_")
    known = not option.name.endswith("_image")
    return str(option._replace(name=first + "".join(map(str.capitalize, others)))) if known else ""


def _run(steps: Steps[T]) -> T:
    try:
        return finish(steps)
    except InputError as error:  # Slicer copies what a script does not catch into its log file
        raise InputError(error.without_identifiers().worded(_asKeyword)) from None


def _guideSettings(
    guidePoints: tuple[Node, Node] | None = None,
    fixedContours: Node | None = None,
    movingContours: Node | None = None,
    guideContours: bool | Sequence[str] = False,
    rigidStructures: Sequence[str] = (),
    ignoreStructures: Sequence[str] = (),
) -> dict[str, Any]:
    lists = guidePoints or (None, None)
    nodes = {"fixed_guides": lists[0], "moving_guides": lists[1]}
    nodes |= {"fixed_contours": fixedContours, "moving_contours": movingContours}
    if not all(node is None or isinstance(node, slicer.vtkMRMLNode) for node in nodes.values()):
        raise InputError("Guide points and contours must be nodes of the scene.")
    names = {"guide_structures": () if isinstance(guideContours, bool) else guideContours}
    names |= {"rigid_structures": rigidStructures, "ignored_structures": ignoreStructures}
    return nodes | {key: tuple(as_texts(each)) for key, each in names.items()} | {"guide_contours": bool(guideContours)}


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
        huOffset: int = 0,
        fixedHuOffset: int | None = None,
        movingHuOffset: int | None = None,
        replace: bool = False,
        focus: str = "",
        stiffness: float = 1.0,
        lesionSearch: bool = True,
        samePatient: bool = False,
        progress: Progress = silent,
        **guides: Any,
    ) -> ResultNodes:
        """Register two CT volumes, and return the new nodes. With `replace`, they replace the last of these scans.

        `guides` are those of `correct`.
        """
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
            fixed_hu_offset=huOffset if fixedHuOffset is None else fixedHuOffset,
            moving_hu_offset=huOffset if movingHuOffset is None else movingHuOffset,
            replace=replace,
            focus=focus,
            stiffness=stiffness,
            lesion_search=lesionSearch,
            **_guideSettings(**guides),
        )
        paired_landmarks(settings)  # a script cannot mend its lists afterwards, as the panel's user can
        return _run(register(settings, overrides=Overrides(same_patient=samePatient), progress=progress))

    def correct(
        self,
        result: ResultNodes,
        *,
        stiffness: float | None = None,
        outputs: Sequence[str] = OUTPUTS,
        samePatient: bool = False,
        progress: Progress = silent,
        **guides: Any,
    ) -> ResultNodes:
        """Add a result that follows some guides, and differs from `result` only near them. That one stays.

        The guides are `guidePoints`, a point list for the fixed and one for the moving scan; and of `fixedContours` and
        `movingContours`, the `guideContours` (names, or True for all that both have), `rigidStructures` and
        `ignoreStructures`.
        """
        options: dict[str, Any] = {"stiffness": stiffness, "outputs": outputs, "progress": progress}
        given = Settings(**_guideSettings(**guides))
        return _run(correct(result, given, overrides=Overrides(same_patient=samePatient), **options))

    def undo(self, result: ResultNodes) -> ResultNodes:
        """Go back to the result that this one corrects. What was made from that one is no longer stale."""
        return history.undo(result)

    def redo(self, result: ResultNodes) -> ResultNodes:
        """Go on to the correction of this result."""
        return history.redo(result)

    def addOutputs(self, result: ResultNodes, outputs: Sequence[str], *, progress: Progress = silent) -> None:
        """Add the "warped" scan or the "jacobian" to a result that lacks it."""
        _run(add_outputs(result, as_texts(outputs), progress=progress))

    def approve(self, result: ResultNodes, *, by: str, level: int, comment: str = "") -> Approval:
        """Store a person's review with a result: a TG-132 accuracy level from 0 to 4, of which 4 rejects it."""
        return _run(approve(result, by, level, comment, progress=silent))

    def registrationSteps(self, settings: Settings, progress: Progress = silent) -> Steps[ResultNodes]:
        """`register` as a generator, for callers with an event loop."""
        return register(settings, overrides=Overrides(), progress=progress)

    def loadTransform(self, path: PathLike, fixedNode: Node, movingNode: Node, *, progress: Progress = silent) -> Node:
        """Load a DICOM REG or an ITK file, as the transform under which the moving scan lies on the fixed one."""
        return _run(export.load_transform(Path(path), fixedNode, movingNode, progress=progress))

    def applyTransform(
        self,
        result: ResultNodes,
        nodes: Sequence[Node] = (),
        *,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> list[Node]:
        """Put the moving scan, what is known to lie on it, and `nodes` under the transform. Return all of those."""
        return _run(apply(result, list(nodes), overrides=Overrides(allowFailed, samePatient), progress=progress))

    def takeTransformOff(self, result: ResultNodes) -> None:
        """Undo `applyTransform`."""
        take_off(result)

    def propagate(
        self,
        result: ResultNodes,
        contours: Contours,
        *,
        side: str | None = None,
        reference: Contours | None = None,
        structures: Sequence[str] = (),
        suffix: str = "",
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> contour_jobs.Propagated:
        """Propagate a segmentation, label map or RTSTRUCT file to the other scan; compare it with `reference`."""
        inputs = result, _nodeOrPath(contours), side, _nodeOrPath(reference)
        options: dict[str, Any] = {"structures": structures, "suffix": suffix}
        options |= {"overrides": Overrides(allowFailed, samePatient)}
        return _run(contour_jobs.propagate(*inputs, progress=progress, **options))

    def loadPhases(self, folder: PathLike, *, progress: Progress = silent) -> Node:
        """Load the 4D CT in a DICOM folder, as a volume sequence."""
        return _run(four_d.load_phases(Path(folder), progress=progress))

    def register4D(
        self,
        phases: Node | Sequence[Node] | PathLike,
        *,
        reference: str | None = None,
        contours: Contours | None = None,
        targets: Sequence[str] = (),
        itvPhases: Sequence[str] = (),
        huOffset: int = 0,
        method: str = "auto",
        device: str = "auto",
        weights: PathLike | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> CycleNodes:
        """Register a volume sequence, volumes or a DICOM folder. Phases go by index value or by volume name."""
        source = list(phases) if isinstance(phases, list | tuple) else _nodeOrPath(phases)
        options: dict[str, Any] = {"targets": targets, "itv_phases": itvPhases, "method": method, "device": device}
        options |= {"weights": Path(weights) if weights else None, "overrides": Overrides(allowFailed, samePatient)}
        return _run(
            four_d.register_4d(
                source, _nodeOrPath(contours), reference, hu_offset=huOffset, progress=progress, **options
            )
        )

    def rebuildItv(
        self, cycle: CycleNodes, *, phases: Sequence[str] = (), targets: Sequence[str] = (), progress: Progress = silent
    ) -> Node:
        """Build the ITV again, from the contours that the phases have now."""
        return _run(four_d.rebuild_itv(cycle, phases=phases, targets=targets, progress=progress))

    def ventilation(
        self, result: ResultNodes | CycleNodes, *, allowFailed: bool = False, progress: Progress = silent
    ) -> four_d.VentilationNodes:
        """Map two surrogates of ventilation, from a result of an inhale and an exhale scan, or of a 4D CT."""
        return _run(four_d.ventilation(result, overrides=Overrides(allowFailed), progress=progress))

    def loadDose(self, path: PathLike, *, progress: Progress = silent) -> Node:
        """Load an RTDOSE, with what it and the plan beside it say. It needs no SlicerRT."""
        return _run(dose_jobs.load_dose(Path(path), progress=progress))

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
        """Warp a dose to the other scan. `energy` transfers energy and mass, between phases of one 4D CT."""
        overrides = Overrides(allowFailed, samePatient)
        return _run(dose_jobs.warp(result, dose, side, energy=energy, overrides=overrides, progress=progress))

    def accumulate(
        self,
        entries: Sequence[DoseEntry],
        *,
        contours: Contours | None = None,
        scan: Node | None = None,
        quantity: str = "auto",
        alphaBeta: float | Sequence[str] | Mapping[str, float] | None = None,
        energy: bool = False,
        structures: Sequence[str] = (),
        metrics: Sequence[str] = (),
        constraints: PathLike | None = None,
        newCourse: str = "",
        newFractions: int | None = None,
        reportFolder: PathLike | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> dose_jobs.SumNodes:
        """Sum doses over phases, fractions and courses. `alphaBeta` is a number, or texts such as "GTV=10".

        `constraints` is the file of a table. The re-irradiation report goes in a new folder inside `reportFolder`.
        """
        options: dict[str, Any] = {"quantity": quantity, "alpha_beta": alphaBeta, "energy": energy}
        options |= {"structures": structures, "metrics": metrics, "overrides": Overrides(allowFailed, samePatient)}
        options |= {"constraints": _nodeOrPath(constraints), "report_folder": _nodeOrPath(reportFolder)}
        options |= {"new_course": newCourse, "new_fractions": newFractions}
        return _run(dose_jobs.accumulate(entries, _nodeOrPath(contours), scan, progress=progress, **options))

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
    ) -> dose_jobs.DvhNodes:
        """Measure a dose. `structures` are sums and differences such as "Lungs-GTV", and `metrics` such as "V30Gy"."""
        options = {"structures": structures, "metrics": metrics, "overrides": Overrides(same_patient=samePatient)}
        return _run(dose_jobs.dvh(dose, _nodeOrPath(contours), scan, progress=progress, **options))

    def adaptiveCt(
        self,
        result: ResultNodes,
        *,
        side: str | None = None,
        contours: Contours | None = None,
        allowFailed: bool = False,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> contour_jobs.AdaptedNodes:
        """Deform the planning CT, which is on `side`, to the anatomy of the other scan."""
        overrides = Overrides(allowFailed, samePatient)
        return _run(contour_jobs.adapt(result, side, _nodeOrPath(contours), overrides=overrides, progress=progress))

    def mapErrors(self, result: ResultNodes, *, progress: Progress = silent) -> Node:
        """Add the error map to a result that has none."""
        return _run(map_error(result, progress=progress))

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
        reportPoints: Node | None = None,
        fixedHuOffset: int = 0,
        movingHuOffset: int = 0,
        anonymous: bool = False,
        tolerances: Mapping[str, float] | None = None,
        samePatient: bool = False,
        progress: Progress = silent,
    ) -> Reported:
        """Report on a result; or on another system's transform node, which needs the scans and may have landmarks."""
        scans = Settings(
            fixedNode,
            movingNode,
            fixed_landmarks=fixedLandmarks,
            moving_landmarks=movingLandmarks,
            fixed_hu_offset=fixedHuOffset,
            moving_hu_offset=movingHuOffset,
        )
        if isinstance(subject, ResultNodes) and scans != Settings():
            raise InputError("A result has its own scans and landmarks. Use result.set_landmarks.")
        contours = _nodeOrPath(fixedContours), _nodeOrPath(movingContours)
        options = {"anonymous": anonymous, "tolerances": tolerances, "overrides": Overrides(same_patient=samePatient)}
        return _run(report(subject, Path(folder), scans, contours, points=reportPoints, progress=progress, **options))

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
        """Write RTSTRUCT and RTDOSE on `ct`, and `ct` itself unless it is a DICOM series as its files hold it."""
        inputs = ct, Path(folder), _nodeOrPath(contours), dose
        return _run(export.export_objects(*inputs, overrides=Overrides(allowFailed, samePatient), progress=progress))

    def exportRegistration(
        self, result: ResultNodes, folder: PathLike, *, allowFailed: bool = False, progress: Progress = silent
    ) -> export.Exported:
        """Write the deformable REG and the warped CT."""
        overrides = Overrides(allowFailed)
        return _run(export.export_registration(result, Path(folder), overrides=overrides, progress=progress))

    def exportPhases(self, cycle: CycleNodes, folder: PathLike, *, progress: Progress = silent) -> export.Exported:
        """Write an RTSTRUCT for each phase."""
        return _run(export.export_phases(cycle, Path(folder), progress=progress))

    def installPackages(self) -> None:
        """Download what the worker needs, without asking."""
        packages.install_packages()

    def loadPhantom(self, spacingMm: tuple[float, float, float] = (1.5, 1.5, 2.5)) -> Settings:
        """Add the phantom's scans and landmarks to the scene, and choose them in the panel."""
        settings = add_phantom(slicer.mrmlScene, spacingMm)
        settings.store(self.getParameterNode())
        return settings


class LungDIRTest(ScriptedLoadableModuleTest):
    """The test that Reload and Test runs."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        try:
            self.test_thePhantomIsRegistered()
        except SkipTest as reason:  # which Reload and Test would show as a failure
            self.delayDisplay(f"Not run. {reason}")

    def test_thePhantomIsRegistered(self) -> None:
        logic = LungDIRLogic()
        if not packages.packages_are_ready():
            self.skipTest("Packages are missing: press Register once to install them.")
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
