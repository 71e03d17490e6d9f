"""Running a trained cascade on two scans."""

from ..anatomy.thorax import Thorax
from ..core import Array, Grid
from ..fields.sampling import as_tensor
from ..fields.spline import Spline
from .preprocessing import LungScan
from .weights import Model


def predict(model: Model, fixed: Thorax, moving: Thorax, rigid: Array, *, coarse_only: bool = False) -> Spline:
    """Run the cascade, for the field u by which fixed point x matches moving point rigid(x + u(x)).

    `coarse_only` leaves out the two finest scales, and so gives a quick start for refinement.
    """
    target, source, grid = model.preprocessing.pair(LungScan.of(fixed), LungScan.of(moving), rigid)
    architecture = model.cascade.architecture
    scales = max(1, architecture.scales - 2 * coarse_only)
    field = model.cascade(target[None], source[None], scales)[-1][0]
    spacing = grid.spacing * architecture.field_factor(scales - 1)
    field_grid = Grid.create(field.shape[1:], spacing=spacing, origin=grid.bounds[0] + spacing / 2)
    return Spline(field.nan_to_num() * as_tensor(grid.spacing, field.device).view(3, 1, 1, 1), field_grid)
