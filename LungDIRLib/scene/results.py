"""A registration's nodes in the scene."""

from dataclasses import dataclass

import slicer

from ..geometry import Transform, Volume
from ..quality.landmarks import LandmarkErrors
from ..quality.verdict import Verdict
from .writing import transform_node, tre_table_node, volume_node

SCENE_FORMAT_VERSION = 1


@dataclass(frozen=True)
class ResultNodes:
    transform: slicer.vtkMRMLTransformNode
    """Put the moving volume under this to see it on the fixed one."""
    inverse: slicer.vtkMRMLTransformNode
    jacobian: slicer.vtkMRMLScalarVolumeNode
    tre_table: slicer.vtkMRMLTableNode | None
    verdict: Verdict


def add_result(
    scene: slicer.vtkMRMLScene,
    names: tuple[str, str],
    transforms: tuple[Transform, Transform],
    jacobian: Volume,
    tre: LandmarkErrors | None,
    verdict: Verdict,
) -> ResultNodes:
    """`names` are the fixed and the moving volume's; `transforms` go from fixed to moving, and back."""
    fixed, moving = names
    table = None if tre is None else tre_table_node(tre)
    nodes = ResultNodes(
        transform_node(transforms[0]), transform_node(transforms[1]), volume_node(jacobian), table, verdict
    )
    for node, name in (
        (nodes.transform, f"Transform from {moving} to {fixed}"),
        (nodes.inverse, f"Transform from {fixed} to {moving}"),
        (nodes.jacobian, f"Jacobian, volume in {moving} over volume in {fixed}"),
        (nodes.tre_table, f"TRE from {fixed} to {moving}"),
    ):
        if node is not None:
            node.SetName(scene.GenerateUniqueName(name if verdict.passed else f"FAILED {name}"))
            node.SetAttribute("LungDIR.FormatVersion", str(SCENE_FORMAT_VERSION))
            node.SetAttribute("LungDIR.Verdict", str(verdict))
            scene.AddNode(node)
    nodes.jacobian.CreateDefaultDisplayNodes()
    return nodes
