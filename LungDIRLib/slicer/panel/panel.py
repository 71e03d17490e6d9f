"""The panel: ties the form, the job and the result to the parameter node."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from ...core import InputError
from ..jobs.apply import apply
from ..jobs.export import load_transform
from ..jobs.register import add_outputs, map_error, register
from ..mrml.applying import applied_nodes, take_off
from ..mrml.history import make_current
from ..mrml.provenance import ROLE
from ..mrml.results import ResultNodes
from ..mrml.settings import Settings, refer
from ..mrml.views import SCRATCH
from ..worker import packages
from .form import Form, obstacle, swapped, users_scans
from .guides import FIELDS, steering_note
from .jobs import JobControl, Jobs
from .monitor import monitor_of
from .result import LandmarkTables, PlaceList, show_verdict
from .tabs import Tabs
from .viewer import Viewer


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
        self._form = Form(ui, self._on_form_edited)
        self._suggested: list[slicer.vtkMRMLNode] = []
        self._hidden: list[str] = []
        self.jobs = Jobs(logic.installPackages, changed=self._show_controls)
        self.job, self.control = self.jobs.runner, JobControl(ui, self.jobs)
        self.review = Viewer(self, make_output=self._make_output)
        self._places = PlaceList(ui.placesList, self.review.go_to_fixed)
        self._tables = LandmarkTables(ui, self.review.go_to_fixed)
        self.tabs = Tabs(self)
        self.sections = self.tabs.sections

        ui.resultSelector.addAttribute("vtkMRMLTransformNode", ROLE, "transform")
        for widget in (*self._form.selectors.values(), *self._form.segment_lists.values(), ui.resultSelector):
            widget.setMRMLScene(scene)
        ui.resultSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_result_chosen)
        ui.registerButton.connect("clicked()", self._on_register)
        ui.swapButton.connect("clicked()", lambda: self.store(swapped(self.settings)))
        ui.clearGuidesButton.connect("clicked()", self._on_clear_guides)
        ui.warpedCtButton.connect("clicked()", self._on_make_warped)
        ui.applyButton.connect("clicked()", self._on_apply)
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

    @property
    def parameters(self) -> slicer.vtkMRMLScriptedModuleNode:
        """The node that keeps the panel's state with the scene."""
        return self._logic.getParameterNode()

    @property
    def _selectors(self) -> list[Any]:
        others = [selector for section in self.sections.values() for selector in section.selectors]
        return [*self._form.selectors.values(), self.ui.resultSelector, *others]

    def parameter(self, name: str) -> str:
        """Read a text that is kept with the scene; empty while a scene is opened or closed."""
        return str(self._parameters.GetParameter(name)) if self._parameters else ""

    def store(self, settings: Settings) -> None:
        """Change the settings, as if the user had."""
        with self._unheard():
            settings.store(self.parameters)
        self._share_landmarks()
        self.show()

    def adopt(self, result: ResultNodes) -> None:
        """Make a result the current one."""
        with self._unheard():
            refer(self.parameters, "result", result.transform)
        self._share_landmarks()
        self._monitor.refresh()  # which shows it

    def enter(self) -> None:
        """Get ready, as the user opens the module."""
        self.control.warm_up()
        self.show()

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
        self.review.clear()
        self.control.message, self.shown_result, self._suggested = "", None, []
        for section in self.sections.values():
            section.clear()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_leaving(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        """A selector would move on to its next node, which may be another patient's."""
        self.review.forget(node)
        for selector in self._selectors:
            if selector.currentNode() is node:
                selector.setCurrentNode(None)

    def end_review(self, *_event: object) -> None:
        """Give the views back."""
        self.review.give_back()

    @property
    def _is_listening(self) -> bool:
        """Selectors also signal while they are being filled."""
        return bool(self._parameters) and not self._showing

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        """The panel's own changes are not answered one by one."""
        earlier, self._showing = self._showing, True
        try:
            yield
        finally:
            self._showing = earlier

    @property
    def _result(self) -> ResultNodes | None:
        transform = self._parameters and self._parameters.GetNodeReference("LungDIR.result")
        return ResultNodes(transform) if transform else None

    def _on_form_edited(self) -> None:
        if self._is_listening:
            self.control.message = self.control.message if self.job.running else ""
            settings, focus = self.settings, Settings.load(self._parameters).focus
            if bool(settings.focus) != bool(focus):  # only the rigid method can match one structure
                settings = replace(settings, method="rigid" if settings.focus else Settings.method)
            self.store(settings)

    def _on_result_chosen(self, transform: slicer.vtkMRMLTransformNode | None) -> None:
        if self._is_listening:
            if transform:
                make_current(ResultNodes(transform))
            refer(self._parameters, "result", transform)
            self._share_landmarks()
            self.show()

    def _result_of_chosen_scans(self) -> ResultNodes | None:
        """The lists in the form belong to the scans in the form, and measure only a result of those."""
        result = self._result
        return result if result and _scans_of(result.transform) == _scans_of(self._parameters) else None

    def _share_landmarks(self) -> None:
        if result := self._result_of_chosen_scans():
            settings = Settings.load(self.parameters)
            result.set_landmarks(settings.fixed_landmarks, settings.moving_landmarks)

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
        self.adopt(result)
        self.review.begin()

    def _make_output(self, result: ResultNodes, role: str, mode: str) -> None:
        def made(_nodes: object) -> None:
            self.show()
            self.review.choose(mode)

        self.control.start(
            partial(map_error, result) if role == "error" else partial(add_outputs, result, [role]), made, None
        )

    def _on_make_warped(self) -> None:
        def made(result: ResultNodes) -> None:
            self.review.show_scan(result.warped)

        if result := self.review.result:
            self.control.start(partial(add_outputs, result, ["warped"]), made, None)

    def _on_clear_guides(self) -> None:
        settings = self.settings
        defaults = {name: getattr(Settings, name) for name in (*FIELDS, *["method"] * bool(settings.focus))}
        self.store(replace(settings, **defaults))

    def _on_apply(self) -> None:
        def applied(nodes: list[slicer.vtkMRMLNode]) -> None:
            self.control.message = _("Now shown deformed: {names}.").format(names=", ".join(n.GetName() for n in nodes))
            self.review.show_scan(*scans)

        if (result := self.shown_result) is None:
            return
        scans = result.settings.fixed, result.settings.moving
        if applied_nodes(result):
            take_off(result)
            self.control.message = ""
            self.show()
        else:
            self.control.start(partial(apply, result), applied)

    def _suggest_scans(self) -> None:
        """Fill an empty form, once, if the scene leaves no choice. The scan that was loaded first is the moving one."""
        settings, scans = Settings.load(self._parameters), users_scans()
        if len(scans) == 2 and scans != self._suggested:
            self._suggested = scans
            if not (settings.fixed or settings.moving):
                replace(settings, moving=scans[0], fixed=scans[1]).store(self._parameters)

    def show(self, *_event: object) -> None:
        """Show what the parameter node holds."""
        if not self._is_listening:
            return
        with self._unheard():
            try:
                self._suggest_scans()
                self._form.show(Settings.load(self._parameters))
                self._show_result(self._result)
            except InputError as error:
                self.control.message = str(error)
                self._show_result(None)
        self._show_controls()

    def _show_controls(self) -> None:
        ui, running, reason = self.ui, self.jobs.busy, obstacle(self._form.read())
        ui.registerButton.enabled = not running and not reason
        ui.loadInitialButton.enabled = ui.registerButton.enabled and bool(ui.initialEdit.currentPath)
        ui.swapButton.enabled = not running and bool(ui.fixedSelector.currentNode() or ui.movingSelector.currentNode())
        ui.replaceCheck.visible = self._result_of_chosen_scans() is not None or ui.replaceCheck.checked
        applied = bool(self.shown_result and applied_nodes(self.shown_result))
        ui.applyButton.text = _("Put the moving scan back") if applied else _("Apply to the moving scan")
        ui.applyButton.enabled = not running and (applied or self.review.result is not None)
        ui.warpedCtButton.enabled = not running and bool(self.review.result and not self.review.result.warped)
        self.control.show("" if running else reason or steering_note(self.settings))
        self.review.show_state()
        self.tabs.refresh()
        self.hide_scratch()

    def hide_scratch(self) -> None:
        """Keep the nodes that are only there to be looked at out of the panel's selectors."""
        hidden = [node.GetID() for node in slicer.mrmlScene.GetNodes() if node.GetAttribute(SCRATCH)]
        if hidden != self._hidden:
            self._hidden = hidden
            for selector in self._selectors:
                selector.sortFilterProxyModel().hiddenNodeIDs = hidden

    def _show_result(self, result: ResultNodes | None) -> None:
        ui = self.ui
        ui.resultBox.visible = bool(ResultNodes.all_in(slicer.mrmlScene))
        ui.resultSelector.setCurrentNode(result and result.transform)
        ui.verdictIcon.visible = ui.verdictLabel.visible = ui.detailsLabel.visible = result is not None
        if result:
            show_verdict(ui, result, self._icons)
        self.shown_result = result
        self.review.offer(result if result and not result.stale else None)
        self.tabs.name_result(result)
        self._places.show(self.review.result)
        self._tables.show(result and self._result_of_chosen_scans())


def _scans_of(node: slicer.vtkMRMLNode) -> list[slicer.vtkMRMLNode | None]:
    return [node.GetNodeReference(f"LungDIR.{side}") for side in ("fixed", "moving")]
