"""ITVs from the contours that the phases have now, after any edits."""

from collections.abc import Mapping, Sequence

from ..errors import InputError
from ..geometry import Grid, Structure
from .motion import choose_targets, internal_target
from .shapes import resampled


def rebuilt_itvs(by_phase: Mapping[str, Sequence[Structure]], targets: Sequence[str], grid: Grid) -> list[Structure]:
    """The keys are what messages call each phase's contours."""
    (first, structures), itvs = next(iter(by_phase.items())), []
    for target in (structures[index].name for index in choose_targets(structures, targets)):
        shapes = []
        for phase, drawn in by_phase.items():
            if not (found := [each for each in drawn if each.name == target and each.volume_ml]):
                raise InputError(f"{phase}: it has no structure {target!r}, so the ITV would be too small.")
            shapes += [resampled(each, grid) for each in found]
        itvs.append(internal_target(shapes, grid))
    if not itvs:
        raise InputError(f"{first}: none of its structures is a GTV or a CTV. Name the target (--target).")
    return itvs
