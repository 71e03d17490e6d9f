import json

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import bump_transform, random_grid, seeds, through_itk
from hypothesis import given
from numpy.testing import assert_allclose

from LungDIRLib import InputError
from LungDIRLib.core import Volume
from LungDIRLib.io.images import read_transform, read_volume, write_volume
from LungDIRLib.io.itk import transform_from_itk, transform_to_itk, volume_to_itk
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.io.staging import staged


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
@pytest.mark.parametrize("kind", [np.int16, np.float32])
def test_images_keep_their_values_and_their_place_and_are_refused_when_cut_short(suffix, kind, tmp_path):
    grid, path = random_grid(3), tmp_path / f"scan{suffix}"
    array = np.random.default_rng(0).integers(-1000, 1000, grid.shape).astype(kind)
    sitk.WriteImage(volume_to_itk(Volume(array, grid)), path)
    volume = read_volume(path)
    assert (volume.array == array).all()
    assert_allclose(volume.grid.affine, grid.affine, atol=1e-4)
    voxels = path.with_suffix(".raw") if suffix == ".mhd" else path
    voxels.write_bytes(voxels.read_bytes()[:-2000])
    with pytest.raises(InputError, match=f"scan{suffix}"):
        read_volume(path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
def test_an_image_whose_last_bytes_do_not_fit_is_an_error(suffix, compress, tmp_path):
    resource, grid, path = pytest.importorskip("resource"), random_grid(3), tmp_path / f"scan{suffix}"
    volume = Volume(np.random.default_rng(0).normal(size=grid.shape), grid)
    write_volume(path, volume, compress=compress)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="Is the disk full"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size - 10, limits[1]))
        try:
            write_volume(path, volume, compress=compress)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    header = (
        "ObjectType = Image\nNDims = 3\nDimSize = 2000 2000 2000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    (tmp_path / "huge.mha").write_text(header)
    with pytest.raises(InputError, match="more than the limit"):
        read_volume(tmp_path / "huge.mha")


@pytest.mark.parametrize(
    "original",
    [
        sitk.Euler3DTransform((10, 0, 5), 0.1, 0.2, 0.3, (4, 5, 6)),
        sitk.ScaleTransform(3, (1.1, 1, 0.9)),
        transform_to_itk(bump_transform(random_grid(1), 1, 2)),
    ],
)
def test_initial_transforms_keep_their_meaning(original, tmp_path):
    sitk.WriteTransform(original, tmp_path / "initial.h5")
    transform = transform_from_itk(read_transform(tmp_path / "initial.h5"), random_grid(1), "initial")
    points = np.random.default_rng(0).uniform(-15, 15, (50, 3))
    assert_allclose(transform.map_points(points), through_itk(original, points), atol=0.1)
    assert transform.is_rigid == isinstance(original, sitk.Euler3DTransform)


def test_a_mirroring_transform_is_refused():
    with pytest.raises(InputError, match="mirrors"):
        transform_from_itk(sitk.ScaleTransform(3, (-1, 1, 1)), random_grid(0), "initial")


def markups(system, *positions):
    points = [{"label": "a", "position": position} for position in positions] + [{"positionStatus": "undefined"}]
    return json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": points}]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrk.json", markups("LPS", [1.5, -2, 3])),
        ("a.mrk.json", markups("RAS", [-1.5, 2, 3])),
        ("a.fcsv", "# CoordinateSystem = LPS\n1,1.5,-2,3,0,0,0,1,1,1,0,a,,\n"),
        ("a.fcsv", "# CoordinateSystem = 0\n1,-1.5,2,3,0,0,0,1,1,1,0,a,,\n"),
        ("a.csv", "1.5,-2,3\n"),
        ("a.txt", "  1.5  -2 3\n"),
        ("a.csv", "Z,Y,X,Label\n3,-2,1.5,a\n"),
        ("a.csv", "label,r,a,s,defined\na,-1.5,2,3,1\n"),
        ("a.csv", "\ufeffMy points;;\r\n\r\nx (mm);y (mm);z (mm)\r\n1,5;-2;3\r\n;;\r\n"),
        ("a.csv", 'x,y,z\n"1,5",-2,3e0\n'),
        ("a.tsv", "l\tp\ts\n1.5\t-2\t3\n"),
    ],
)
def test_landmarks_come_out_in_lps(name, text, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_landmarks(tmp_path / name).points.tolist() == [[1.5, -2, 3]]


@given(seeds)
def test_tables_of_any_numbers_round_trip(tmp_path_factory, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "points.csv"
    points = rng.normal(0, 200, (rng.integers(1, 9), 3))
    delimiter = rng.choice(list(",;\t "))
    np.savetxt(path, points, delimiter=delimiter, header=delimiter.join("xyz") * (seed % 2), comments="")
    assert_allclose(read_landmarks(path).points, points)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x,y,z\n1,2,3\n1,two,3\n", "line 3 has 'two'"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n", "more values"),
        ("a.csv", "1,2,3,4\n", "needs columns named"),
        ("a.csv", "x,y,z\n", "no points"),
        ("a.fcsv", "# CoordinateSystem = 2\n1,1,2,3\n", "must be LPS or RAS"),
        ("a.mrk.json", "{}", "no 'markups'"),
        ("a.mrk.json", markups("LPS", [1, 2]), "cannot be read as landmarks"),
    ],
)
def test_bad_landmarks_are_refused_with_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_landmarks(tmp_path / name)


def test_a_failed_write_leaves_the_old_files_and_no_new_folder(tmp_path):
    (tmp_path / "a").write_text("old")
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(InputError, match="No space left"), staged(folder, ["a"]) as unfinished:
            (unfinished / "a").write_text("new")
            raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]
