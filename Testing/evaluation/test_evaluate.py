import csv
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import ball, distances, painted
from numpy.testing import assert_allclose

from LungDIRLib import InputError
from LungDIRLib.cli.main import main
from LungDIRLib.core import Transform, rigid_matrix
from LungDIRLib.fields.sampling import warp
from LungDIRLib.io.datasets import DIRLAB_GRIDS, find_cases
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.quality.similarity import harris_corners, similarity


def evaluate(folder, *arguments):
    assert main(["evaluate", *map(str, arguments), "-o", str(folder / "table.csv")]) == 0
    return list(csv.DictReader((folder / "table.csv").read_text().splitlines()))


def mean(cell):
    return float(cell.split()[0])


def put(path, write):
    path.parent.mkdir(parents=True, exist_ok=True)
    write(str(path))


@pytest.mark.parametrize(
    ("name", "size", "pixel", "image", "points", "phases"),
    [
        (
            "case2",
            (256, 256, 112),
            1.16,
            "Case2Pack/Images/case2_{}-ssm.img",
            "Case2Pack/ExtremePhases/Case2_300_{}_xyz.txt",
            ("T00", "T50"),
        ),
        (
            "case10",
            (512, 512, 120),
            0.97,
            "Case10Pack/Images/case10_{}.img",
            "Case10Pack/extremePhases/case10_dirLab300_{}_xyz.txt",
            ("T00", "T50"),
        ),
        ("copd1", (512, 512, 121), 0.625, "copd1/copd1_{}CT.img", "copd1/copd1_300_{}_xyz_r1.txt", ("iBH", "eBH")),
    ],
)
def test_dirlab_is_raw_head_first_and_counts_from_one(name, size, pixel, image, points, phases, tmp_path):
    for phase, (x, y, z) in zip(phases, ((10, 20, 30), (13, 20, 34)), strict=True):
        raw = np.zeros(size[::-1], "<i2")
        raw[z - 1, y - 1, x - 1] = 1500
        put(tmp_path / image.format(phase), raw.tofile)
        put(tmp_path / points.format(phase), lambda path, row=(x, y, z): np.savetxt(path, [row], "%d\t%d\t%d\t"))
    [case] = find_cases("dirlab", tmp_path)
    sides = case.fixed(), case.moving()
    assert case.name == name
    assert_allclose(sides[1][1].points - sides[0][1].points, [[3 * pixel, 0, -10]])
    for scan, marks in sides:
        assert scan.array[tuple(scan.grid.to_index(marks.points[0]).round().astype(int))] == 500
    (tmp_path / image.format(phases[0])).write_bytes(b"short")
    with pytest.raises(InputError, match="it has 5 bytes"):
        case.fixed()
    (tmp_path / points.format(phases[1])).unlink()
    with pytest.raises(InputError, match=f"{name} is incomplete"):
        find_cases("dirlab", tmp_path)


def test_the_dirlab_table_sets_published_figures_beside_ours(phantom, scans, tmp_path, cpu):
    grid, place = DIRLAB_GRIDS["case2"], rigid_matrix((0, 0, 0), (-148, -148, 135))
    exhaled = phantom.landmarks()["vessel"]
    indices = [
        grid.moved(place).to_index(points).round() + 1 for points in (phantom.exhale_to_inhale(exhaled), exhaled)
    ]
    for phase, scan, rows in zip(("T00", "T50"), scans[::-1], indices, strict=True):
        (warp(scan, Transform.from_matrix(place), grid, cpu, fill=-1000).array.T + 1000).tofile(
            tmp_path / f"case2_{phase}-ssm.img"
        )
        np.savetxt(tmp_path / f"Case2_300_{phase}_xyz.txt", rows, "%d", "\t")
    case, pooled = evaluate(tmp_path, "dirlab", tmp_path)
    assert mean(case["Before"]) == pytest.approx(
        distances(*(rows * [1.16, 1.16, 2.5] for rows in indices)).mean(), abs=0.006
    )
    assert mean(case["Unsnapped"]) < 1 and mean(case["Snapped"]) < 1 and case["Snapped"] != case["Unsnapped"]
    assert case["Published: MJ-CNN"] == "1.13 (0.56)" and pooled["Published: MJ-CNN"] == ""
    assert mean(case["Folded lung, %"]) == 0 and 0.03 < mean(case["SD of lung Jacobian"]) < 0.15


