import csv
import json
import random
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from helpers import distances, expansion, voxel_points
from matplotlib.image import imread
from numpy.testing import assert_allclose
from rt import centroid, dice, dicom_errors, sphere

from LungDIRLib import InputError, rebuild_itv, register_4d, ventilation
from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid, ImageInfo, Label, Structure
from LungDIRLib.io.contours import open_contours, write_contours
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.io.results import open_result
from LungDIRLib.radiotherapy.contours.structures import choose_targets, fine_slices

# Lopsided about the reference, so that fields which ran the wrong way would put everything elsewhere.
EXHALED = {"a": 0.0, "b": 0.25, "c": 0.8, "d": 1.0, "e": 0.95}
REFERENCE = "b"


def structures(path, scan):
    return open_contours(path).on(ImageInfo.of(scan)).structures


@pytest.fixture(scope="module")
def truth(phantom):
    """The tumour in each phase, as a mask, its centre and its size."""
    near = phantom.grid.resized(1).cropped(np.s_[70:125, 120:180, 100:165])
    points = voxel_points(near)
    masks = {name: phantom.tumour(voxel_points(phantom.grid), share) for name, share in EXHALED.items()}
    inside = {name: points[phantom.tumour(points, share)] for name, share in EXHALED.items()}
    return (
        masks,
        {name: each.mean(0) for name, each in inside.items()},
        {name: len(each) for name, each in inside.items()},
    )


@pytest.fixture(scope="module")
def breath(phantom, truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("breath")
    for name, share in EXHALED.items():
        write_volume(folder / f"{name}.nii.gz", phantom.phase(share))
    drawn = [
        sphere(phantom.grid, (0, 62, 0), 10, "Cord"),
        Structure.from_mask(Label("GTV"), truth[0][REFERENCE], phantom.grid),
    ]
    write_contours(folder / "drawn.seg.nrrd", drawn, ImageInfo("", phantom.grid))
    files = [str(folder / f"{name}.nii.gz") for name in EXHALED]
    options = ["--contours", str(folder / "drawn.seg.nrrd"), "-o", str(folder / "out")]
    assert main(["4d", *files, *options]) == 2  # nothing says which phase the contours are on
    assert main(["4d", *files, *options, "--reference", files[1]]) == 0
    return folder


def test_the_tumour_is_followed_through_every_phase(breath, truth, scans):
    for name, mask in truth[0].items():
        cord, gtv = structures(breath / "out/phases" / name / "contours.seg.nrrd", scans[0])
        assert dice(gtv.mask_on(scans[0].grid), mask) >= 0.92, name
        assert distances(centroid(cord), (0, 62, 0)) < 0.7
        assert open_result(breath / "out/phases" / name).source.name.endswith("b.nii.gz")


def test_the_trajectory_and_amplitude_are_the_known_motion(breath, truth):
    centres = np.array(list(truth[1].values()))
    rows = list(csv.DictReader((breath / "out/trajectory.csv").open()))
    assert [(row["target"], row["phase"]) for row in rows] == [("GTV", name) for name in EXHALED]
    changes = [100 * (size / truth[2][REFERENCE] - 1) for size in truth[2].values()]
    assert_allclose([float(row["volume_change_percent"]) for row in rows], changes, atol=5)
    assert_allclose(
        [[float(row[f"offset_{axis}_mm"]) for axis in "xyz"] for row in rows], centres - centres.mean(0), atol=0.4
    )
    [amplitude] = json.loads((breath / "out/summary.json").read_text())["amplitudes"]
    assert amplitude["amplitude_mm"] == pytest.approx(distances(centres[0], centres[3]), abs=0.5)
    assert (breath / "out/trajectory.png").read_bytes().startswith(b"\x89PNG")


def test_the_itv_is_the_union_of_the_true_shapes(breath, truth, scans):
    [itv] = structures(breath / "out/itv.seg.nrrd", scans[0])
    union = np.any(list(truth[0].values()), 0)
    assert itv.name == "ITV GTV" and dice(itv.mask_on(scans[0].grid), union) > 0.95
    assert itv.volume_ml == pytest.approx(union.sum() * scans[0].grid.voxel_ml, rel=0.05)


def test_the_composite_images(breath, truth, phantom):
    stack = np.array([read_volume(breath / f"{name}.nii.gz").array for name in EXHALED])
    assert (read_volume(breath / "out/mip.nrrd").array == stack.max(0)).all()
    assert np.abs(read_volume(breath / "out/average.nrrd").array - stack.mean(0)).max() <= 0.5
    image, centre = read_volume(breath / "out/mid-position.nrrd"), np.mean(list(truth[1].values()), 0)
    points = voxel_points(image.grid)
    assert distances(points[(distances(points, centre) < 16) & (image.array > -200)].mean(0), centre) < 0.6
    assert distances(centroid(structures(breath / "out/mid-position-contours.seg.nrrd", image)[1]), centre) < 0.5
    true_image = phantom.phase(np.mean(list(EXHALED.values()))).array
    errors = [np.abs(each - true_image).mean() for each in (image.array, stack.mean(0))]
    assert errors[0] < 0.85 * errors[1]


def test_the_itv_is_rebuilt_from_chosen_and_edited_phases(breath, truth, scans, tmp_path):
    grid, file = scans[0].grid, breath / "out/phases/e/contours.seg.nrrd"
    kept, extra = file.read_bytes(), sphere(grid, (60, 0, 40), 8)
    try:
        write_contours(file, [extra], ImageInfo("", grid))
        assert main(["itv", str(breath / "out"), "--phases", "b", "e", "-o", str(tmp_path / "itv.nrrd")]) == 0
        assert (read_volume(tmp_path / "itv.nrrd").array > 0).tolist() == (truth[0]["b"] | extra.mask_on(grid)).tolist()
        write_contours(file, [replace(extra, label=Label("renamed"))], ImageInfo("", grid))
        with pytest.raises(InputError, match="no structure 'GTV', so the ITV would be too small"):
            rebuild_itv(breath / "out", tmp_path / "itv.nrrd")
    finally:
        file.write_bytes(kept)


def test_nothing_is_made_from_a_failed_phase(breath, phantom, tmp_path):
    write_volume(tmp_path / "stranger.nrrd", replace(phantom, seed=1).exhale())
    phases = [breath / "b.nii.gz", tmp_path / "stranger.nrrd"]
    summary = register_4d(phases, tmp_path / "out", contours=breath / "drawn.seg.nrrd", reference="b")
    assert not summary["passed"] and summary["itvs"] == summary["amplitudes"] == []
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "anatomy.png",
        "average.nrrd",
        "mip.nrrd",
        "phases",
        "summary.json",
    ]
    assert not list((tmp_path / "out/phases/stranger").glob("contours*"))
    with pytest.raises(InputError, match="failed its quality checks: phase stranger"):
        ventilation(tmp_path / "out", tmp_path / "ventilation")


