import numpy as np
import pytest
import torch
from helpers import painted, voxel_points

from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.spatial_registration import LUNG, SEEN, SpatialRegistration
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.workflows.ventilation import estimate_ventilation


def trachea(x, y, z):
    return (np.hypot(x, y - 10) < 9) & (z > 30)


def with_airways(scan):
    """Two bronchi lead from the trachea into the lungs, and narrow as they go."""
    return painted(
        scan, lambda x, y, z: trachea(x, y, z) | (np.hypot(y - 10, z - 32 + 0.7 * abs(x)) < 9 - 0.3 * abs(x)), -980
    )


def test_the_trachea_is_taken_out_and_the_lungs_are_kept(scans, cpu):
    plain, thorax = find_thorax(scans[1], cpu), find_thorax(with_airways(scans[1]), cpu)
    points = np.moveaxis(voxel_points(thorax.grid), -1, 0)
    tube = torch.from_numpy(trachea(*points)) & thorax.lungs
    assert tube.sum() * thorax.grid.voxel_ml > 20 and thorax.airways[tube].float().mean() > 0.98
    assert not thorax.airways[torch.from_numpy(abs(points[0]) > 22)].any() and not plain.airways.any()
    assert float(thorax.parenchyma.sum()) == pytest.approx(float(plain.lungs.sum()), rel=0.003)


def test_the_trachea_is_not_reported_as_lung(scans):
    scans = [with_airways(scan) for scan in scans]
    spatial = SpatialRegistration.of(register_volumes(*scans, device="cpu"))
    assert spatial.regions_at(np.array([[0, 10, 70], [-70, -20, 40]])).tolist() == [SEEN, LUNG]
    found, tube = estimate_ventilation(spatial), trachea(*np.moveaxis(voxel_points(scans[0].grid), -1, 0))
    assert (found.mask.array[tube] > 0).mean() < 0.02 and (found.by_jacobian.array[tube] != 0).mean() < 0.02


@pytest.mark.parametrize("name", ["anatomy/QIN-LSC-0009", "popi/phase10", "follow-up/baseline", "cbct/a"])
def test_real_airways_lead_from_the_top_into_both_lungs(name, data, cpu):
    thorax = find_thorax(read_volume(data / f"{name}.nii.gz"), cpu)
    assert 20 < thorax.airways.sum() * thorax.grid.voxel_ml < 100
    points = thorax.grid.to_patient(thorax.airways.nonzero().numpy())
    top = points[points[:, 2] > points[:, 2].max() - 10].mean(0)
    assert points[:, 0].min() < top[0] - 15 and points[:, 0].max() > top[0] + 15 and np.ptp(points[:, 2]) > 80
    lung = thorax.grid.to_patient(thorax.parenchyma.nonzero().numpy())
    assert np.linalg.norm(lung - top, axis=1).min() > 8
