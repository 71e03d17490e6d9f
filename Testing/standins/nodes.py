"""Making real nodes, and asking Slicer itself where things are."""

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
import vtk

from LungDIRLib.core import ImageInfo, Marker, Transform
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.slicer.mrml.convert import local_volume, oriented_volume, transform_node, volume_node, voxels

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
        _add_acquisition_transform(node, files)
        return node

    def import_structure_set(self, path, ct):
        """An RTSTRUCT as SlicerRT leaves it: segments with only their ROI numbers, and a point list for each point."""
        from LungDIRLib.io.contours import open_contours  # these need torch and pydicom 3, which some tests go without
        from LungDIRLib.radiotherapy.contours.interpolation import resampled

        scene, header = ct.GetScene(), pydicom.dcmread(path)
        hierarchy, names, uid = (
            scene.GetSubjectHierarchyNode(),
            slicer.vtkMRMLSubjectHierarchyConstants,
            header.SeriesInstanceUID,
        )
        self.series[uid], scan = [str(path)], ImageInfo.of(local_volume(ct))
        contours, top = open_contours(path).on(scan), hierarchy.GetSceneItemID()
        node = segmentation(
            scene, ct, **{each.name: resampled(each, scan.grid).mask_on(scan.grid) for each in contours.structures}
        )
        for each in contours.structures:
            node.GetSegmentation().GetSegment(each.name).SetTag("DicomRtImport.RoiNumber", str(each.label.number))
        item, folder = hierarchy.CreateItem(top, node), hierarchy.CreateFolderItem(top, "points")
        cited = " ".join(contours.image_reference.instances)
        hierarchy.SetItemAttribute(item, names.GetDICOMReferencedInstanceUIDsAttributeName(), cited)
        for each in (item, folder):
            hierarchy.SetItemUID(each, names.GetDICOMUIDName(), uid)
        for marker in (each for each in contours.items if isinstance(each, Marker)):
            (points := fiducials(scene, marker.points)).SetName(scene.GenerateUniqueName(marker.label.name))
            hierarchy.CreateItem(folder, points)
        return node


def _add_acquisition_transform(node, files):
    """Slicer's DICOM module does this if a slice lies over 0.001 mm from its header's place. It loads them upright."""
    node.GetIJKToRASDirections(axes := np.eye(3))
    if abs(along := np.linalg.det(axes)) < 0.9999:
        node.SetKToRASDirection(*np.sign(along) * np.cross(axes[:, 0], axes[:, 1]))
    grid = local_volume(node).grid
    stated = np.array([pydicom.dcmread(file, stop_before_pixels=True).ImagePositionPatient for file in files], float)
    shifts = (stated - grid.to_patient([(0, 0, k) for k in range(len(files))])) * FLIP
    if np.abs(shifts).max() <= 0.001:
        return
    image, field, direction = vtk.vtkImageData(), slicer.vtkOrientedGridTransform(), vtk.vtkMatrix4x4()
    image.SetDimensions(2, 2, len(files))
    image.SetOrigin(node.GetOrigin())
    image.SetSpacing(grid.spacing * (*grid.shape[:2], 1))
    image.AllocateScalars(vtk.VTK_DOUBLE, 3)
    voxels(image)[:] = shifts.T[:, None, None]
    node.GetIJKToRASDirectionMatrix(direction)
    field.SetGridDirectionMatrix(direction)
    field.SetDisplacementGridData(image)
    parent = node.GetScene().AddNewNodeByClass("vtkMRMLGridTransformNode", f"{node.GetName()} acquisition transform")
    parent.SetAndObserveTransformToParent(field)
    put_under(parent, node)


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
