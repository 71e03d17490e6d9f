"""A tab for each thing that people come to do, and the sections in it."""

from typing import TYPE_CHECKING, Any

import slicer
from slicer.i18n import tr as _

from ..mrml.results import ResultNodes
from .result import result_line
from .sections.base import Section
from .sections.contours import AdaptationSection, ContoursSection
from .sections.correction import CorrectionSection
from .sections.dose import AccumulationSection, DoseSection, DvhSection
from .sections.export import ExportSection
from .sections.four_d import FourDSection, VentilationSection
from .sections.qa import ApprovalSection, QaSection

if TYPE_CHECKING:
    from .panel import Panel


class Tabs:
    """Adds the tabs after the first, which is the panel's own."""

    def __init__(self, panel: "Panel") -> None:
        self._panel, ui = panel, panel.ui
        self.sections: dict[str, Section] = {}
        self._pages, self._view_slots, self.result_labels = [ui.registerPage], [ui.registerViews], []
        self._add(CorrectionSection, ui.registerSections)
        for title, kinds in {
            _("Contours"): (ContoursSection, AdaptationSection),
            _("4D CT"): (FourDSection, VentilationSection),
            _("Dose"): (AccumulationSection, DoseSection, DvhSection),
            _("Report and export"): (ApprovalSection, QaSection, ExportSection),
        }.items():
            widget = slicer.util.loadUI(str(panel.resources / "UI" / "Page.ui"))
            page = slicer.util.childWidgetVariables(widget)
            ui.tabs.addTab(widget, title)
            self._pages.append(page.page)
            self._view_slots.append(page.views)
            self.result_labels.append(page.resultLabel)
            for kind in kinds:
                self._add(kind, page.sections)
        ui.tabs.connect("currentChanged(int)", self._on_changed)
        self._on_changed(0)

    @property
    def export(self) -> ExportSection:
        """The section that other jobs hand their nodes on to."""
        section = self.sections[ExportSection.NAME]
        assert isinstance(section, ExportSection)
        return section

    def refresh(self) -> None:
        """Bring every tab up to date."""
        for section in self.sections.values():
            section.refresh()

    def name_result(self, result: ResultNodes | None) -> None:
        """Say at the top of each tab which result it works from."""
        line = result_line(result)
        for label in self.result_labels:
            label.text = line

    def _add(self, kind: type[Section], box: Any) -> None:
        self.sections[kind.NAME] = section = kind(self._panel)
        box.layout().addWidget(section.widget)

    def _on_changed(self, current: int) -> None:
        for index, page in enumerate(self._pages):
            page.visible = index == current  # or every tab would be as tall as the tallest
        self._view_slots[current].layout().addWidget(self._panel.review.bar)
        self._panel.review.show_state()
        self.refresh()
