"""What the sections share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _

from ....radiotherapy import SIDES, Row
from ...mrml.results import ResultNodes
from ...mrml.review import show_over
from ..jobs import JobControl
from ..tables import fill, fit_height, set_columns

if TYPE_CHECKING:
    from ..panel import Panel


class Section:
    """Loads `NAME`.ui. A widget's name ends in its kind: Selector, PathEdit and Text are the inputs."""

    NAME = ""
    NEEDS_RESULT = True
    """Whether it is hidden until the panel shows a result."""

    def __init__(self, panel: "Panel") -> None:
        self.panel, self._refreshing = panel, False
        self._chart: slicer.vtkMRMLPlotChartNode | None = None
        self.widget, outcome = (
            slicer.util.loadUI(str(panel.resources / "UI" / f"{name}.ui")) for name in (self.NAME, "Outcome")
        )
        slicer.util.findChild(self.widget, "section").layout().addWidget(outcome)
        self.ui = ui = slicer.util.childWidgetVariables(self.widget)
        self.control = JobControl(ui, panel.jobs)
        self.selectors, self._paths, self._texts = (
            [widget for name, widget in vars(ui).items() if name.endswith(kind)]
            for kind in ("Selector", "PathEdit", "Text")
        )
        self.set_up()
        for selector in self.selectors:
            selector.setMRMLScene(slicer.mrmlScene)
            selector.connect("currentNodeChanged(vtkMRMLNode*)", self.refresh)
        for edit in self._paths:
            edit.connect("currentPathChanged(QString)", self.refresh)
        ui.plotButton.connect("clicked()", self._show_plot)
        self.report("")

    def set_up(self) -> None:
        """Connect the section's own widgets."""

    def update(self) -> None:
        """Enable and fill the section's own widgets."""

    def refresh(self, *_signal: object) -> None:
        """Bring the section up to date."""
        if self._refreshing:
            return
        self._refreshing = True
        try:
            self.widget.visible = not self.NEEDS_RESULT or self.panel.shown_result is not None
            self.ui.plotButton.visible = bool(self._chart and slicer.mrmlScene.IsNodePresent(self._chart))
            self.update()
            self.control.show()
        finally:
            self._refreshing = False

    def clear(self) -> None:
        """Empty the section, since nothing of one patient may stay for the next."""
        for edit in self._paths:
            edit.currentPath = ""
        for edit in self._texts:
            edit.text = ""
        self.report("")

    @property
    def result(self) -> ResultNodes:
        """The result that the panel shows."""
        assert self.panel.shown_result is not None
        return self.panel.shown_result

    def allow(self, button: Any, *needs: object) -> None:
        """Enable a button if it has all that it needs, and no job is running."""
        button.enabled = all(needs) and not self.panel.jobs.busy

    def on_click(self, button: Any, action: Callable[[], None]) -> None:
        """Connect a button, which first clears the last outcome."""

        def clicked() -> None:
            self.report("")
            action()

        button.connect("clicked()", clicked)

    def report(
        self, text: str, rows: Sequence[Row] = (), columns: Mapping[str, str] | None = None, chart: Any = None
    ) -> None:
        """The first of `columns` names a row. Flags and notes follow the text; the scene has the whole table."""
        self._chart, table = chart, self.ui.outcomeTable
        table.visible = bool(rows)
        remarks = []
        if rows and columns:
            first, *others = (key for key in columns if key in rows[0])
            set_columns(table, [columns[key] for key in (first, *others)])
            fill(table, [str(row[first]) for row in rows], [[row[key] for key in others] for row in rows])
            table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
            table.horizontalHeader().setSectionResizeMode(0, qt.QHeaderView.Stretch)
            fit_height(table)
            remarks = [f"{row[first]}: {row['flags']}" for row in rows if row.get("flags")]
        self.control.message = "\n".join(filter(None, [text, *remarks]))

    def show_over(self, back: slicer.vtkMRMLVolumeNode | None, front: slicer.vtkMRMLVolumeNode | None = None) -> None:
        """End any review, and show a map on a scan."""
        self.panel.end_review()
        show_over(back, front)

    def _show_plot(self) -> None:
        slicer.modules.plots.logic().ShowChartInLayout(self._chart)


class ContourChoice:
    """A node or a file. Choosing one gives up the other."""

    def __init__(self, selector: Any, edit: Any) -> None:
        self._selector, self._edit = selector, edit
        selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: node and edit.setCurrentPath(""))
        edit.connect("currentPathChanged(QString)", lambda path: path and selector.setCurrentNode(None))

    @property
    def chosen(self) -> Any:
        """The path or the node, if there is either."""
        return Path(self._edit.currentPath) if self._edit.currentPath else self._selector.currentNode()


class SideChoice:
    """Which scan the data lies on. The answer is forgotten when the data or the result changes."""

    def __init__(self, box: Any, unsaid: str = "") -> None:
        self._box, self._about = box, None  # type: Any, object
        box.addItems([unsaid or _("As its DICOM references say"), *SIDES])

    def offer(self, result: ResultNodes | None, data: object) -> None:
        """Name a result's scans as the choices."""
        if self._about != (result, data):
            self._about, self._box.currentIndex = (result, data), 0
        scans = result.scans if result else {}
        for index, (side, title) in enumerate(zip(SIDES, (_("{name} (fixed)"), _("{name} (moving)")), strict=True), 1):
            self._box.setItemText(index, title.format(name=scans[side].GetName() if scans.get(side) else ""))

    @property
    def chosen(self) -> str | None:
        """The side, if the user has said one."""
        side: str | None = (None, *SIDES)[self._box.currentIndex]
        return side


def listed(edit: Any) -> list[str]:
    """What is typed between commas."""
    return [part.strip() for part in edit.text.split(",") if part.strip()]


def contour_columns() -> dict[str, str]:
    """The columns that the panel shows of propagated contours."""
    return {
        "name": _("Structure"),
        "volume_after_ml": _("mL"),
        "volume_change_percent": _("Change, %"),
        "shift_from_bone_mm": _("From bone, mm"),
        "dice": _("Dice"),
        "expected_error_mean_mm": _("Error, mm"),
    }


def dvh_columns() -> dict[str, str]:
    """The columns that the panel shows of a DVH."""
    return {
        "name": _("Structure"),
        "mean_gy": _("Mean"),
        "D0.03cc_gy": "D0.03cc",
        "D95%_gy": "D95%",
        "V20Gy_percent": _("V20, %"),
        "outside_percent": _("Outside, %"),
    }
