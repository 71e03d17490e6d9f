"""The panel: ties the form, the job and the result to the parameter node."""

import logging
import traceback
from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from ..errors import InputError
from ..scene import packages
from ..scene.results import ROLE, ResultNodes
from ..scene.settings import Settings, refer
from ..worker.client import WorkerError
from .form import Form, obstacle
from .landmarks import LandmarkTables
from .monitor import monitor_of
from .result import ReviewButtons, show_verdict
from .runner import Runner


class Panel(slicer.util.VTKObservationMixin):
    def __init__(self, logic: Any, resources: Path) -> None:
        """`logic` is a `LungDIRLogic`."""
        super().__init__()
        self._logic, self._icons, scene = logic, resources / "Icons", slicer.mrmlScene
        self._parameters: slicer.vtkMRMLScriptedModuleNode | None = None
        self._message, self._showing = "", False
        self.widget = slicer.util.loadUI(str(resources / "UI" / "LungDIR.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        self._form, self._tables = Form(ui, self._on_form_edited), LandmarkTables(ui)
        self.job, self.review = Runner(self._on_failure), ReviewButtons(ui, self._on_failure)

        ui.resultSelector.addAttribute("vtkMRMLTransformNode", ROLE, "transform")
        for widget in (*self._form.selectors.values(), *self._form.segment_lists.values(), ui.resultSelector):
            widget.setMRMLScene(scene)
        ui.resultSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_result_chosen)
        ui.registerButton.connect("clicked()", self._on_register)
        ui.cancelButton.connect("clicked()", self._on_cancel)

        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self.addObserver(scene, scene.StartImportEvent, self._end_review)
        # Selectors change by themselves when nodes come and go, so these run before or after their own observers.
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_node_leaving, priority=100)
        self.addObserver(scene, scene.StartBatchProcessEvent, self._detach, priority=100)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._attach, priority=-100)
        self._monitor = monitor_of(scene)
        self._monitor.listeners.add(self._show)
        self._attach()

    def enter(self) -> None:
        if packages.packages_are_ready():
            try:
                packages.shared_worker().warm_up()
            except WorkerError as error:
                self._on_failure(error)

    def exit(self) -> None:
        self._end_review()  # so that nobody draws on a scratch volume

    def cleanup(self) -> None:
        self.job.cancel()
        self._end_review()
        self.removeObservers()
        self._monitor.listeners.discard(self._show)
        self._detach()
        packages.shared_worker().stop()

    def _detach(self, *_event: object) -> None:
        self.removeObservers(self._show)
        self._parameters = None

    def _attach(self, *_event: object) -> None:
        self._detach()
        self._parameters = self._logic.getParameterNode()
        self.addObserver(self._parameters, vtk.vtkCommand.ModifiedEvent, self._show)
        self._show()

    def _on_scene_closing(self, *_event: object) -> None:
        self.job.cancel()
        self.review.offer(None)
        self._message = ""

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_leaving(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        """A selector would move on to its next node, which may be another patient's."""
        for selector in (*self._form.selectors.values(), self.ui.resultSelector):
            if selector.currentNode() is node:
                selector.setCurrentNode(None)

    def _end_review(self, *_event: object) -> None:
        self.review.choose("")

    @property
    def _is_listening(self) -> bool:
        """Selectors also signal while they are being filled."""
        return bool(self._parameters) and not self._showing

    @property
    def _result(self) -> ResultNodes | None:
        transform = self._parameters and self._parameters.GetNodeReference("LungDIR.result")
        return ResultNodes(transform) if transform else None

    def _on_form_edited(self) -> None:
        if self._is_listening:
            self._message = self._message if self.job.running else ""
            self._form.read().store(self._parameters)
            self._share_landmarks()

    def _on_result_chosen(self, transform: slicer.vtkMRMLTransformNode | None) -> None:
        if self._is_listening:
            refer(self._parameters, "result", transform)
            self._share_landmarks()

    def _result_of_chosen_scans(self) -> ResultNodes | None:
        """The lists in the form belong to the scans in the form, and measure only a result of those."""
        form, result = self._form.read(), self._result
        scans = result and [result.transform.GetNodeReference(f"LungDIR.{side}") for side in ("fixed", "moving")]
        return result if scans == [form.fixed, form.moving] else None

    def _share_landmarks(self) -> None:
        if result := self._result_of_chosen_scans():
            form = self._form.read()
            result.set_landmarks(form.fixed_landmarks, form.moving_landmarks)
        self._show()

    def _on_register(self) -> None:
        self._message = ""
        if self._have_packages():
            self._end_review()
            steps = self._logic.registrationSteps(self._form.read(), self._on_progress)
            self._on_progress(_("Starting"), 0)
            self.job.start(steps, self._on_registered)
        self._show_controls()

    def _have_packages(self) -> bool:
        if packages.packages_are_ready():
            return True
        wanted = ["PyTorch"] * packages.torch_is_missing() + packages.missing_private_packages()
        question = _(
            "LungDIR needs {packages}. Download and install now?\n\n"
            "PyTorch comes through the PyTorch extension, and can take several gigabytes and minutes. "
            "The rest goes into a folder of LungDIR's own."
        )
        if not slicer.util.confirmOkCancelDisplay(question.format(packages=", ".join(wanted))):
            self._message = _("Nothing was installed, and LungDIR cannot register without it.")
            return False
        self.ui.registerButton.enabled = False  # pip processes events while it runs
        try:
            self._logic.installPackages()
        except Exception as error:
            self._on_failure(error)
            return False
        return True

    def _on_progress(self, stage: str, done: float) -> None:
        self.ui.progressBar.value = round(100 * done)
        self.ui.statusLabel.text = self._message = stage

    def _on_registered(self, result: ResultNodes) -> None:
        self._message = ""
        refer(self._logic.getParameterNode(), "result", result.transform)
        self._share_landmarks()
        self._monitor.refresh()

    def _on_cancel(self) -> None:
        self.job.cancel()
        self._message = _("Cancelled.")
        self._show_controls()
        self.enter()

    def _on_failure(self, error: Exception) -> None:
        if not isinstance(error, InputError):
            logging.error("".join(traceback.format_exception(error)))  # as text, which holds on to no scans
        self._message = _("Stopped: {reason}").format(reason=error)
        self._show_controls()

    def _show(self, *_event: object) -> None:
        if not self._is_listening:
            return
        self._showing = True
        try:
            self._form.show(Settings.load(self._parameters))
            self._show_result(self._result)
        except InputError as error:
            self._message = str(error)
            self._show_result(None)
        finally:
            self._showing = False
        self._show_controls()

    def _show_controls(self) -> None:
        ui, running, reason = self.ui, self.job.running, obstacle(self._form.read())
        ui.registerButton.enabled = not running and not reason
        ui.progressRow.visible = running
        ui.statusLabel.text = "\n".join(filter(None, [self._message, "" if running else reason]))
        ui.statusLabel.visible = bool(ui.statusLabel.text)

    def _show_result(self, result: ResultNodes | None) -> None:
        ui = self.ui
        ui.resultSection.visible = bool(ResultNodes.all_in(slicer.mrmlScene))
        ui.resultSelector.setCurrentNode(result and result.transform)
        ui.verdictIcon.visible = ui.verdictLabel.visible = ui.detailsLabel.visible = result is not None
        if result:
            show_verdict(ui, result, self._icons)
        self.review.offer(result if result and not result.stale else None)
        self._tables.show(result and self._result_of_chosen_scans())
