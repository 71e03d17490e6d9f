"""What each guide demands of a transform: where a point, a whole body or a surface must go."""

from dataclasses import dataclass, field

import numpy as np

from ...anatomy.regions import region_of
from ...anatomy.surfaces import Surfaces
from ...core import Array, Grid, InputError, Structure, Transform, Volume, apply_matrix, best_rigid_fit, rigid_matrix
from ...fields.constraints import RigidConstraint
from ...fields.surface_warp import Surface, nearest, surface_gaps
from ...quality.findings import in_region
from ...quality.guides import best_radius
from ...quality.pair import Pair
from ..rigid import refit_structure
from .guides import GuideContour, GuidePoint, Guides, rigid_name, same_name

_REACH_MM = 45.0
"""Beyond this distance from a guide point nothing changes, unless the point moves by over a third of it."""
_STRUCTURE_REACH_MM, _MASS_REACH_MM, _REACH_PER_MM = 28.0, 18.0, 3.0
NARROW_MM, _WIDER_MM, _RADIUS_PER_MM = 14.0, (28.0, 42.0, 65.0), 2.2
FARTHEST_MM = 50.0
_COMPACT_MM = 120  # a smaller structure moves as a whole; in a larger one the images lead
_IN_PLACE_MM = 0.4
_RIGID_MARGIN_MM = 2.0
_HIDDEN_MARGIN, _SAME_MOTION_MM = 0.25, 3.0
_EDGE_MM = 3.0
_TRIMMING_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Demand:
    """One guide's place on the fixed scan, and how far around it a correction reaches."""

    name: str
    region: Volume | Array
    """A mask, or a point."""
    reach_mm: float

    @property
    def bounds(self) -> Array:
        """The lowest and highest corner of all that it may change."""
        ends = self.region.grid.bounds if isinstance(self.region, Volume) else (self.region, self.region)
        return np.array(ends) + np.array([[-1], [1]]) * (self.reach_mm + _EDGE_MM)

    def reaches(self, points: Array) -> bool:
        """Whether any of the points (n, 3) lies within its bounds."""
        return bool(((points > self.bounds[0]) & (points < self.bounds[1])).all(1).any())

    def touches(self, mask: Volume) -> bool:
        """Whether its place overlaps a mask."""
        if isinstance(self.region, Volume):
            return bool(in_region(self.region, mask.grid.to_patient(np.argwhere(mask.array))).any())
        return bool(in_region(mask, self.region[None])[0])


@dataclass(frozen=True, eq=False)
class PointDemand(Demand):
    """A point must land on its partner."""

    fixed: Array
    moving: Array
    radius_mm: float
    """How far around it tissue is drawn along, before the images are matched again."""
    pulls: bool
    """False if it lies in a body, which takes it along."""
    aim_mm, limit_mm = 0.2, 0.5

    def miss_mm(self, transform: Transform) -> float:
        """How far from its partner it lands."""
        return float(np.linalg.norm(transform.map_points(self.fixed) - self.moving))


@dataclass(frozen=True, eq=False)
class BodyDemand(Demand):
    """A region must move as a whole. Unless it `is_rigid`, that is only a start."""

    region: Volume
    matrix: Array
    is_rigid: bool
    probes: Array = field(default_factory=lambda: np.empty((0, 3)))
    """The points at which it is verified."""
    aim_mm, limit_mm = 0.12, 0.3

    @property
    def constraint(self) -> RigidConstraint:
        """The local constraint that meets it."""
        return RigidConstraint(self.region, self.matrix)

    def miss_mm(self, transform: Transform) -> float:
        """How far the worst of its probes lands from its place."""
        misses = transform.map_points(self.probes) - apply_matrix(self.matrix, self.probes)
        return float(np.linalg.norm(misses, axis=1).max(initial=0))


@dataclass(frozen=True, eq=False)
class SurfaceDemand(Demand):
    """The points of a surface must land on another surface."""

    region: Volume
    points: Array
    target: Surface
    limit_mm = 1.5

    def miss_mm(self, transform: Transform) -> float:
        """The mean distance between the surfaces."""
        return float(
            np.linalg.norm(surface_gaps(self.points, transform.map_points(self.points), self.target)[1], axis=1).mean()
        )


@dataclass
class Demands:
    """All that one correction must meet, and must leave as it is."""

    points: list[PointDemand] = field(default_factory=list)
    bodies: list[BodyDemand] = field(default_factory=list)
    surfaces: list[SurfaceDemand] = field(default_factory=list)
    ignored: list[Demand] = field(default_factory=list)
    new: list[Demand] = field(default_factory=list)
    """Those of them that come from the new guides. The earlier points are demanded again, so that they stay met."""
    earlier: list[BodyDemand | SurfaceDemand] = field(default_factory=list)
    kept: list[Volume] = field(default_factory=list)
    """The regions that are right already: those of `earlier`, and lesions that lie on their partners."""

    def are_met_closely(self, transform: Transform) -> bool:
        """Whether the points and bodies are so near their places that another round would gain nothing."""
        exact: list[PointDemand | BodyDemand] = [*self.points, *self.bodies]
        return all(each.miss_mm(transform) < each.aim_mm for each in exact)


