"""Making real nodes, and asking Slicer itself where things are."""

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
import vtk

from LungDIRLib.core import Transform
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.slicer.mrml.convert import oriented_volume, transform_node, volume_node

FLIP = np.array([-1, -1, 1])


def read_by_slicer(scene, kind, path):
    node = scene.AddNewNodeByClass(kind, path.stem)
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    return node


def load(scene, scan, folder):
    sitk.WriteImage(volume_to_itk(scan), folder / f"{scan.name}.nrrd")
    return read_by_slicer(scene, "vtkMRMLScalarVolumeNode", folder / f"{scan.name}.nrrd")


def add(scene, volume):
    node = volume_node(volume)
    node.SetName(volume.name)
    return scene.AddNode(node)


def add_transform(scene, from_parent):
    """From a library transform or a matrix."""
    node = transform_node(from_parent if isinstance(from_parent, Transform) else Transform.from_matrix(from_parent))
    node.SetName(scene.GenerateUniqueName("parent"))
    return scene.AddNode(node)


def put_under(parent, *nodes):
    for node in nodes:
        node.SetAndObserveTransformNodeID(parent and parent.GetID())


def fiducials(scene, points, labels=()):
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    slicer.util.updateMarkupsControlPointsFromArray(node, points * FLIP)
    for number, label in enumerate(labels):
        node.SetNthControlPointLabel(number, label)
    return node


def segmentation(scene, reference, **masks):
    """Arrays indexed [x, y, z] on the reference volume's grid. The keywords are the segments' IDs."""
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "contours")
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
    for name, mask in masks.items():
        node.GetSegmentation().AddEmptySegment(name, name)
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask.T.astype(np.uint8), node, name, reference)
    return node


def through_slicer(transform, points):
    return np.array([transform.TransformDoublePoint(point) for point in points * FLIP]) * FLIP


def shown_at(node, points):
    """Where Slicer shows these points of a node."""
    to_world = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, to_world)
    return through_slicer(to_world, points)


def column(table, name):
    values = table.GetTable().GetColumnByName(name)
    return [values.GetValue(row) for row in range(table.GetNumberOfRows())]


def segment_mask(node, name, reference):
    """As Slicer gives it, indexed [x, y, z] on the reference volume's grid."""
    identifier = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, identifier, reference).T > 0


def centre_of(node, name):
    """Of a segment's own voxels, in LPS and without parent transforms."""
    segment = node.GetSegmentation().GetSegment(node.GetSegmentation().GetSegmentIdBySegmentName(name))
    layer = oriented_volume(segment.GetRepresentation("Binary labelmap"), name)
    return layer.grid.to_patient(np.argwhere(layer.array == segment.GetLabelValue()).mean(0))


class DicomDatabase:
    """The calls of ctkDICOMDatabase that the module makes."""

    isOpen = True

    def __init__(self):
        self.instances, self.series = {}, {}

    def fileForInstance(self, uid):
        return self.instances.get(uid, "")

    def filesForSeries(self, uid):
        return tuple(self.series.get(uid, ()))

    def load(self, scene, folder):
        """A CT series, by Slicer's own reader and with the attribute that its DICOM module sets."""
        reader = sitk.ImageSeriesReader
        files = max(
            (reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder))), key=len
        )
        uids = [pydicom.dcmread(file, stop_before_pixels=True).SOPInstanceUID for file in files]
        self.instances |= dict(zip(uids, files, strict=True))
        node, storage = (
            scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", folder.name),
            slicer.vtkMRMLVolumeArchetypeStorageNode(),
        )
        storage.SetFileName(files[0])
        storage.SetSingleFile(False)
        for file in files:
            storage.AddFileName(file)
        assert storage.ReadData(node)
        node.SetAttribute("DICOM.instanceUIDs", " ".join(uids))
        return node


def put_in_study(node, patient_id, study="CT chest"):
    """Under a patient and a study in the Data module, as Slicer's DICOM module does. Gives the study's item."""
    hierarchy, names = node.GetScene().GetSubjectHierarchyNode(), slicer.vtkMRMLSubjectHierarchyConstants
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), f"Phantom ({patient_id})")
    hierarchy.SetItemAttribute(patient, names.GetDICOMPatientIDAttributeName(), patient_id)
    hierarchy.CreateItem(study := hierarchy.CreateStudyItem(patient, study), node)
    return study


def save_and_reopen(scene, folder):
    assert scene.WriteToMRB(str(folder / "Szene ü.mrb"))
    scene.Clear()
    assert scene.ReadFromMRB(str(folder / "Szene ü.mrb"), True)
