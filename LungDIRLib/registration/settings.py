"""The solver's settings. summary.json records those that a result was made with."""

from dataclasses import dataclass, replace

from ..core import InputError

_LEAST_STIFFNESS, _MOST_STIFFNESS = 0.1, 10


@dataclass(frozen=True)
class Level:
    """One resolution of a registration from coarse to fine."""

    voxel_mm: float
    control_spacing_mm: float
    steps: int
    stiffness: float


@dataclass(frozen=True)
class SolverSettings:
    """The levels of each field, the regulariser, and the spacing of the stored field."""

    search_levels: tuple[Level, ...] = (Level(12, 24, 8, 0.3), Level(8, 16, 8, 0.3))
    """The cavity's coarse search, which runs where the cascade's field matches poorly."""
    middle_level: Level = Level(5, 10, 8, 0.3)
    fine_levels: tuple[Level, ...] = (Level(3.2, 6.4, 5, 0.25), Level(2, 6, 6, 0.2))
    wall_levels: tuple[Level, ...] = (Level(12, 30, 8, 0.6), Level(6.4, 18, 6, 0.6), Level(3.2, 14, 3, 0.9))
    shoulder_levels: tuple[Level, ...] = (Level(10, 20, 12, 0.08), Level(6, 12, 12, 0.04), Level(4, 10, 7, 0.05))
    far_shoulder_levels: tuple[Level, ...] = (Level(20, 32, 14, 0.1), Level(14, 24, 20, 0.05))
    shear_level: Level = Level(3, 7.5, 7, 0.05)
    correction_levels: tuple[Level, ...] = (Level(4, 8, 4, 0.25), Level(2.4, 6, 4, 0.2))
    """Match the images again around a guide."""
    stiffness: float = 1.0
    """A factor on every level's."""
    lesion_search: bool = True
    one_session: bool = False
    """Both scans are phases of one 4D CT, so neither the arms nor the skin are looked for."""
    step_factor: float = 1.0
    conjugate_gradient_rounds: int = 10
    over_relaxation: float = 1.25
    """The pooled Hessian overstates the curvature. From 1.6 the steps oscillate."""
    expected_mismatch: float = 0.3
    small_strain: float = 0.1
    """Below this the regulariser is quadratic, and above it total variation."""
    free_strain_in_lung: float = 0.8
    stiffness_outside: float = 0.3
    squeezed_jacobian: float = 0.4
    """Control cells with a smaller Jacobian stiffen, which keeps deep breaths from folding."""
    node_spacing_mm: float = 2.5

    @property
    def cavity_levels(self) -> tuple[Level, ...]:
        """All the cavity's levels, from coarse to fine."""
        return (*self.search_levels, self.middle_level, *self.fine_levels)


DEFAULT_SETTINGS = SolverSettings()
PHASE_SETTINGS = replace(DEFAULT_SETTINGS, one_session=True, step_factor=0.58, node_spacing_mm=2.95)
"""A quiet breath needs fewer steps and slips less, and a 4D CT has ten fields."""


def adjusted(
    settings: SolverSettings, stiffness: float | None = None, lesion_search: bool | None = None
) -> SolverSettings:
    """Apply the settings that users may choose. None leaves one as it is."""
    if stiffness is not None and not _LEAST_STIFFNESS <= stiffness <= _MOST_STIFFNESS:
        raise InputError(f"The stiffness is {stiffness:g}, and must be from {_LEAST_STIFFNESS} to {_MOST_STIFFNESS}.")
    chosen = {"stiffness": stiffness, "lesion_search": lesion_search}
    return replace(settings, **{name: value for name, value in chosen.items() if value is not None})  # type: ignore[arg-type]
