import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import distances, voxel_points
from numpy.testing import assert_allclose
from rt import centroid, dice, dicom_errors, known_result, plastimatch, sphere

import LungDIRLib
from LungDIRLib import InputError, propagate
from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid, ImageInfo, Label, Marker, Overrides, PatientCheck, Structure, Volume, rigid_matrix
from LungDIRLib.core.identity import ImageReference, require_one_patient
from LungDIRLib.io.contours import open_contours, write_contours
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import derived_scan, write_ct
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.io.outputs import Output
from LungDIRLib.io.results import open_result
from LungDIRLib.radiotherapy.contours.interpolation import resampled
from LungDIRLib.radiotherapy.contours.propagation import propagate_structures
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration

GRID = Grid.create((60, 50, 24), spacing=(1.2, 1.2, 2.5), origin=(-36, -30, -30))
SHIFT = np.array([6.0, -3.6, 5.0])
MATRIX = rigid_matrix((0, 0, 0), SHIFT)
SHELL = Structure.from_mask(
    Label("=Lunge ü 肺", 4, (10, 200, 30), "ORGAN", {"RTROIIdentificationCode": "FMA^7309^Right lung"}),
    np.abs(distances(voxel_points(GRID), 0) - 12) < 5,
    GRID,
)
GTV = sphere(GRID, (8, 0, 0), 7, number=9, kind="GTV")
EMPTY = Structure.from_mask(Label("Not drawn", 11), np.zeros(GRID.shape, bool), GRID)


def noise(seed, grid=GRID):
    return Volume(np.random.default_rng(seed).integers(-1000, 500, grid.shape).astype(np.int16), grid, f"scan{seed}")


def as_file(volume, path):
    write_volume(path, volume)
    return read_volume(path)


def as_series(volume, folder, like=None, **attributes):
    scan = derived_scan(volume, ImageInfo.of(like)) if like else identified(ImageInfo.of(volume))
    write_ct(folder, volume, replace(scan, dicom=scan.dicom | attributes), folder.name, scanner={})
    return read_volume(folder)


@pytest.fixture
def files(tmp_path):
    fixed, moving = as_file(noise(1), tmp_path / "fixed.nrrd"), as_file(noise(2), tmp_path / "moving.nii.gz")
    write_contours(tmp_path / "in.seg.nrrd", [SHELL, GTV, EMPTY], ImageInfo.of(fixed))
    return known_result(tmp_path / "result", fixed, moving, MATRIX), fixed, moving


@pytest.fixture
def phases(tmp_path):
    """Three series on one grid and in one frame, as in a 4D CT, with a structure set on each."""
    scans = [as_series(noise(0), tmp_path / "0")]
    scans += [as_series(noise(number), tmp_path / str(number), scans[0]) for number in (1, 2)]
    for number, scan in enumerate(scans):
        write_contours(tmp_path / f"{number}.dcm", [SHELL, GTV, EMPTY], ImageInfo.of(scan), "drawn")
    return known_result(tmp_path / "result", *scans[:2], MATRIX), scans


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.dcm"])
@pytest.mark.parametrize(("side", "sign"), [("fixed", 1), ("moving", -1)])
def test_overlapping_segments_go_both_ways_with_their_labels(files, tmp_path, name, side, sign):
    result, fixed, _ = files
    record = propagate(result, tmp_path / "in.seg.nrrd", tmp_path / name, side=side)
    structures = open_contours(tmp_path / name).on(ImageInfo.of(fixed)).structures
    for old, new in zip([SHELL, GTV], structures, strict=False):
        assert (new.name, new.label.colour, new.label.kind) == (old.name, old.label.colour, old.label.kind)
        assert old.label.tags.items() <= new.label.tags.items()
        assert_allclose(centroid(new), centroid(old) + sign * SHIFT, atol=0.05)
        assert new.volume_ml == pytest.approx(old.volume_ml, rel=0.02)
    assert (structures[2].name, structures[2].volume_ml) == ("Not drawn", 0)
    rows = list(csv.DictReader((tmp_path / f"{name}.csv").open(encoding="utf-8-sig")))
    assert [row["name"] for row in rows] == ["'" + SHELL.name, "GTV", "Not drawn"]
    assert float(rows[1]["shift_z_mm"]) == pytest.approx(sign * 5) and rows[2]["flags"] == "empty"
    assert record["to"].endswith("moving.nii.gz" if side == "fixed" else "fixed.nrrd")


