"""Structure sets as planning systems write them, with volumes that follow from the geometry."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from rt import centroid, dicom_errors
from scanners import new_file, write_slices

import LungDIRLib
from LungDIRLib import InputError
from LungDIRLib.core import Grid, ImageInfo, Volume, resolve_image
from LungDIRLib.io.contours import open_contours, write_contours
from LungDIRLib.io.dicom.derived import item
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy import Dose

EVEN, UNEVEN = np.arange(-30, 31, 3), np.r_[-30:0:3, 0:31:5]


def square(z, side=20, x=0):
    return np.array([(x + a * side / 2, b * side / 2, z) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))])


def column(heights, side=20, x=0):
    return [square(z, side, x) for z in heights]


def write_ct(folder, heights=EVEN, **attributes):
    grid = Grid.create((40, 40, 61), spacing=(2, 2, 1), origin=(-39, -39, -30))
    write_slices(folder, Volume(np.zeros(grid.shape, np.int16), grid), **attributes)
    for path in folder.iterdir():
        if pydicom.dcmread(path).ImagePositionPatient[2] not in heights:
            path.unlink()
    return ImageInfo.of(read_volume(folder))


def images(uids):
    return [item(ReferencedSOPClassUID=pydicom.uid.CTImageStorage, ReferencedSOPInstanceUID=uid) for uid in uids]


def write_set(path, rois, kind="CLOSED_PLANAR", lists=None, cites=None, edit=None):
    """`lists` gives the slices of each series, and `cites` the slice that an ROI's contours cite."""
    made = new_file(pydicom.uid.RTStructureSetStorage, Modality="RTSTRUCT")
    series = [item(SeriesInstanceUID=uid, ContourImageSequence=images(own)) for uid, own in (lists or {}).items()]
    studies = [item(RTReferencedSeriesSequence=series)]
    made.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID="1.2.4", RTReferencedStudySequence=studies)]
    made.StructureSetROISequence, made.ROIContourSequence = [], []
    for number, (name, rings) in enumerate(rois.items(), 1):
        made.StructureSetROISequence.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID="1.2.4"))
        cited = {"ContourImageSequence": images([cites[name]])} if cites else {}
        contours = [item(ContourGeometricType=kind, ContourData=r.round(4).ravel().tolist(), **cited) for r in rings]
        made.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
    if edit:
        edit(made)
    made.save_as(path, enforce_file_format=True)
    return open_contours(path)


def listing(*scans):
    return {scan.dicom["SeriesInstanceUID"]: scan.dicom["SOPInstanceUIDs"] for scan in scans}


@pytest.mark.parametrize(
    ("squares", "kind", "area"),
    [
        ([(20, 0), (20, 0.01)], "CLOSED_PLANAR", 400),
        ([(20, 0), (19.96, 0), (20, 0)], "CLOSED_PLANAR", 400),
        ([(20, 0), (20, 0.3)], "CLOSED_PLANAR", 406),
        ([(20, 0), (20, 10)], "CLOSED_PLANAR", 600),
        ([(20, 0), (20, 10)], "CLOSEDPLANAR_XOR", 400),
        ([(20, 0), (10, 0)], "INTERPOLATED_PLANAR", 300),
        ([(20, 0), (10, 5)], "CLOSED_PLANAR", 300),
        ([(10, 0), (20, 0), (10, 0.01), (20, 0.01), (4, 0)], "CLOSED_PLANAR", 316),
        ([(20, 0), (20, 4), (6, 2)], "CLOSED_PLANAR", 444),
        ([(30, 0), (10, -3), (10, 3)], "CLOSED_PLANAR", 740),
    ],
)
@pytest.mark.filterwarnings("ignore:The value length")
def test_copies_merge_crossing_outlines_unite_and_nested_ones_are_holes(tmp_path, squares, kind, area):
    rings = [square(z, *each) for each in squares for z in (0, 2, 4)]
    structure = write_set(tmp_path / "rs", {"A": rings}, kind).on(None)["A"]
    assert structure.volume_ml == pytest.approx(area * 6 / 1000, rel=0.01)


