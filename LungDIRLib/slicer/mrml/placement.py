"""Where a node lies: its chain of parent transforms, evaluated by Slicer."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from ...core import Array, Grid, apply_matrix
from ...io.dicom.stacks import Stack
from . import RAS_TO_LPS
from .acquisition import Acquisition
from .settings import referred

CARRIES = "LungDIR.Carries"
"""The reference from a result's transform to the scan that it moves."""
APPLIED = "LungDIR.AppliedWith"
"""The reference from a node that LungDIR has put under a result to the moving scan that it lies on."""


def ancestry(transform: slicer.vtkMRMLTransformNode | None) -> list[slicer.vtkMRMLTransformNode]:
    """The transform, its parent, and so on."""
    return [] if transform is None else [transform, *ancestry(transform.GetParentTransformNode())]


def carries(transform: slicer.vtkMRMLTransformNode, scan: slicer.vtkMRMLVolumeNode | None) -> bool:
    """Whether a transform is a result's, and made to move this scan."""
    return scan is not None and transform.GetNodeReference(CARRIES) is scan


def applied_with(node: slicer.vtkMRMLNode) -> slicer.vtkMRMLVolumeNode | None:
    """The moving scan that a node lies on, while LungDIR shows both through a result."""
    scan = node.GetNodeReference(APPLIED)
    return scan if scan and any(carries(each, scan) for each in ancestry(node.GetParentTransformNode())) else None


class Placement:
    """Transform nodes applied one after the other, from LPS to LPS."""

    def __init__(self, chain: list[slicer.vtkMRMLTransformNode]) -> None:
        self.chain = [node for node in chain if not ((found := Acquisition.of(node)) and found.is_rounding)]
        self.to_world = vtk.vtkGeneralTransform()
        self.to_world.PostMultiply()
        for node in self.chain:
            if (found := Acquisition.of(node)) and (shear := found.matrix) is not None:
                self.to_world.Concatenate(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ shear @ RAS_TO_LPS))
            else:
                self.to_world.Concatenate(node.GetTransformToParent())

    @classmethod
    def of(cls, node: slicer.vtkMRMLTransformableNode, scan: slicer.vtkMRMLVolumeNode | None) -> "Placement":
        """Find where `scan` itself lies, or what was drawn on it.

        Results that move `scan` are left out. Users put things under them to look, and they must not count twice.
        So is a result that LungDIR has applied to the node.
        """
        parents, own = ancestry(node.GetParentTransformNode()), node.GetNodeReference(APPLIED)
        chain = [parent for parent in parents if not (carries(parent, scan) or carries(parent, own))]
        if chain and (copied := referred(chain[0], "Repeats")) and Acquisition.of(copied[0]):
            chain[:1] = copied  # in a copy, the acquisition transform could not be told from the rest
        return cls(chain)

    @classmethod
    def initial(cls, transform: slicer.vtkMRMLTransformNode, moving: slicer.vtkMRMLVolumeNode) -> "Placement":
        """An initial transform, without whatever of it has already moved the moving scan."""
        applied = set(cls.of(moving, moving).originals())
        return cls([node for node in ancestry(transform) if applied.isdisjoint(cls([node]).originals())])

    def split(self) -> tuple["Placement", "Placement"]:
        """Part a scan's acquisition transform, which takes it to where its DICOM files say, from what comes after."""
        count = int(bool(self.chain and Acquisition.of(self.chain[0])))
        return Placement(self.chain[:count]), Placement(self.chain[count:])

    def uneven_stack(self, local: Grid, name: str = "the scan") -> Stack | None:
        """The slices of a scan as its acquisition transform lays them, if they are uneven."""
        found = Acquisition.of(self.chain[0]) if self.chain else None
        return found.stack(local, name) if found and found.matrix is None else None

    def copy(self) -> slicer.vtkMRMLTransformNode:
        """The whole chain as one new node."""
        node = copied_as_node(self.to_world)
        for original in self.originals():
            node.AddNodeReferenceID("LungDIR.Repeats", original.GetID())
        return node

    def originals(self) -> list[slicer.vtkMRMLTransformNode]:
        """The chain's nodes, with those that they are copies of in place of the copies."""
        return [original for node in self.chain for original in referred(node, "Repeats") or [node]]

    @property
    def matrix(self) -> Array | None:
        """The chain as one matrix; None unless it is linear."""
        linear = vtk.vtkTransform()
        if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(self.to_world, linear):
            return None
        return np.asarray(RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ RAS_TO_LPS)

    def forward(self, points: Array) -> Array:
        """Take points (n, 3) to where they are shown."""
        return _through(self.to_world, points)

    def backward(self, points: Array) -> Array:
        """Take points (n, 3) back from where they are shown."""
        return _through(self.to_world.GetInverse(), points)

    def grid(self, local: Grid) -> Grid:
        """`local` in the world. A bent grid is replaced by an axis-aligned one around it, with voxels as large."""
        if (matrix := self.matrix) is not None:
            return local.moved(matrix)
        if stack := self.uneven_stack(local):
            return self.split()[1].grid(stack.grid)
        points = self.forward(sample_points(local, 12))
        return Grid.filling(points.min(0), points.max(0), local.spacing[np.abs(local.direction).argmax(1)])


def copied_as_node(to_parent: vtk.vtkGeneralTransform) -> slicer.vtkMRMLTransformNode:
    """Copy a chain of transforms into a new node."""
    node, linear = slicer.vtkMRMLTransformNode(), vtk.vtkTransform()
    if node.IsGeneralTransformLinear(to_parent, linear):
        node.SetMatrixTransformToParent(linear.GetMatrix())
    else:
        from_parent = vtk.vtkGeneralTransform()
        node.DeepCopyTransform(from_parent, to_parent.GetInverse())
        node.SetAndObserveTransformFromParent(from_parent)
    return node


def sample_points(grid: Grid, count: int) -> Array:
    """count**3 points from corner to corner."""
    fractions = np.indices((count,) * 3).reshape(3, -1).T / (count - 1)
    return grid.to_patient(fractions * grid.shape - 0.5)


def _through(transform: vtk.vtkAbstractTransform, points: Array) -> Array:
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    source.SetData(numpy_to_vtk(apply_matrix(RAS_TO_LPS, points), deep=True))
    target.SetDataTypeToDouble()
    transform.TransformPoints(source, target)
    return apply_matrix(RAS_TO_LPS, vtk_to_numpy(target.GetData()))