@pytest.mark.parametrize("turn", [(0, 0, 0), (0, 0, np.pi), (np.pi / 2, 0, 0), (0.1, 0.1, 0.2)])
def test_without_source_dicom_the_ct_is_exported_too(tmp_path, turn):
    moving = as_file(noise(2, GRID.moved(rigid_matrix(turn)).cropped(np.s_[:, :, ::-1])), tmp_path / "moving.nrrd")
    result = known_result(tmp_path / "result", noise(1), moving)
    write_contours(tmp_path / "in.seg.nrrd", [replace(SHELL, label=Label("shell"))], ImageInfo.of(noise(1)))
    propagate(result, tmp_path / "in.seg.nrrd", tmp_path / "dicom", side="fixed")
    ct, opened = read_volume(tmp_path / "dicom"), open_contours(tmp_path / "dicom")
    assert ct.grid.same_as(moving.grid.reoriented()) and (ct.array == moving.reoriented().array).all()
    assert opened.image_reference.refers_to(ImageInfo.of(ct))
    mask = resampled(opened.on(ImageInfo.of(ct)).structures[0], ct.grid.slicewise()).mask_on(ct.grid)
    assert dice(mask, np.abs(distances(voxel_points(ct.grid), 0) - 12) < 5) > 0.95
    assert (
        dicom_errors(tmp_path / "dicom/RTSTRUCT.dcm") == dicom_errors(tmp_path / "dicom/RTSTRUCT-CT/CT0003.dcm") == []
    )
    if not any(turn):  # with its hole
        plastimatch(
            "convert",
            "--input",
            tmp_path / "dicom/RTSTRUCT.dcm",
            "--referenced-ct",
            tmp_path / "dicom/RTSTRUCT-CT",
            "--output-prefix",
            tmp_path / "m",
        )
        assert (mask == sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "m/shell.mha")).T).all()


def test_a_scan_that_moved_or_changed_is_not_exported_in_its_place(files, tmp_path):
    arguments = files[0], tmp_path / "in.seg.nrrd", tmp_path / "out.dcm"
    (tmp_path / "moving.nii.gz").rename(tmp_path / "elsewhere.nii.gz")
    with pytest.raises(InputError, match="moving_image="):
        propagate(*arguments, side="fixed")
    with pytest.raises(InputError, match="not the scan that was registered"):
        propagate(*arguments, side="fixed", moving_image=tmp_path / "fixed.nrrd")
    assert not list(tmp_path.glob("out*"))
    propagate(*arguments, side="fixed", moving_image=tmp_path / "elsewhere.nii.gz")


def test_label_maps_keep_their_values_and_images_are_interpolated(files, tmp_path):
    labels = 300 * GTV.mask_on(GRID) + 2 * sphere(GRID, (-15, 0, 0), 6).mask_on(GRID)
    write_volume(tmp_path / "labels.nii.gz", Volume(labels.astype(np.float32), GRID))
    write_volume(tmp_path / "ramp.mha", Volume(voxel_points(GRID)[..., 0] + 100, GRID))
    for name, kind in (("labels.nii.gz", "contours"), ("ramp.mha", "image")):
        assert propagate(files[0], tmp_path / name, tmp_path / f"out-{name}", side="fixed")["kind"] == kind
    assert (read_volume(tmp_path / "out-labels.nii.gz").array == np.roll(labels, (5, -3, 2), (0, 1, 2))).all()
    assert_allclose(
        read_volume(tmp_path / "out-ramp.mha").array[9:, 9, 9], voxel_points(GRID)[9:, 9, 9, 0] + 94, atol=1e-3
    )
    with pytest.raises(InputError, match="overlap, which a label map cannot hold"):
        propagate(files[0], tmp_path / "in.seg.nrrd", tmp_path / "flat.nrrd", side="fixed")


@pytest.mark.parametrize("name", ["out.csv", "out.mrk.json", "out.fcsv"])
def test_points_are_moved(files, tmp_path, name):
    (tmp_path / "in.csv").write_text('label,r,a,s\n"a,1",1,2,3\n')
    propagate(files[0], tmp_path / "in.csv", tmp_path / name, side="moving")
    landmarks = read_landmarks(tmp_path / name)
    assert landmarks.labels == ("a,1",) and distances(landmarks.points[0], [-1, -2, 3] - SHIFT) < 1e-3


def test_the_direction_comes_from_the_references_or_the_user(phases):
    result, scans = phases
    folder = result.parent
    for number, sign in ((0, 1), (1, -1)):
        record = propagate(result, folder / f"{number}.dcm", folder / "out.dcm")
        assert record["table"][1]["shift_x_mm"] == pytest.approx(sign * 6)
        assert open_contours(folder / "out.dcm").image_reference.refers_to(ImageInfo.of(scans[1 - number]))
    with pytest.raises(InputError, match=r"refers to none of the images.*side='fixed'"):
        propagate(result, folder / "2.dcm", folder / "out.dcm")
    with pytest.raises(InputError, match=r"refers to .*1, and not to .*0"):
        propagate(result, folder / "1.dcm", folder / "out.dcm", side="fixed")
    assert propagate(result, folder / "2.dcm", folder / "out.dcm", side="moving")["from"] == scans[1].name


