"""How result volumes look."""

import textwrap

import numpy as np
import slicer

LUNG_WINDOW_HU = (-1000, 400)
GREY = "vtkMRMLColorTableNodeGrey"

_JACOBIAN_RANGE = (-0.25, 2.25)
_JACOBIAN_COLOURS = {
    0.5: (0.02, 0.15, 0.5),
    0.8: (0.2, 0.55, 0.9),
    1.0: (0.95, 0.95, 0.95),
    1.25: (0.95, 0.4, 0.15),
    2.0: (0.45, 0.0, 0.05),
}
_FOLDED_COLOUR = (0.0, 1.0, 0.0)


def show_as(node: slicer.vtkMRMLScalarVolumeNode, window: tuple[float, float], colours: str = GREY) -> None:
    """`colours` is a colour node's ID."""
    display = node.GetDisplayNode() or slicer.vtkMRMLScalarVolumeDisplayNode()
    display.AutoWindowLevelOff()  # before it meets the voxels, or Slicer makes a histogram of them all
    display.SetWindowLevelMinMax(*window)
    display.SetAndObserveColorNodeID(colours)
    if display.GetScene() is None:
        display.SetSaveWithScene(node.GetSaveWithScene())
        node.SetAndObserveDisplayNodeID(node.GetScene().AddNode(display).GetID())


def show_as_jacobian(node: slicer.vtkMRMLScalarVolumeNode, moving_name: str) -> None:
    show_as(node, _JACOBIAN_RANGE, _jacobian_colours(node.GetScene()).GetID())
    legend = slicer.vtkMRMLColorLegendDisplayNode()
    name = textwrap.fill(moving_name, 18, max_lines=2, placeholder="...")
    legend.SetTitleText(f"Volume ratio\nRed: larger in\n{name}\nBlue: smaller\nGreen: folded")
    legend.SetNumberOfLabels(11)
    legend.SetLabelFormat("%.2f")
    legend.SetSize(0.1, 0.68)
    legend.SetPosition(0.97, 0.1)  # low, since the title grows upwards
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontSize(12)
    node.GetScene().AddNode(legend).SetAndObservePrimaryDisplayNode(node.GetDisplayNode())
    node.AddAndObserveDisplayNodeID(legend.GetID())
    legend.SetVisibility(True)


def _jacobian_colours(scene: slicer.vtkMRMLScene) -> slicer.vtkMRMLColorTableNode:
    """One table serves every result in a scene."""
    for node in slicer.util.getNodesByClass("vtkMRMLColorTableNode", scene):
        if node.GetAttribute("LungDIR.Colours") == "jacobian":
            return node
    node = slicer.vtkMRMLColorTableNode()
    node.SetName("LungDIR Jacobian")
    node.SetAttribute("LungDIR.Colours", "jacobian")
    node.SetTypeToUser()
    node.SetNumberOfColors(256)
    node.GetLookupTable().SetTableRange(0, 255)
    stops, channels = list(_JACOBIAN_COLOURS), np.transpose(list(_JACOBIAN_COLOURS.values()))
    with slicer.util.NodeModify(node):
        for index, ratio in enumerate(np.linspace(*_JACOBIAN_RANGE, 256)):
            colour = _FOLDED_COLOUR if ratio <= 0 else [np.interp(ratio, stops, channel) for channel in channels]
            node.SetColor(index, f"{ratio:.2f}", *colour, 1)
    return scene.AddNode(node)