@pytest.mark.parametrize("ct", ["given", "beside", "absent"])
def test_each_roi_has_the_thickness_of_its_own_planes(tmp_path, ct):
    scan = write_ct(tmp_path / "ct")
    (folder := tmp_path / "elsewhere" if ct != "beside" else tmp_path).mkdir(exist_ok=True)
    lengths = {
        "body": (EVEN, 63),
        "fine": ((np.arange(16) * 0.625).round(2), 10),
        "nearly on the slices": ([-2.5, 0, 2.5], 7.5),
        "every second": ([0, 6, 12, 18], 24),
        "two parts": ([-12, -9, -6, 0, 3], 15),
        "clip": ([9], 3),
        "clip between slices": ([10.4], 3),
        "clips": ([-30, 0, 21], 9),
    }
    rois = {name: column(heights) for name, (heights, _) in lengths.items()}
    rois["coronal"] = [ring[:, [0, 2, 1]] for ring in column([0, 4, 8])]
    drawn = write_set(folder / "rs", rois, lists=listing(scan)).on(scan if ct == "given" else None)
    for name, (heights, length) in (lengths | {"coronal": ([0], 12)}).items():
        assert drawn[name].volume_ml == pytest.approx(0.4 * length, rel=0.01), name
        assert centroid(drawn[name])[2] == pytest.approx(np.mean(heights), abs=0.15), name
    assert [each.name for each in drawn.structures if each.flags] == ["every second"] * (ct != "absent")


@pytest.mark.parametrize("with_ct", [True, False])
def test_uneven_slices_reach_half_way_to_their_neighbours(tmp_path, with_ct):
    lists = listing(write_ct(tmp_path / "ct", UNEVEN)) if with_ct else None
    rois = {"body": column(UNEVEN), "thick": column([10, 15]), "across": column([-3, 0, 5]), "clip": column([20])}
    drawn = write_set(tmp_path / "rs", rois, lists=lists).on(None)
    assert [each.volume_ml / 0.4 for each in drawn.structures] == pytest.approx([64, 10, 12, 5], rel=0.01)
    assert [centroid(each)[2] for each in drawn.structures] == pytest.approx([0.5, 12.5, 1.5, 20], abs=0.05)
    assert bool(drawn["across"].flags) != with_ct


def test_a_dose_never_gives_contours_their_thickness(tmp_path):
    grid = Grid.create((30, 30, 21), spacing=3, origin=(-45, -45, -30))
    dose = Dose.of(Volume(np.ones(grid.shape), grid))
    pair = write_set(tmp_path / "rs", {"GTV": column([0, 2.5])})
    assert LungDIRLib.dose_volume_histograms(dose, pair).table[0]["volume_ml"] == pytest.approx(2, rel=0.01)
    with pytest.raises(InputError, match=r"Clip is contoured on single slices.*scan="):
        LungDIRLib.dose_volume_histograms(dose, write_set(tmp_path / "rs", {"Clip": column([0, 30])}))


def test_a_doubt_about_thickness_reaches_the_rows_that_rest_on_it(tmp_path):
    grid = Grid.create((30, 30, 25), spacing=3, origin=(-45, -45, -36))
    drawn = write_set(tmp_path / "rs", {"Lung": column(UNEVEN), "GTV": column([0, 5], 6)})
    rows = LungDIRLib.dose_volume_histograms(
        Dose.of(Volume(np.ones(grid.shape), grid)), drawn, structures=["Lung - GTV"]
    )
    assert ["unevenly spaced" in row["flags"] for row in rows.table] == [True] * 3
    assert rows.table[2]["volume_ml"] == pytest.approx(25.6 - 0.036 * 9, rel=0.005)