def test_a_result_whose_transforms_do_not_match_is_refused(files, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), str(files[0] / "transform.h5"))
    with pytest.raises(InputError, match="does not undo"):
        propagate(files[0], tmp_path / "in.seg.nrrd", tmp_path / "out.dcm", side="fixed")


def test_text_is_latin_1_where_that_holds_it(phases, tmp_path):
    for name, charset in (("Rücken  mark", "ISO_IR 100"), ("脊髄", "ISO_IR 192")):
        write_contours(tmp_path / "out.dcm", [replace(GTV, label=Label(name))], ImageInfo.of(phases[1][0]))
        written = pydicom.dcmread(tmp_path / "out.dcm")
        assert (written.StructureSetROISequence[0].ROIName, written.SpecificCharacterSet) == (name, charset)


def test_a_scan_with_an_offset_is_exported_in_hounsfield_units(scans, tmp_path):
    for scan in scans:
        write_volume(tmp_path / f"{scan.name}.nrrd", replace(scan, array=scan.array + 1024))
    files = [tmp_path / f"{scan.name}.nrrd" for scan in scans]
    LungDIRLib.register(*files, hu_offset=1024, method="rigid").save(tmp_path / "result")
    assert main(["export", str(tmp_path / "result"), "-o", str(tmp_path / "dicom")]) == 0
    assert (read_volume(tmp_path / "dicom/moving").array == scans[1].array).all()


@pytest.mark.parametrize(("side", "expected"), [("fixed", 108), ("moving", 102)])
def test_the_expected_error_is_read_where_a_structure_lies_on_the_fixed_image(files, side, expected):
    error, spatial = Volume(voxel_points(GRID)[..., 0] + 100, GRID), open_result(files[0]).starting_at(side)
    gtv, empty = propagate_structures([GTV, EMPTY], spatial, GRID, error=error)
    assert gtv.row()["expected_error_mean_mm"] == pytest.approx(expected, abs=0.1)
    assert empty.row()["expected_error_max_mm"] is None
    write_volume(files[0] / "error.nrrd", error)
    record = propagate(files[0], files[0].parent / "in.seg.nrrd", files[0].parent / "out.seg.nrrd", side=side)
    assert record["table"][1]["expected_error_mean_mm"] == pytest.approx(expected, abs=0.1)


def test_any_edit_changes_the_uids_that_a_scan_is_exported_under():
    edited = noise(1)
    edited.array[1, 2, 3] += 1
    uids = [identified(ImageInfo.of(scan)).dicom["SeriesInstanceUID"] for scan in (noise(1), noise(1), edited)]
    assert uids[0] == uids[1] != uids[2]


def test_a_result_of_the_first_release_still_opens(phases, tmp_path):
    """It has no path, digest, patient or regions, and its scans' UIDs only."""
    file = phases[0] / "summary.json"
    summary = json.loads(file.read_text())
    for side in ("fixed", "moving"):
        uids = {key: value for key, value in summary[side]["dicom"].items() if "UID" in key and "Class" not in key}
        summary[side] = {"name": summary[side]["name"], "grid": summary[side]["grid"], "dicom": uids}
    file.write_text(json.dumps(summary))
    propagate(phases[0], tmp_path / "0.dcm", tmp_path / "out.dcm")
    assert pydicom.dcmread(tmp_path / "out.dcm").PatientID == phases[1][1].dicom["PatientID"]
    (tmp_path / "1").rename(tmp_path / "elsewhere")
    assert propagate(phases[0], tmp_path / "0.dcm", tmp_path / "out.seg.nrrd")["table"][1][
        "shift_x_mm"
    ] == pytest.approx(6)
    with pytest.raises(InputError, match="moving_image="):
        propagate(phases[0], tmp_path / "0.dcm", tmp_path / "out.dcm")


def test_files_without_references_need_a_side(files, tmp_path, capsys):
    assert main(["propagate", str(files[0]), str(tmp_path / "in.seg.nrrd"), "-o", str(tmp_path / "o.seg.nrrd")]) == 2
    assert "--from fixed" in capsys.readouterr().err and not list(tmp_path.glob("o.*"))


def test_another_frame_is_refused_and_another_patient_confirmed(phases, tmp_path):
    result, scans = phases
    for name, change in (("frame", {"FrameOfReferenceUID": "1.2.3"}), ("patient", {"PatientID": "other"})):
        scan = ImageInfo.of(scans[2 if name == "frame" else 0])
        write_contours(tmp_path / f"{name}.dcm", [GTV], replace(scan, dicom=scan.dicom | change))
    with pytest.raises(InputError, match="another frame of reference"):
        propagate(result, tmp_path / "frame.dcm", tmp_path / "out.dcm", side="fixed")
    with pytest.raises(InputError, match=r"'other'.*same_patient=True"):
        propagate(result, tmp_path / "patient.dcm", tmp_path / "out.dcm")
    propagate(result, tmp_path / "patient.dcm", tmp_path / "out.dcm", same_patient=True)
    assert "user confirmed" in json.loads((tmp_path / "out.dcm.json").read_text())["patient"]
    assert "user confirmed" in pydicom.dcmread(tmp_path / "out.dcm").StructureSetDescription
    assert require_one_patient([ImageReference("a"), ImageReference("b")], Overrides()) is PatientCheck.MISSING


