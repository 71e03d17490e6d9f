"""The panel: ties the form, the job and the result to the parameter node."""

from functools import partial
from pathlib import Path
from typing import Any

import slicer
import vtk

from ...core import InputError
from ..jobs.export import load_transform
from ..jobs.register import register
from ..mrml.provenance import ROLE
from ..mrml.results import ResultNodes
from ..mrml.settings import Settings, refer
from ..worker import packages
from .form import Form, obstacle
from .jobs import JobControl, Jobs
from .monitor import monitor_of
from .result import LandmarkTables, ReviewButtons, show_verdict
from .sections import SECTIONS


class Panel(slicer.util.VTKObservationMixin):
    """The module's whole panel."""

    def __init__(self, logic: Any, resources: Path) -> None:
        """`logic` is a `LungDIRLogic`."""
        super().__init__()
        self._logic, self._icons, scene = logic, resources / "Icons", slicer.mrmlScene
        self._parameters: slicer.vtkMRMLScriptedModuleNode | None = None
        self._showing, self.resources = False, resources
        self.shown_result: ResultNodes | None = None
        self.widget = slicer.util.loadUI(str(resources / "UI" / "LungDIR.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        self._form, self._tables = Form(ui, self._on_form_edited), LandmarkTables(ui)
        self.jobs = Jobs(logic.installPackages, starting=self.end_review, changed=self._show_controls)
        self.job, self.control = self.jobs.runner, JobControl(ui, self.jobs)
        self.review = ReviewButtons(ui, self.control.fail)
        self.sections = {kind.NAME: kind(self) for kind in SECTIONS}
        for section in self.sections.values():
            ui.jobsBox.layout().addWidget(section.widget)

        ui.resultSelector.addAttribute("vtkMRMLTransformNode", ROLE, "transform")
        for widget in (*self._form.selectors.values(), *self._form.segment_lists.values(), ui.resultSelector):
            widget.setMRMLScene(scene)
        ui.resultSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_result_chosen)
        ui.registerButton.connect("clicked()", self._on_register)
        ui.loadInitialButton.connect("clicked()", self._on_load_initial)
        ui.initialEdit.connect("currentPathChanged(QString)", lambda _path: self._show_controls())

        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self.addObserver(scene, scene.StartImportEvent, self.end_review)
        # Selectors change by themselves when nodes come and go, so these run before or after their own observers.
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._on_node_leaving, priority=100)
        self.addObserver(scene, scene.StartBatchProcessEvent, self._detach, priority=100)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._attach, priority=-100)
        self._monitor = monitor_of(scene)
        self._monitor.listeners.add(self.show)
        self._attach()

    @property
    def settings(self) -> Settings:
        """As the form has them now."""
        return self._form.read()

    def enter(self) -> None:
        """Get ready, as the user opens the module."""
        self.control.warm_up()

    def exit(self) -> None:
        """Give the views back, as the user leaves the module."""
        self.end_review()  # so that nobody draws on a scratch volume

    def cleanup(self) -> None:
        """Stop all work and all observers."""
        self.job.cancel()
        self.end_review()
        self.removeObservers()
        self._monitor.listeners.discard(self.show)
        self._detach()
        packages.shared_worker().stop()

    def _detach(self, *_event: object) -> None:
        self.removeObservers(self.show)
        self._parameters = None

    def _attach(self, *_event: object) -> None:
        self._detach()
        self._parameters = self._logic.getParameterNode()
        self.addObserver(self._parameters, vtk.vtkCommand.ModifiedEvent, self.show)
        self.show()

    def _on_scene_closing(self, *_event: object) -> None:
        self.job.cancel()
        self.review.offer(None)
        self.control.message, self.shown_result = "", None
        for section in self.sections.values():
            section.clear()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_leaving(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        """A selector would move on to its next node, which may be another patient's."""
        others = [selector for section in self.sections.values() for selector in section.selectors]
        for selector in (*self._form.selectors.values(), self.ui.resultSelector, *others):
            if selector.currentNode() is node:
                selector.setCurrentNode(None)

    def end_review(self, *_event: object) -> None:
        """Give the views back."""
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
            self.control.message = self.control.message if self.job.running else ""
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
        self.show()

    def _on_register(self) -> None:
        self.control.start(partial(register, self._form.read()), self._on_registered)

    def _on_load_initial(self) -> None:
        self.load_transform(self.ui.initialEdit, self.ui.initialSelector, self.control)

    def load_transform(self, edit: Any, selector: Any, control: JobControl) -> None:
        """Load the file in `edit` as a transform between the chosen scans, and choose it in `selector`."""
        form, path = self._form.read(), Path(edit.currentPath)

        def loaded(node: slicer.vtkMRMLTransformNode) -> None:
            edit.currentPath = ""
            selector.setCurrentNode(node)

        control.start(partial(load_transform, path, form.fixed, form.moving), loaded, None)

    def _on_registered(self, result: ResultNodes) -> None:
        refer(self._logic.getParameterNode(), "result", result.transform)
        self._share_landmarks()
        self._monitor.refresh()

    def show(self, *_event: object) -> None:
        """Show what the parameter node holds."""
        if not self._is_listening:
            return
        self._showing = True
        try:
            self._form.show(Settings.load(self._parameters))
            self._show_result(self._result)
        except InputError as error:
            self.control.message = str(error)
            self._show_result(None)
        finally:
            self._showing = False
        self._show_controls()

    def _show_controls(self) -> None:
        ui, running, reason = self.ui, self.jobs.busy, obstacle(self._form.read())
        ui.registerButton.enabled = not running and not reason
        ui.loadInitialButton.enabled = ui.registerButton.enabled and bool(ui.initialEdit.currentPath)
        self.control.show("" if running else reason)
        for section in self.sections.values():
            section.refresh()

    def _show_result(self, result: ResultNodes | None) -> None:
        ui = self.ui
        ui.resultSection.visible = bool(ResultNodes.all_in(slicer.mrmlScene))
        ui.resultSelector.setCurrentNode(result and result.transform)
        ui.verdictIcon.visible = ui.verdictLabel.visible = ui.detailsLabel.visible = result is not None
        if result:
            show_verdict(ui, result, self._icons)
        self.shown_result = result
        self.review.offer(result if result and not result.stale else None)
        self._tables.show(result and self._result_of_chosen_scans())
