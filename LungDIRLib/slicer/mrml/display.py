"""How result volumes look."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import slicer

LUNG_WINDOW_HU = (-1000, 400)
WINDOWS_HU = {"lung": LUNG_WINDOW_HU, "soft": (-160, 240), "bone": (-500, 1300)}
GREY = "vtkMRMLColorTableNodeGrey"
_ROUND_STEP = 5

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Scale:
    """The colours and the legend of one kind of map."""

    name: str
    window: tuple[float, float]
    stops: Mapping[float, Colour]
    labels: int
    digits: int
    not_positive: Colour | None = None
    clear_at_zero: bool = False
    """For a map that holds 0 wherever it says nothing."""
    unit: str = ""
    neutral: float = 0
    """A threshold hides the values that are nearer to this."""
    threshold: float = 0
    """Until the user chooses one. It is stretched with the window."""


JACOBIAN = Scale(
    "Jacobian",
    (-0.25, 2.25),
    {
        0.5: (0.02, 0.15, 0.5),
        0.8: (0.2, 0.55, 0.9),
        1.0: (0.95, 0.95, 0.95),
        1.25: (0.95, 0.4, 0.15),
        2.0: (0.45, 0.0, 0.05),
    },
    labels=11,
    digits=2,
    not_positive=(0.0, 1.0, 0.0),
    neutral=1,
    threshold=0.05,
)
VENTILATION = Scale(
    "Ventilation",
    (-0.1, 0.6),  # 0 must not fall on the border between two of the 256 colours
    {
        -0.1: (0.27, 0.0, 0.33),
        0.05: (0.23, 0.32, 0.55),
        0.15: (0.13, 0.57, 0.55),
        0.3: (0.37, 0.79, 0.38),
        0.6: (1, 0.9, 0.15),
    },
    labels=8,
    digits=2,
    clear_at_zero=True,
)


ERROR = Scale(
    "Error",
    (0, 5),
    {0: (0.1, 0.2, 0.55), 1: (0.15, 0.55, 0.75), 2: (0.95, 0.95, 0.4), 3: (0.95, 0.5, 0.1), 5: (0.8, 0.0, 0.1)},
    labels=11,
    digits=1,
    unit="mm",
)
SPREAD = Scale(
    "Spread", (0, 2), {0: (0.1, 0.1, 0.1), 1: (0.6, 0.3, 0.75), 2: (1, 0.85, 1)}, labels=11, digits=1, unit="mm"
)
"""Unlike the error's colours, so that one is not taken for the other."""
DOSE = Scale(
    "Dose",
    (0, 1),
    {0: (0, 0, 0.6), 0.25: (0, 0.7, 1), 0.5: (0.1, 0.85, 0.2), 0.75: (1, 0.9, 0), 1: (0.9, 0, 0)},
    labels=11,
    digits=1,
    clear_at_zero=True,
    unit="Gy",
    threshold=0.1,
)
DISPLACEMENT = Scale(
    "Displacement",
    (0, 1),
    {0: (0.05, 0.03, 0.53), 0.35: (0.6, 0.1, 0.62), 0.7: (0.95, 0.5, 0.28), 1: (0.94, 0.97, 0.13)},
    labels=11,
    digits=1,
    unit="mm",
)
_SCALES = {scale.name.lower(): scale for scale in (JACOBIAN, VENTILATION, ERROR, SPREAD, DOSE, DISPLACEMENT)}


def show_as(node: slicer.vtkMRMLScalarVolumeNode, window: tuple[float, float], colours: str = GREY) -> None:
    """Give a volume a window and the colours of a colour node, by its ID."""
    display = node.GetDisplayNode() or slicer.vtkMRMLScalarVolumeDisplayNode()
    display.AutoWindowLevelOff()  # before it meets the voxels, or Slicer makes a histogram of them all
    display.SetWindowLevelMinMax(*window)
    display.SetAndObserveColorNodeID(colours)
    if display.GetScene() is None:
        display.SetSaveWithScene(node.GetSaveWithScene())
        node.SetAndObserveDisplayNodeID(node.GetScene().AddNode(display).GetID())


