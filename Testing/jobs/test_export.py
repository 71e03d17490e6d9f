import numpy as np
import pydicom
import pytest
from helpers import distances, random_rigid
from numpy.testing import assert_allclose
from pydicom.uid import SpatialRegistrationStorage
from rt import dicom_errors
from scipy.ndimage import map_coordinates

import LungDIRLib
from LungDIRLib import InputError
from LungDIRLib.cli.main import main
from LungDIRLib.core import ImageInfo, apply_matrix, rigid_matrix
from LungDIRLib.io.dicom.derived import decimals, item, new_object, save
from LungDIRLib.io.images import read_transform_between, read_volume, write_volume
from LungDIRLib.io.results import open_result

POSE = rigid_matrix((0.03, 0, 0.06), (120, -40, 300))


@pytest.fixture(scope="module")
def exported(scans, tmp_path_factory):
    """The phantom, with its inhale scan turned and far away."""
    folder = tmp_path_factory.mktemp("export")
    write_volume(folder / "fixed.nrrd", scans[0])
    write_volume(folder / "moving.nrrd", type(scans[1])(scans[1].array, scans[1].grid.moved(POSE)))
    LungDIRLib.register(folder / "fixed.nrrd", folder / "moving.nrrd", device="cpu").save(folder / "result")
    assert main(["export", str(folder / "result"), "-o", str(folder / "dicom")]) == 0
    return folder


@pytest.fixture(scope="module")
def series(exported):
    return [read_volume(exported / "dicom" / side) for side in ("fixed", "moving")]


def by_the_standard(entry, points):
    """PS3.3 C.20.3.1.1: post (pre x + offset(x)), from the registered frame to the source."""
    pre, post = (
        np.reshape(
            entry[f"{when}DeformationMatrixRegistrationSequence"][0].FrameOfReferenceTransformationMatrix, (4, 4)
        )
        for when in ("Pre", "Post")
    )
    grid = entry.DeformableRegistrationGridSequence[0]
    row, column = np.reshape(grid.ImageOrientationPatient, (2, 3))
    steps = np.column_stack([row, column, np.cross(row, column)]) * grid.GridResolution
    i, j, k = np.linalg.solve(steps, (points - grid.ImagePositionPatient).T)
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3)
    offsets = np.column_stack([map_coordinates(vectors[..., axis], [k, j, i], order=1) for axis in range(3)])
    return apply_matrix(post, apply_matrix(pre, points) + offsets)


def test_the_standards_formula_gives_the_true_motion(exported, series, phantom):
    reg, points = pydicom.dcmread(exported / "dicom/REG.dcm"), phantom.landmarks()["vessel"]
    frames = [scan.dicom["FrameOfReferenceUID"] for scan in series]
    [entry] = [each for each in reg.DeformableRegistrationSequence if each.SourceFrameOfReferenceUID == frames[1]]
    assert reg.FrameOfReferenceUID == frames[0] != frames[1]
    landed = by_the_standard(entry, points)
    assert distances(landed, open_result(exported / "result").forward.map_points(points)).max() < 0.001
    assert distances(landed, apply_matrix(POSE, phantom.exhale_to_inhale(points))).mean() < 0.6


def test_everything_is_valid_and_of_one_patient(exported, series):
    for name in ("REG.dcm", "warped/CT0001.dcm", "moving/CT0001.dcm"):
        assert dicom_errors(exported / "dicom" / name) == []
    warped = read_volume(exported / "dicom/warped")
    assert (warped.array == read_volume(exported / "result/warped.nrrd").array).all()
    for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert warped.dicom[key] == series[0].dicom[key]
    assert len({scan.dicom["SeriesInstanceUID"] for scan in (warped, *series)}) == 3


@pytest.mark.parametrize("as_dicom", [True, False])
def test_a_deformable_reg_is_read_whichever_way_round_the_scans_come(exported, series, phantom, as_dicom):
    fixed, moving = series if as_dicom else (read_volume(exported / f"{side}.nrrd") for side in ("fixed", "moving"))
    points = phantom.landmarks()["vessel"]
    landed = open_result(exported / "result").forward.map_points(points)
    assert (
        distances(read_transform_between(exported / "dicom/REG.dcm", fixed, moving).map_points(points), landed).max()
        < 0.001
    )
    assert (
        distances(read_transform_between(exported / "dicom/REG.dcm", moving, fixed).map_points(landed), points).max()
        < 0.15
    )


def test_matrices_after_the_offsets_and_undefined_offsets_are_honoured(exported, series, phantom, tmp_path):
    reg, points = pydicom.dcmread(exported / "dicom/REG.dcm"), phantom.landmarks()["vessel"]
    entry, scaled = reg.DeformableRegistrationSequence[1], random_rigid(1) @ np.diag([1.1, 1, 0.9, 1])
    entry.PostDeformationMatrixRegistrationSequence[0].FrameOfReferenceTransformationMatrix = decimals(scaled.ravel())
    expected, grid = by_the_standard(entry, points), entry.DeformableRegistrationGridSequence[0]
    grid.VectorGridData = np.full(300, np.nan, "<f4").tobytes() + grid.VectorGridData[1200:]
    reg.save_as(tmp_path / "REG.dcm")
    transform = read_transform_between(tmp_path / "REG.dcm", *series)
    assert np.isfinite(transform.displacement).all() and distances(transform.map_points(points), expected).max() < 0.01


def rigid_reg(path, registered, source, source_to_registered):
    dataset = new_object(SpatialRegistrationStorage, "REG", ImageInfo.of(registered), "rigid")
    half = rigid_matrix((0.2, 0, 0), (1, 2, 3))
    chains = [np.eye(4)], [half, source_to_registered @ np.linalg.inv(half)]  # the first matrix is applied first
    dataset.RegistrationSequence = [
        item(
            FrameOfReferenceUID=scan.dicom["FrameOfReferenceUID"],
            MatrixRegistrationSequence=[
                item(MatrixSequence=[item(FrameOfReferenceTransformationMatrix=decimals(m.ravel())) for m in chain])
            ],
        )
        for scan, chain in zip((registered, source), chains, strict=True)
    ]
    save(dataset, path)
    return path


def test_a_rigid_reg_runs_from_its_source_to_the_registered_frame(exported, series, tmp_path):
    path = rigid_reg(tmp_path / "REG.dcm", *series, np.linalg.inv(POSE))
    assert_allclose(read_transform_between(path, *series).rigid, POSE, atol=1e-4)
    assert_allclose(read_transform_between(path, *series[::-1]).rigid, np.linalg.inv(POSE), atol=1e-4)
    result = LungDIRLib.register(exported / "dicom/fixed", exported / "dicom/moving", method="rigid", initial=path)
    assert result.verdict.passed and np.allclose(result.summary["rigid_matrix"], POSE, atol=1e-4)
    with pytest.raises(InputError, match="does not join the frames of reference"):
        read_transform_between(path, series[0], read_volume(exported / "dicom/warped"))