def test_a_failed_result_needs_an_override_which_is_recorded(phases, tmp_path):
    result = known_result(tmp_path / "failed", *phases[1][:2], failures=["The lungs do not overlap well"])
    with pytest.raises(InputError, match=r"do not overlap well.*allow_failed=True"):
        propagate(result, tmp_path / "0.dcm", tmp_path / "out.dcm")
    record = propagate(result, tmp_path / "0.dcm", tmp_path / "out.dcm", allow_failed=True)
    written = pydicom.dcmread(tmp_path / "out.dcm")
    assert "FAILED" in record["table"][0]["flags"] and "FAILED" in written.StructureSetLabel
    assert "override: The lungs do not overlap" in written.StructureSetDescription


def test_reference_contours_are_compared_by_name(phases, tmp_path):
    result, scans = phases
    write_contours(tmp_path / "truth.dcm", [sphere(GRID, np.add([8, 0, 0], SHIFT), 7, "gtv")], ImageInfo.of(scans[1]))
    shell, gtv, _ = propagate(result, tmp_path / "0.dcm", tmp_path / "out.dcm", reference=tmp_path / "truth.dcm")[
        "table"
    ]
    assert shell["dice"] is None and gtv["dice"] > 0.99 and gtv["mean_distance_mm"] < 0.1
    with pytest.raises(InputError, match="refers to"):
        propagate(result, tmp_path / "0.dcm", tmp_path / "out.dcm", reference=tmp_path / "0.dcm")


def test_contours_stay_on_the_slices_of_an_uneven_series(phases, tmp_path):
    (tmp_path / "1" / "CT0013.dcm").unlink()
    uneven = read_volume(tmp_path / "1")
    propagate(known_result(tmp_path / "uneven", phases[1][0], uneven), tmp_path / "0.dcm", tmp_path / "out.dcm")
    heights = {
        float(each.ContourData[2])
        for each in pydicom.dcmread(tmp_path / "out.dcm").ROIContourSequence[1].ContourSequence
    }
    assert heights == {-5, -2.5, 2.5, 5}
    read = open_contours(tmp_path / "out.dcm").on(ImageInfo.of(uneven)).structures[1]
    assert dice(resampled(read, GRID).mask_on(GRID), GTV.mask_on(GRID)) > 0.97


@pytest.mark.parametrize("spacing", [(2, 2, 2), (1.2, 1.2, 2.5 / 3), (4, 4, 5)])
def test_contours_keep_their_volume_on_a_scan_that_was_resampled(phases, tmp_path, spacing):
    structure = open_contours(tmp_path / "0.dcm").on(ImageInfo("resampled", GRID.resized(spacing))).structures[1]
    assert structure.volume_ml == pytest.approx(GTV.volume_ml, rel=0.03)
    assert distances(centroid(structure), centroid(GTV)) < 0.1


def test_only_our_own_files_are_ever_replaced(files, tmp_path):
    source = tmp_path / "in.seg.nrrd"
    shutil.copy(source, tmp_path / "theirs.seg.nrrd")
    for target, message in (
        (source, "input would be overwritten"),
        (tmp_path / "theirs.seg.nrrd", "would be overwritten"),
    ):
        with pytest.raises(InputError, match=message):
            propagate(files[0], source, target, side="fixed")
    output = Output(tmp_path / "out/summary.json", "test")
    for names in (["a/b/1", "a/2"], ["3"]):
        with output.writing({}) as unfinished:
            for name in names:
                (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
                (unfinished / name).write_text(name)
        (tmp_path / "out" / "notes").write_text("kept")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["3", "notes", "summary.json"]


def test_a_network_alone_flags_what_is_outside_the_lung(registration, phantom):
    grid = registration.fixed.grid
    parts = [
        sphere(grid, (-70, 20, 20), 12, "Part of a lung"),
        sphere(grid, (0, 62, 0), 12),
        Marker(Label("rib"), np.array([[131.0, 0, 0]])),
    ]
    flags = {
        method: [
            each.flags
            for each in propagate_structures(parts, replace(SpatialRegistration.of(registration), method=method), grid)
        ]
        for method in ("auto", "mjcnn")
    }
    assert flags["auto"] == [(), (), ()]
    assert flags["mjcnn"] == [(), *[("100 % lies outside the lung, which alone mjcnn follows",)] * 2]
