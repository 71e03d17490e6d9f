"""What Slicer's DICOM module and SlicerRT make of a series and of a structure set."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from helpers import distances, voxel_points
from numpy.testing import assert_allclose, assert_array_equal
from rt import centroid, sphere
from standins.fixtures import SHIFT
from standins.nodes import add, centre_of, save_and_reopen, segmentation

from LungDIRLib.core import Grid, ImageInfo, Label, Marker, Provenance, Volume
from LungDIRLib.core.structure import PROPERTIES_TAG
from LungDIRLib.core.volume import ID_HASH
from LungDIRLib.io.contours import contour_grid, open_contours, write_contours
from LungDIRLib.io.dicom.series import choose_series
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.scans import read_scan, with_patient
from LungDIRLib.radiotherapy.contours.structures import choose_targets
from LungDIRLib.slicer.mrml.contours import read_contours
from LungDIRLib.slicer.mrml.convert import placed_scan
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.steps import finish

CENTRE = np.array([-70.0, 20, 30])


def rewritten(source, folder, how):
    shutil.copytree(source, folder)
    for file in folder.iterdir():
        header = pydicom.dcmread(file)
        x, y, z = map(float, header.ImagePositionPatient)
        number = int(header.InstanceNumber)
        z += 1.4 * max(0, 20 - number) * ("uneven" in how)  # gaps of 3.6 and then 5 mm
        y += 0.2 * z * ("tilted" in how)
        z = round(z * 0.99, 1) if how == "rounded" else z  # gaps of 4.9 and 5 mm
        header.ImagePositionPatient = [f"{mm:.3f}" for mm in (x, y, z)]
        header.save_as(file)
    return folder


@pytest.mark.parametrize("how", ["rounded", "tilted", "uneven and tilted"])
def test_a_ct_under_its_acquisition_transform_is_still_its_series(
    how, logic, scene, known, series, shifted_scans, database, tmp_path
):
    folder = rewritten(series[0][0], tmp_path / "planning", how)
    ct, filed = database.load(scene, folder), read_volume(folder)
    assert "acquisition transform" in ct.GetParentTransformNode().GetName()
    read, scan = finish(placed_scan(ct)), ImageInfo.of(filed)
    assert_allclose(read.array, filed.array, atol=1)
    assert "uneven" in how or np.shares_memory(read.array, slicer.util.arrayFromVolume(ct))
    assert_allclose(read.grid.corners, filed.grid.corners, atol=0.1)

    write_contours(rs := tmp_path / "RS.dcm", [sphere(contour_grid(".dcm", scan), CENTRE, 14)], scan, "RS")
    result = known(add(scene, shifted_scans[1]), ct, np.negative(SHIFT))
    logic.applyTransform(result, allowFailed=True)
    save_and_reopen(scene, tmp_path)
    (result,) = ResultNodes.all_in(scene)
    there = logic.propagate(result, rs, allowFailed=True).contours  # the file's places are not shifted again
    assert distances(centre_of(there, "GTV"), CENTRE + SHIFT) < 2.5  # half a slice
    logic.takeTransformOff(result)
    fine = Grid.filling(CENTRE - 20, CENTRE + 20, 1)
    box = add(scene, Volume(np.zeros(fine.shape, np.int16), fine))
    drawn = segmentation(scene, box, GTV=distances(voxel_points(fine), CENTRE) < 14)
    exported = logic.exportDicom(result.settings.moving, tmp_path, contours=drawn)
    assert not exported.notes and not (exported.folder / "CT").exists()
    header, opened = pydicom.dcmread(exported.folder / "RTSTRUCT.dcm"), open_contours(exported.folder / "RTSTRUCT.dcm")
    assert header.StudyInstanceUID == scan.dicom["StudyInstanceUID"] and opened.image_reference.fits_frame_of(scan)
    slices = {each.SOPInstanceUID: each.ImagePositionPatient[2] for each in map(pydicom.dcmread, folder.iterdir())}
    for contour in header.ROIContourSequence[0].ContourSequence:
        assert_allclose(
            contour.ContourData[2::3], slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID], atol=0.002
        )
    assert distances(centroid(opened.on(scan).structures[0]), CENTRE) < 0.6


def test_a_rounded_series_that_an_earlier_release_interpolated_is_known_again(series, tmp_path):
    folder = rewritten(series[0][0], tmp_path / "planning", "rounded")
    earlier, now = choose_series(folder).read(keep_rounded=False), read_volume(folder)
    assert earlier.grid.shape[2] > now.grid.shape[2] == len(list(folder.iterdir()))
    assert_array_equal(read_scan(recorded := ImageInfo.of(earlier)).array, earlier.array)
    named = with_patient(replace(recorded, dicom={**recorded.dicom, ID_HASH: ""}))
    assert_allclose(named.dicom["SliceIndices"], earlier.dicom["SliceIndices"], atol=1e-4)


def test_contours_from_slicerrt_keep_their_types_and_their_isocentre(logic, scene, series, database, tmp_path):
    (folder, scan), rs = series[0], tmp_path / "RS.dcm"
    ct, grid = database.load(scene, folder), contour_grid(".dcm", scan)
    items = [
        sphere(grid, CENTRE, 14, "Boost", number=7, kind="GTV"),
        sphere(grid, (0, 60, 0), 12, "Myelon", number=3, kind="ORGAN"),
    ]
    items[1] = replace(items[1], label=replace(items[1].label, tags={PROPERTIES_TAG: "REL_ELEC_DENSITY=1.1"}))
    items.append(Marker(Label("Iso", 9, kind="ISOCENTER"), CENTRE[None]))
    write_contours(rs, items, scan, "RS", Provenance("FAILED registration, used by override: it folds"))
    node = database.import_structure_set(rs, ct)
    node.GetSegmentation().GetSegment("Boost").SetName("Boost 2")
    slicer.util.getNode("Iso").SetNthControlPointPosition(0, 71, -20, 30)

    read = finish(read_contours(node, ct))
    assert choose_targets(read.structures) == [0] and read.provenance.failed
    written = open_contours(logic.exportDicom(ct, tmp_path, contours=node).folder / "RTSTRUCT.dcm").on(scan)
    labels = [(each.label.name, each.label.number, each.label.kind) for each in written.items]
    assert labels == [("Boost 2", 7, "GTV"), ("Myelon", 3, "ORGAN"), ("Iso", 9, "ISOCENTER")]
    assert written["Myelon"].label.tags[PROPERTIES_TAG] == "REL_ELEC_DENSITY=1.1"
    assert_array_equal(written["Iso"].points, [(-71, 20, 30)])

    rs.unlink()
    read = finish(read_contours(node, ct))
    assert "RTSTRUCT was not found" in read["Myelon"].flags[0] and len(read["Iso"].points) == 1