def demands_of(pair: Pair, transform: Transform, inverse: Transform, guides: Guides, earlier: Guides) -> Demands:
    """Work out what `guides` demand of a transform. Those that are also among the `earlier` ones it meets already."""
    found = Demands()
    for contour in sorted(guides.contours, key=lambda each: -each.fixed.volume_ml):  # the smallest has the last word
        surface, start = _of_contour(pair, transform, contour)
        if contour in earlier.contours:
            found.earlier.append(surface)
        else:
            found.surfaces.append(surface)
            found.bodies += start
    for structure in guides.rigid:
        region = region_of(structure, _RIGID_MARGIN_MM)
        inside = [each for each in guides.points if in_region(region, np.array([each.fixed]))[0]]
        is_new = structure not in earlier.rigid or not set(inside) <= set(earlier.points)
        body = _of_rigid_structure(pair, transform, structure, region, inside, guides.contours, refit=is_new)
        (found.bodies if is_new else found.earlier).append(body)
    drawn = [each.region for each in (*found.bodies, *found.earlier) if isinstance(each, BodyDemand) and each.is_rigid]
    outlined = [region_of(each.fixed) for each in guides.contours if _is_compact(each.fixed)]
    for point in guides.points:
        here, is_new = np.array(point.fixed), point not in earlier.points
        in_drawn = any(in_region(each, here[None])[0] for each in drawn)
        mass = None
        if is_new and not in_drawn and not any(in_region(each, here[None])[0] for each in outlined):
            mass = _of_mass(pair, transform, point, guides.points)
        found.bodies += [mass] if mass else []
        found.points.append(demand := _of_point(pair, transform, point, is_new and not mass, pulls=not in_drawn))
        found.new += [demand] * is_new
    for structure in guides.ignored_fixed:
        if structure not in earlier.ignored_fixed:
            found.ignored.append(Demand(f"ignored structure {structure.name!r}", region_of(structure), _REACH_MM))
    for structure in guides.ignored_moving:
        if structure not in earlier.ignored_moving:
            found.ignored.append(
                Demand(f"ignored structure {structure.name!r}", on_fixed_scan(structure, inverse), _REACH_MM)
            )
    found.new += [*found.bodies, *found.surfaces, *found.ignored]
    found.kept = [each.region for each in found.earlier]
    return found


def on_fixed_scan(structure: Structure, inverse: Transform) -> Volume:
    """Mark where on the fixed scan a structure of the moving scan lies."""
    return _marked(inverse.map_points(structure.samples(100_000)[0]), 4)


def _of_point(pair: Pair, transform: Transform, point: GuidePoint, draws_along: bool, *, pulls: bool) -> PointDemand:
    here, there = np.array(point.fixed), np.array(point.moving)
    shift_mm = float(np.linalg.norm(there - transform.map_points(here)))
    radii = [max(radius, _RADIUS_PER_MM * shift_mm) for radius in (NARROW_MM, *_WIDER_MM)]
    radius = best_radius(pair, transform, here, there, radii) if draws_along else NARROW_MM
    return PointDemand(str(point), here, max(_REACH_MM, _REACH_PER_MM * shift_mm), here, there, radius, pulls)


def _of_mass(pair: Pair, transform: Transform, point: GuidePoint, every: tuple[GuidePoint, ...]) -> BodyDemand | None:
    """A point that is alone in a rounded mass moves all of that mass."""
    here, there = np.array(point.fixed), np.array(point.moving)
    mass: Surfaces = pair.fixed.lesions.around(here)
    if not len(mass) or in_region(mass.region(_EDGE_MM), np.array([each.fixed for each in every])).sum() > 1:
        return None
    matrix = rigid_matrix((0, 0, 0), there - apply_matrix(transform.rigid, here)) @ transform.rigid
    wider = mass.widened_where_hidden(_HIDDEN_MARGIN)
    behind = mass.widened_where_hidden(2 * _HIDDEN_MARGIN).points[0][mass.exposed[0] == 0].cpu().numpy()
    lags = np.linalg.norm(transform.map_points(behind) - apply_matrix(matrix, behind), axis=1)
    mass = wider if len(lags) and np.median(lags) < _SAME_MOTION_MM else mass  # it moves with what it has grown into
    reach = _REACH_MM - float((mass.points[0] - mass.centres.new_tensor(here)).norm(dim=1).max())
    return BodyDemand(str(point), mass.region(), max(reach, _MASS_REACH_MM), matrix, is_rigid=False)


