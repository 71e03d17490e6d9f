"""The widgets that choose the guides, for registering and for correcting."""

from collections.abc import Callable
from typing import Any

from slicer.i18n import tr as _

from ...registration.guidance.guides import same_name
from ..mrml.settings import Settings
from .tables import CheckList, segment_names

FIELDS = (
    *("fixed_guides", "moving_guides", "fixed_contours", "moving_contours", "guide_contours", "guide_structures"),
    *("rigid_structures", "ignored_structures", "focus", "stiffness"),
)
"""Those of `Settings`."""


class GuideForm:
    """A part of the form."""

    def __init__(self, ui: Any, edited: Callable[..., None]) -> None:
        self._ui = ui
        self.selectors = {
            "fixed_guides": ui.fixedGuidesSelector,
            "moving_guides": ui.movingGuidesSelector,
            "fixed_contours": ui.fixedContoursSelector,
            "moving_contours": ui.movingContoursSelector,
        }
        self._lists = {
            "guide_structures": CheckList(ui.togetherList, ticked=False),
            "rigid_structures": CheckList(ui.rigidList, ticked=False),
            "ignored_structures": CheckList(ui.ignoredList, ticked=False),
        }
        self._focuses: list[str] = []
        for widget in (ui.togetherList, ui.rigidList, ui.ignoredList):
            widget.connect("itemChanged(QListWidgetItem*)", edited)
        ui.focusBox.connect("currentIndexChanged(int)", edited)
        ui.stiffnessSpin.connect("valueChanged(double)", edited)

    def read(self) -> dict[str, Any]:
        """Give the fields that are no nodes. What was chosen of contours goes when they go."""
        ui = self._ui
        names = _offered(ui.fixedContoursSelector.currentNode(), ui.movingContoursSelector.currentNode())
        focus = self._focuses[ui.focusBox.currentIndex] if self._focuses else ""
        values = {
            field: tuple(each for each in box.chosen if each in names[field]) for field, box in self._lists.items()
        }
        return values | {
            "guide_contours": bool(values["guide_structures"]),
            "focus": focus if focus in names["rigid_structures"] else "",
            "stiffness": ui.stiffnessSpin.value,
        }

    def show(self, settings: Settings) -> None:
        """Set the widgets."""
        ui, names = self._ui, _offered(settings.fixed_contours, settings.moving_contours)
        chosen = {field: getattr(settings, field) for field in self._lists}
        if settings.guide_contours and not settings.guide_structures:
            chosen["guide_structures"] = names["guide_structures"]
        for field, box in self._lists.items():
            box.offer({each: each for each in (*names[field], *chosen[field])})
            box.choose(chosen[field])
        if (focuses := list(dict.fromkeys(["", *names["rigid_structures"], settings.focus]))) != self._focuses:
            ui.focusBox.clear()
            ui.focusBox.addItems([_("Nothing: deform"), *focuses[1:]])
            self._focuses = focuses
        ui.focusBox.currentIndex = focuses.index(settings.focus)
        for name in ("togetherList", "rigidList", "ignoredList"):
            getattr(ui, f"{name}Caption").visible = getattr(ui, name).count > 0
        ui.focusBox.visible = ui.focusBoxCaption.visible = len(focuses) > 1
        ui.stiffnessSpin.value = settings.stiffness


def _offered(fixed: object, moving: object) -> dict[str, list[str]]:
    """The structures that each list offers, from the contours of the two scans."""
    here, there = segment_names(fixed), segment_names(moving)
    shared = [name for name in here if any(same_name(name, other) for other in there)]
    return {"guide_structures": shared, "rigid_structures": here, "ignored_structures": here + there}


def local_guides(settings: Settings) -> list[str]:
    """Name the guides that a correction can use."""
    said = {
        _("guide points"): settings.fixed_guides or settings.moving_guides,
        _("{} brought together").format(", ".join(settings.guide_structures) or _("contours")): settings.guide_contours,
        _("{} kept rigid").format(", ".join(settings.rigid_structures)): settings.rigid_structures,
        _("{} ignored").format(", ".join(settings.ignored_structures)): settings.ignored_structures,
    }
    return [text for text, chosen in said.items() if chosen]


def steering_note(settings: Settings) -> str:
    """Say what will steer Register, since that may be folded away."""
    said = local_guides(settings)
    said += [_("a rigid match on {}").format(settings.focus)] if settings.focus else []
    said += [_("stiffness {:g}").format(settings.stiffness)] if settings.stiffness != 1 else []
    return str(_("Register will use: {}.").format("; ".join(said))) if said else ""