def test_the_picture_has_the_itv_in_its_colour(breath):
    assert (
        np.abs(imread(breath / "out/anatomy.png")[-300:, :900, :3] * 255 - Label("").colour).max(-1) < 25
    ).sum() > 200


def test_ventilation_uses_the_extreme_phases_neither_of_which_is_the_reference(breath, phantom, tmp_path):
    record = ventilation(breath / "out", tmp_path)
    assert (record["exhale_phase"], record["inhale_phase"]) == ("d", "a") and record["from"].endswith("d.nii.gz")
    found = read_volume(tmp_path / "ventilation-jacobian.nrrd")
    lungs = read_volume(tmp_path / "ventilation-mask.nrrd").array > 0
    assert (
        np.median(np.abs(found.array[lungs][::50] - expansion(phantom, voxel_points(found.grid)[lungs][::50]))) < 0.02
    )
    assert (np.ptp(imread(tmp_path / "ventilation.png")[:, :900, :3], axis=2) > 0.2).mean() > 0.1  # the colour wash


def test_targets_are_chosen_by_type_or_name():
    grid = Grid.create((30, 30, 30), spacing=1, origin=-15)
    named = [("Lungs-GTV", ""), ("GTV-1", "ORGAN"), ("PTV", "PTV"), ("iGTV", "GTV"), ("node 4R", "GTV"), ("Heart", "")]
    parts = [sphere(grid, 0, 5, name, kind=kind) for name, kind in named]
    assert (choose_targets(parts), choose_targets(parts, ["heart"]), choose_targets(parts[-1:])) == ([1, 4], [5], [0])


@pytest.mark.slow
def test_a_real_4d_ct_from_one_shuffled_folder_to_dicom(data, tmp_path):
    archive, folder = zipfile.ZipFile(data / "dicom/popi-4dct.zip"), tmp_path / "in"
    names = archive.namelist()
    random.Random(0).shuffle(names)
    folder.mkdir()
    for number, name in enumerate(names):
        (folder / f"IM{number}").write_bytes(archive.read(name))
    reference = read_volume(tmp_path / "in::10.0%")
    true_grid = read_volume(data / "popi/phase10.nii.gz").grid  # the headers round the spacing

    def points(phase):
        return reference.grid.to_patient(true_grid.to_index(read_landmarks(data / f"popi/phase{phase:02}.csv").points))

    target = sphere(fine_slices(reference.grid), points(10)[0], 12, kind="GTV")
    write_contours(tmp_path / "drawn.dcm", [target], ImageInfo.of(reference), "drawn")
    summary = register_4d(folder, tmp_path / "out", contours=tmp_path / "drawn.dcm")
    assert summary["passed"] and summary["reference"] == "10.0%"
    assert [phase["name"] for phase in summary["phases"]] == [f"{phase}.0%" for phase in range(0, 100, 10)]
    errors = []
    for phase in (0, *range(20, 100, 10)):
        spatial = open_result(tmp_path / f"out/phases/{phase}.0%")
        errors.append(distances(spatial.forward.map_points(points(10)), points(phase)).mean())
        opened = open_contours(tmp_path / f"out/phases/{phase}.0%/contours.dcm")
        assert opened.image_reference.refers_to(spatial.destination) and not opened.image_reference.refers_to(
            spatial.source
        )
        assert distances(centroid(opened.on(spatial.destination).structures[0]), points(phase)[0]) < 2.5
    assert np.mean(errors) <= 1.2
    average = read_volume(tmp_path / "out/average")
    assert open_contours(tmp_path / "out/average").image_reference.refers_to(ImageInfo.of(average))
    assert average.dicom["FrameOfReferenceUID"] == reference.dicom["FrameOfReferenceUID"]
    assert pydicom.dcmread(tmp_path / "out/mid-position/CT0001.dcm").KVP == 120
    for name in ("itv.dcm", "mid-position/CT0001.dcm", "mid-position/RTSTRUCT.dcm"):
        assert dicom_errors(tmp_path / "out" / name) == []