def _of_contour(pair: Pair, transform: Transform, contour: GuideContour) -> tuple[SurfaceDemand, list[BodyDemand]]:
    """A compact structure is first moved and scaled as a whole. Where either scan ends, a contour says nothing."""
    ours, theirs = Surface.of(contour.fixed), Surface.of(contour.moving)
    landed = transform.map_points(ours.points)
    shown = _well_inside(pair.fixed.grid, ours.points) & _well_inside(pair.moving.grid, landed)
    partners = _well_inside(pair.moving.grid, theirs.points) & shown[nearest(landed, theirs.points)]
    shown &= partners[nearest(theirs.points, landed)]
    if not (shown.any() and partners.any()):
        raise InputError(f"The {contour} lies outside the part of the scans that is registered.")
    gaps = np.linalg.norm(surface_gaps(ours.points[shown], landed[shown], theirs[partners])[1], axis=1)
    if np.median(gaps) > FARTHEST_MM:
        raise InputError(
            f"The two outlines of the {contour} lie {np.median(gaps):.0f} mm apart after registration, and to follow "
            f"more than {FARTHEST_MM:.0f} mm would need a fold."
        )
    reach = max(_STRUCTURE_REACH_MM, _REACH_PER_MM * float(np.percentile(gaps, 95)))
    surface = SurfaceDemand(str(contour), _marked(ours.points[shown], 2.5), reach, ours.points[shown], theirs[partners])
    if not (shown.all() and partners.all() and _is_compact(contour.fixed)) or gaps.mean() < _IN_PLACE_MM:
        return surface, []
    matrix = transform.rigid.copy()
    matrix[:3, :3] *= (contour.moving.volume_ml / contour.fixed.volume_ml) ** (1 / 3)
    matrix[:3, 3] = _centroid(contour.moving) - matrix[:3, :3] @ _centroid(contour.fixed)
    return surface, [BodyDemand(str(contour), region_of(contour.fixed), reach, matrix, is_rigid=False)]


def _of_rigid_structure(
    pair: Pair,
    transform: Transform,
    structure: Structure,
    region: Volume,
    inside: list[GuidePoint],
    contours: tuple[GuideContour, ...],
    *,
    refit: bool,
) -> BodyDemand:
    """It goes where its guide points or its guide contour say, and without those where the images do."""
    name, probes = rigid_name(structure), structure.samples(3000)[0]
    probes = probes[pair.fixed.grid.contains(probes)]
    if not len(probes):
        raise InputError(f"The {name} lies outside the part of the fixed scan that is registered.")
    spread = region.grid.to_patient(np.argwhere(region.array))  # a thin structure alone would leave a rotation open
    spread = spread[pair.fixed.grid.contains(spread)]
    landed, in_cavity = transform.map_points(spread), pair.fixed.holds(pair.fixed.cavity, spread)
    # A structure across the pleura goes with one side. A fit to both would turn it like a wheel between them.
    side = in_cavity == (in_cavity.mean() > 0.5)
    matrix = _robust_rigid_fit(spread[side], landed[side])
    if refit:
        matrix = refit_structure(pair.fixed, pair.moving, region, matrix)
        for contour in contours:
            if same_name(contour.fixed.name, structure.name):
                matrix[:3, 3] = _centroid(contour.moving) - matrix[:3, :3] @ _centroid(contour.fixed)
    if refit and inside:
        here, there = np.array([each.fixed for each in inside]), np.array([each.moving for each in inside])
        # Points that lie on one line leave a rotation open, which a faint pull towards the present one settles.
        arms = 0.01 * np.vstack([np.eye(3), -np.eye(3)]) * np.ptp(spread, axis=0).max()
        matrix = best_rigid_fit(
            np.vstack([here, here.mean(0) + arms]), np.vstack([there, there.mean(0) + arms @ matrix[:3, :3].T])
        )
    push = np.linalg.norm(apply_matrix(matrix, probes) - transform.map_points(probes), axis=1).max()
    return BodyDemand(name, region, max(_STRUCTURE_REACH_MM, _REACH_PER_MM * push), matrix, True, probes)


def _robust_rigid_fit(source: Array, target: Array) -> Array:
    """Fit to all points, and then to the half that fit best."""
    matrix = best_rigid_fit(source, target)
    for _ in range(_TRIMMING_ROUNDS):
        misses = np.linalg.norm(apply_matrix(matrix, source) - target, axis=1)
        near = misses <= max(_SAME_MOTION_MM, np.median(misses))
        matrix = best_rigid_fit(source[near], target[near])
    return matrix


def _is_compact(structure: Structure) -> bool:
    grid = structure.trimmed().grid
    return bool((grid.spacing * grid.shape).max() < _COMPACT_MM)


def _centroid(structure: Structure) -> Array:
    points, weights = structure.samples()
    return np.asarray(weights @ points)


def _well_inside(grid: Grid, points: Array) -> Array:
    low, high = grid.bounds
    return np.asarray(((points > low + _EDGE_MM) & (points < high - _EDGE_MM)).all(1))


def _marked(points: Array, voxel_mm: float) -> Volume:
    """A mask of the voxels that hold the points."""
    grid = Grid.filling(points.min(0) - voxel_mm, points.max(0) + voxel_mm, voxel_mm)
    mask = np.zeros(grid.shape, bool)
    mask[tuple(grid.to_index(points).round().astype(int).T)] = True
    return Volume(mask, grid)
