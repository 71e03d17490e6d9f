from dataclasses import replace

import numpy as np
import pytest
from doses import rigid_registration
from helpers import expansion, voxel_points
from rt import dice

from LungDIRLib import InputError
from LungDIRLib.core import ImageInfo, Label, Structure, Volume, reader_of
from LungDIRLib.fields.sampling import warp
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.contours.propagation import propagate_structures
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.workflows.ventilation import estimate_ventilation


def test_the_maps_follow_the_phantoms_known_expansion(registration, scans, phantom):
    found = estimate_ventilation(SpatialRegistration.of(registration))
    points, lungs = voxel_points(scans[0].grid), found.mask.array > 0
    inner = points[lungs][::7]
    true = expansion(phantom, inner)
    assert np.median(np.abs(found.by_jacobian.array[lungs][::7] - true)) < 0.02
    assert not found.mask.array[phantom.tumour(points, 1)].mean() > 0.1 and scans[0].array[lungs].mean() < -700
    assert ((found.mask.array == 2) == (lungs & (points[..., 0] > 0))).all()
    left = true[inner[:, 0] > 0].sum() / true.sum()
    assert found.figures["jacobian_left_percent"] == pytest.approx(100 * left, abs=3)


def test_the_hu_map_follows_density(registration, scans):
    """The inhale scan is made from the exhale one, with the air of its lungs' lower half thinned by a fifth."""
    exhale, spatial = scans[0], SpatialRegistration.of(registration)
    lower = (voxel_points(exhale.grid)[..., 2] < 0) & (exhale.array < -250)
    thinned = replace(exhale, array=np.where(lower, (exhale.array + 1000) / 1.25 - 1000, exhale.array))
    inhale = warp(thinned, spatial.backward, exhale.grid, registration.device, fill=-1000)
    found = estimate_ventilation(replace(spatial, destination=ImageInfo.of(inhale), read=reader_of(exhale, inhale)))
    parts = [found.by_hu.array[(found.mask.array > 0) & side] for side in (lower, ~lower)]
    assert (
        np.median(parts[0]) - np.median(parts[1]) == pytest.approx(0.25, abs=0.03) and abs(np.median(parts[1])) < 0.05
    )


def test_no_breath_and_failed_results_are_refused(registration):
    spatial = SpatialRegistration.of(registration)
    with pytest.raises(InputError, match="no breath to measure"):
        estimate_ventilation(rigid_registration(spatial.source, spatial.source, read=spatial.read))
    with pytest.raises(InputError, match="allow_failed=True"):
        estimate_ventilation(replace(spatial, failures=("bad",)))


@pytest.mark.parametrize("order", [("fixed", "moving"), ("moving", "fixed")])
@pytest.mark.slow
def test_real_anatomy_in_either_order(data, order):
    folder = data / "cases/breathing-small"
    scans, masks = ([read_volume(folder / f"{side}{part}.nii.gz") for side in order] for part in ("", "_lungs"))
    spatial = SpatialRegistration.of(register_volumes(*scans, device="cpu"))
    found = estimate_ventilation(spatial)
    exhale: Volume = masks[order.index("fixed")]
    change = abs(np.diff([np.count_nonzero(mask.array) * mask.grid.voxel_ml for mask in masks])[0])
    assert found.by_jacobian.grid.same_as(exhale.grid) and found.side == ("fixed", "moving")[order.index("fixed")]
    assert found.by_jacobian.array.sum() * exhale.grid.voxel_ml == pytest.approx(change, rel=0.05)
    [lungs] = propagate_structures(
        [Structure.from_mask(Label("lungs"), masks[0].array, masks[0].grid)], spatial, masks[1].grid
    )
    assert dice(lungs.result.mask_on(masks[1].grid), masks[1].array > 0) >= 0.98