def show_as_jacobian(node: slicer.vtkMRMLScalarVolumeNode, fixed_name: str, moving_name: str) -> None:
    """Show a volume in the Jacobian's colours, with a legend that names the direction."""
    ends = f"from {fixed_name}", f"to {moving_name}"
    way = "\n".join(textwrap.fill(end, 20, max_lines=2, placeholder="...") for end in ends)
    show_on_scale(node, JACOBIAN, f"Volume ratio\n{way}\nRed: grows\nBlue: shrinks\nGreen: folded")


def show_on_scale(node: slicer.vtkMRMLScalarVolumeNode, scale: Scale, title: str, times: float = 1) -> None:
    """Show a volume in colour, with a legend. `times` stretches the scale, to a round number."""
    times = times if times <= _ROUND_STEP else rounded_up(times)
    show_as(node, (times * scale.window[0], times * scale.window[1]), _colours(node.GetScene(), scale).GetID())
    add_legend(node, scale, title)


def rounded_up(value: float) -> float:
    """The top of a scale that holds a value, and has round labels."""
    return _ROUND_STEP * max(1, float(np.ceil(value / _ROUND_STEP)))


def scale_of(node: slicer.vtkMRMLScalarVolumeNode) -> Scale | None:
    """The scale that a map is shown on, unless the user has given it other colours."""
    colours = node.GetDisplayNode() and node.GetDisplayNode().GetColorNode()
    return _SCALES.get(colours and colours.GetAttribute("LungDIR.Colours"))


def add_legend(node: slicer.vtkMRMLScalarVolumeNode, scale: Scale, title: str) -> None:
    """Give a map its legend."""
    legend = slicer.vtkMRMLColorLegendDisplayNode()
    legend.SetSaveWithScene(node.GetSaveWithScene())
    legend.SetTitleText(title)
    legend.SetNumberOfLabels(scale.labels)
    legend.SetLabelFormat(f"%.{scale.digits}f")
    legend.SetSize(0.1, 0.68)
    legend.SetPosition(0.97, 0.1)  # low, since the title grows upwards
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontSize(12)
    node.GetScene().AddNode(legend).SetAndObservePrimaryDisplayNode(node.GetDisplayNode())
    node.AddAndObserveDisplayNodeID(legend.GetID())
    legend.SetVisibility(True)


def _colours(scene: slicer.vtkMRMLScene, scale: Scale) -> slicer.vtkMRMLColorTableNode:
    """One table serves every map of its kind in a scene."""
    for node in slicer.util.getNodesByClass("vtkMRMLColorTableNode", scene):
        if node.GetAttribute("LungDIR.Colours") == scale.name.lower():
            return node
    node = slicer.vtkMRMLColorTableNode()
    node.SetName(f"LungDIR {scale.name}")
    node.SetAttribute("LungDIR.Colours", scale.name.lower())
    fill_colours(node, scale)
    return scene.AddNode(node)


def fill_colours(node: slicer.vtkMRMLColorTableNode, scale: Scale, threshold: float = 0) -> None:
    """Fill a table with a scale's colours. Those within `threshold` of its neutral value are transparent."""
    values, channels = np.linspace(*scale.window, 256), np.transpose(list(scale.stops.values()))
    clear = int(np.interp(0, scale.window, (0, 255))) if scale.clear_at_zero else None
    with slicer.util.NodeModify(node):
        node.SetTypeToUser()
        node.SetNumberOfColors(256)
        node.GetLookupTable().SetTableRange(0, 255)
        for index, value in enumerate(values):
            colour = (value <= 0 and scale.not_positive) or [
                np.interp(value, [*scale.stops], part) for part in channels
            ]
            shown = index != clear and abs(value - scale.neutral) >= threshold
            node.SetColor(index, f"{value:.2f}", *colour, float(shown))