def test_ambiguous_sets_are_refused(tmp_path):
    rois = {"A": column([0, 3]), "B": column([0, 3], 30)}
    with pytest.raises(InputError, match=r"2 ROIs have the ROI number 1 \(A, B\)"):
        write_set(tmp_path / "rs", rois, edit=lambda made: made.StructureSetROISequence[1].update({"ROINumber": 1}))
    with pytest.raises(InputError, match="2 lists of contours have the ROI number 1"):
        write_set(tmp_path / "rs", rois, edit=lambda m: m.ROIContourSequence[1].update({"ReferencedROINumber": 1}))
    with pytest.raises(InputError, match="A has contours of the unknown type 'SPLINE'"):
        write_set(tmp_path / "rs", rois, "SPLINE")


def test_assigned_densities_are_kept_through_a_segmentation(tmp_path):
    element = item(ROIElementalCompositionAtomicNumber=8, ROIElementalCompositionAtomicMassFraction=1.0)
    properties = [
        item(ROIPhysicalProperty="REL_MASS_DENSITY", ROIPhysicalPropertyValue=0.26),
        item(
            ROIPhysicalProperty="ELEM_FRACTION", ROIPhysicalPropertyValue=1, ROIElementalCompositionSequence=[element]
        ),
    ]
    notes = [
        item(ReferencedROINumber=1, ROIPhysicalPropertiesSequence=properties, MaterialID="Lung"),
        item(ReferencedROINumber=1, RTROIInterpretedType="ORGAN"),
    ]
    scan = write_ct(tmp_path / "ct")
    scan = replace(scan, grid=Grid.create(scan.grid.shape, spacing=(1, 1, 3), origin=scan.grid.origin / [2, 2, 1]))
    lists, edit = listing(scan), lambda made: made.update({"RTROIObservationsSequence": notes})
    drawn = write_set(tmp_path / "rs", {"A": column([0, 3])}, lists=lists, edit=edit)
    for name in ("a.seg.nrrd", "a.dcm"):
        write_contours(tmp_path / name, drawn.on(scan).items, scan, "copy")
        drawn = open_contours(tmp_path / name)
    note = pydicom.dcmread(tmp_path / "a.dcm").RTROIObservationsSequence[0]
    assert list(note.ROIPhysicalPropertiesSequence) == properties
    assert (note.MaterialID, note.RTROIInterpretedType) == ("Lung", "ORGAN")
    assert not [error for error in dicom_errors(tmp_path / "a.dcm") if "ROI" in error]


def test_references_are_followed_for_the_set_and_for_each_roi(tmp_path):
    scans = a, b = write_ct(tmp_path / "a"), write_ct(tmp_path / "b")
    (series, on_a), (_, on_b) = listing(a, b).items()

    def cited(lists, **cites):
        return write_set(tmp_path / "rs", dict.fromkeys(cites, column([0])), lists=lists, cites=cites).image_reference

    for stale in (cited(listing(a), A="9.1"), cited({series: ["9.1"]}, A="9.1"), cited(listing(a, b), A=on_a[0])):
        assert resolve_image(stale, scans, None) == 0
        with pytest.raises(InputError, match="refers to"):
            resolve_image(stale, scans, 1)
    for lists, known in ((listing(a, b), scans), (listing(a), scans), (listing(a, b), [a])):
        with pytest.raises(InputError, match=r"not on .*a: B\. "):
            resolve_image(cited(lists, A=on_a[0], B=on_b[0]), known, 0)
    assert not cited(listing(a), A=on_a[0]).conflicts_with(cited(listing(a), A=on_a[9]))
    assert not cited(listing(a), A="9.1").conflicts_with(cited(listing(a), A=on_a[9]))
    assert cited(listing(a, b), A=on_a[0]).conflicts_with(cited(listing(a, b), A=on_b[0]))
    phase = replace(b, dicom=b.dicom | {"SeriesInstanceUID": series, "SharesSeries": True})
    assert not cited({series: on_a + on_b}, A=on_a[0]).refers_to(phase)
