"""What the sections share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _

from ....radiotherapy import SIDES, Row
from ...mrml.places import row_places, scan_of
from ...mrml.results import ResultNodes
from ...mrml.washes import hottest
from ..form import users_nodes
from ..jobs import JobControl
from ..tables import fill, fit_height, set_columns

if TYPE_CHECKING:
    from ..panel import Panel


class Section:
    """Loads `NAME`.ui. A widget's name ends in its kind: Selector, PathEdit and Text are the inputs."""

    NAME = ""

    def __init__(self, panel: "Panel") -> None:
        self.panel, self._refreshing = panel, False
        self._chart: slicer.vtkMRMLPlotChartNode | None = None
        self._table: slicer.vtkMRMLTableNode | None = None
        self._shown: tuple[slicer.vtkMRMLNode | None, ...] = (None, None)
        self.hint = ""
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
        ui.outcomeTable.connect("cellClicked(int,int)", self.go_to_row)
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
            self.hint = ""
            self.ui.plotButton.visible = bool(self._chart and slicer.mrmlScene.IsNodePresent(self._chart))
            self.update()
            self.control.show("" if self.panel.jobs.busy else self.hint)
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

    def lead_to(self, button: Any, needs: Mapping[str, object]) -> None:
        """Enable the section's main button, or name the first of its needs that is not met."""
        self.allow(button, *needs.values())
        self.hint = next((_("Next: {step}.").format(step=step) for step, met in needs.items() if not met), "")

    @property
    def needs_result(self) -> dict[str, object]:
        """For `lead_to`."""
        return {_("register two scans, in the first tab"): self.panel.review.result}

    def on_click(self, button: Any, action: Callable[[], None]) -> None:
        """Connect a button, which first clears the last outcome."""

        def clicked() -> None:
            self.report("")
            action()

        button.connect("clicked()", clicked)

    def report(
        self,
        text: str,
        rows: Sequence[Row] = (),
        columns: Mapping[str, str] | None = None,
        chart: slicer.vtkMRMLPlotChartNode | None = None,
        node: slicer.vtkMRMLTableNode | None = None,
    ) -> None:
        """The first of `columns` names a row. Flags follow the table. `node` is the whole table, with its places."""
        self._chart, self._table, table = chart, node, self.ui.outcomeTable
        self._shown = self._shown if text else (None, None)
        table.toolTip = _("Click a row to go to its place.") if node else ""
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
        self.ui.flagsLabel.text, self.ui.flagsLabel.visible = "\n".join(remarks), bool(remarks)
        flagged = _("Flagged rows: {count}. See below the table.").format(count=len(remarks)) if remarks else ""
        self.control.message = "\n".join(filter(None, [text, flagged]))

    def show_scan(self, scan: slicer.vtkMRMLNode | None, front: slicer.vtkMRMLNode | None = None) -> None:
        """Show a job's scan with a map on it, or the map alone. A click on a row comes back to these."""
        self._shown = (scan, front) if scan else (front, None)
        if self._shown[0]:
            self.panel.review.show_scan(*self._shown)
        if front and (place := hottest(front)) is not None:
            self.panel.review.shown.go_to(place)

    def go_to_row(self, row: int) -> None:
        """Show the place of a row of the table."""
        present = slicer.mrmlScene.IsNodePresent
        if not (self._table and present(self._table)):
            return
        scan, front = (node if node and present(node) else None for node in self._shown)
        places, scan = row_places(self._table), scan or scan_of(self._table)
        if row < len(places) and (place := places[row]) is not None:
            if scan:
                self.panel.review.show_scan(scan, front)
            self.panel.review.shown.go_to(place)

    def _show_plot(self) -> None:
        slicer.modules.plots.logic().ShowChartInLayout(self._chart)


class ContourChoice:
    """A node or a file. Choosing one gives up the other."""

    def __init__(self, selector: Any, edit: Any) -> None:
        self._selector, self._edit, self._suggested = selector, edit, None
        selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: node and edit.setCurrentPath(""))
        edit.connect("currentPathChanged(QString)", lambda path: path and selector.setCurrentNode(None))

    def suggest(self) -> None:
        """Choose the user's segmentation, once, if the scene has just one."""
        drawn = users_nodes("vtkMRMLSegmentationNode")
        if len(drawn) == 1 and drawn[0] is not self._suggested:
            self._suggested = drawn[0]
            if not self.chosen:
                self._selector.setCurrentNode(drawn[0])

    @property
    def chosen(self) -> Any:
        """The path or the node, if there is either."""
        return Path(self._edit.currentPath) if self._edit.currentPath else self._selector.currentNode()


class SideChoice:
    """Which scan the data lies on. The answer is forgotten when the data or the result changes."""

    def __init__(self, box: Any, unsaid: str = "") -> None:
        self._box, self._about = box, None  # type: Any, object
        box.addItems([unsaid or _("As its DICOM says; otherwise choose"), *SIDES])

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


def open_page(page: Path) -> None:
    """Open a report in the browser."""
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(page.absolute())))


def listed(edit: Any) -> list[str]:
    """What is typed between commas."""
    return [part.strip() for part in edit.text.split(",") if part.strip()]


def contour_columns() -> dict[str, str]:
    """The columns that the panel shows of propagated contours."""
    return {
        "name": _("Structure"),
        "volume_after_ml": _("Volume,\nmL"),
        "volume_change_percent": _("Volume\nchange, %"),
        "shift_from_bone_mm": _("Shift from\nbone, mm"),
        "dice": _("Dice"),
        "expected_error_mean_mm": _("Expected\nerror, mm"),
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