@pytest.mark.parametrize(
    ("dataset", "image", "points", "phases", "name"),
    [
        ("popi", "bh/mhd/{}.mhd", "bh/pts/{}.pts", ("00", "50"), "bh 00-50"),
        ("popi", "POPI/4DCT-MetaImage/{}-P.mhd", "POPI/4DLandmarks/case{}.txt", ("10", "60"), "POPI 10-60"),
        (
            "learn2reg",
            "imagesTr/LungCT_0001_{}.nii.gz",
            "keypointsTr/LungCT_0001_{}.csv",
            ("0000", "0001"),
            "LungCT_0001 (keypoints)",
        ),
    ],
)
def test_popi_is_in_millimetres_and_learn2reg_in_voxels(dataset, image, points, phases, name, scans, tmp_path):
    truth = np.array([[-70.0, 10, -20], [60, 0, 30]])
    for phase, scan, shift in zip(phases, scans, (0, 5), strict=True):
        stored = volume_to_itk(replace(scan, array=scan.array + 1000 * (dataset == "popi")))
        put(tmp_path / image.format(phase), lambda path, stored=stored: sitk.WriteImage(stored, path))
        rows, delimiter = (truth + shift, " ") if dataset == "popi" else (scan.grid.to_index(truth + shift), ",")
        put(tmp_path / points.format(phase), lambda path, rows=rows, d=delimiter: np.savetxt(path, rows, delimiter=d))
    [case] = find_cases(dataset, tmp_path)
    (fixed, fixed_points), (_, moving_points) = case.fixed(), case.moving()
    assert case.name == name and (fixed.array == scans[0].array).all()
    assert_allclose([fixed_points.points, moving_points.points], [truth, truth + 5], atol=1e-3)


def test_similarity_has_its_textbook_values():
    a = np.array([[0.2, 0.4, 0.2, 0.4]])
    same, brighter, opposite = (similarity(a, b) for b in (a, a + 0.1, 0.6 - a))
    assert (same["SSIM"], same["NCC"], opposite["NCC"]) == pytest.approx((1, 1, -1))
    assert (brighter["PSNR"], brighter["SSIM"]) == pytest.approx((20, 0.2401 / 0.2501))


def test_harris_finds_corners_and_not_edges():
    image = np.zeros((60, 60, 3))
    image[20:40, 25:45] = 1
    corners = harris_corners(image, np.ones(image.shape, bool), 4)
    assert_allclose(sorted(corners.tolist()), [[20, 25, 1], [20, 44, 1], [39, 25, 1], [39, 44, 1]], atol=1)


def test_both_methods_improve_a_pair_on_rigid(scans, scan_files, tmp_path):
    target = painted(replace(scans[0], array=0 * scans[0].array), ball((-70, 22, -14), 18), 1)
    sitk.WriteImage(volume_to_itk(target), tmp_path / "target.nrrd")
    rigid, *deformed = evaluate(tmp_path, "pair", *scan_files, "--target", tmp_path / "target.nrrd")
    assert [row["Method"] for row in deformed] == ["mjcnn", "auto"] and rigid["Patches"] == "1000"
    for row in deformed:
        assert all(
            mean(row[f"{part}{measure}"]) > mean(rigid[f"{part}{measure}"])
            for part in ("", "Target ")
            for measure in ("SSIM", "PSNR", "NCC")
        )


@pytest.mark.slow
def test_the_real_popi_phases_start_at_their_known_distance(data, tmp_path):
    *phases, pooled = evaluate(tmp_path, "popi", data / "popi", "--method", "rigid")
    assert len(phases) == 9 and mean(pooled["Before"]) == pytest.approx(3.35, abs=0.01)
