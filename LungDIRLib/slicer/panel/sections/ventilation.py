"""The section for ventilation."""

from functools import partial

import slicer
from slicer.i18n import tr as _

from ...jobs.ventilation import VentilationNodes, ventilation
from .base import Section


class VentilationSection(Section):
    """Maps ventilation."""

    NAME = "Ventilation"

    def set_up(self) -> None:
        self._nodes: VentilationNodes | None = None
        self.on_click(self.ui.estimateButton, self._estimate)
        self.ui.byJacobianButton.connect("clicked()", lambda: self._show("by_jacobian"))
        self.ui.byHuButton.connect("clicked()", lambda: self._show("by_hu"))

    def update(self) -> None:
        nodes = self._nodes
        if nodes and not all(map(slicer.mrmlScene.IsNodePresent, (nodes.by_jacobian, nodes.by_hu, nodes.exhale))):
            self._nodes = None
        self.ui.byJacobianButton.visible = self.ui.byHuButton.visible = self._nodes is not None
        self.allow(self.ui.estimateButton)

    def _estimate(self) -> None:
        self.control.start(partial(ventilation, self.result), self._on_done)

    def _on_done(self, nodes: VentilationNodes) -> None:
        self._nodes = nodes
        self._show("by_jacobian")
        columns = {"by": _("By"), "left_percent": _("Left, %"), "right_percent": _("Right, %"), "total_ml": _("mL")}
        text = _("A surrogate of ventilation, on {name}, the exhale scan.").format(name=nodes.exhale.GetName())
        self.report(text, nodes.rows, columns)

    def _show(self, role: str) -> None:
        if self._nodes:
            self.show_over(self._nodes.exhale, getattr(self._nodes, role))
