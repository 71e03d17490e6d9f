"""Propagating contours, points, an image or a dose from one scan of a registration to the other.

In each, `side` is the scan that the input lies on, where its DICOM references cannot say.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..core import AIR_HU, Grid, ImageInfo, ImageReference, Overrides, Progress, Provenance, Volume, silent
from ..core.structure import Contoured, Label, Landmarks, Marker
from ..fields.sampling import warp
from ..quality.landmarks import require_within
from ..radiotherapy import Contours, ContourSet, Dose, SpatialRegistration, slicewise_grid
from ..radiotherapy.contours.propagation import propagate_structures
from ..radiotherapy.contours.structures import with_suffix
from ..radiotherapy.dose.warping import dose_grid, dose_on, notes_on, require_on_source
from . import as_texts
from .outputs import Propagation, WarpedImage


def propagate_contours(
    contours: ContourSet,
    registration: SpatialRegistration,
    *,
    side: str | None = None,
    reference: ContourSet | None = None,
    structures: str | Sequence[str] = (),
    suffix: str = "",
    error: Volume | None = None,
    grid_of: Callable[[ImageInfo], Grid] = slicewise_grid,
    targets: Collection[Contoured] = (),
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Propagation:
    """Propagate contours to the grid that `grid_of` gives for the other scan, and compare them with `reference`.

    `structures` names those to propagate, if not all. `suffix` is added to their names after the comparison. `error`
    is the error map, on the fixed image. `targets` count as targets whatever their names and types.
    """
    registration = registration.for_data(contours.image_reference, side)
    provenance, drawn = registration.authorize(overrides, contours.image_reference), contours.on(registration.source)
    provenance, destination = provenance.including(drawn.provenance), registration.destination
    if reference is not None:
        back = registration.for_data(reference.image_reference, registration.destination_side)
        provenance = provenance.including(back.authorize(overrides, reference.image_reference))
    propagated = propagate_structures(
        drawn.chosen(as_texts(structures)).items,
        registration,
        grid_of(destination),
        targets=targets,
        reference=reference.on(destination) if reference else None,
        error=error,
        failed=provenance.failed,
        progress=progress,
    )
    propagated = with_suffix(propagated, suffix)
    on_destination = replace(ImageReference.of_scan(destination), name=contours.image_reference.name)
    result = Contours(tuple(each.result for each in propagated), on_destination, provenance)
    return Propagation.through(registration, provenance, result, propagated)


def propagate_points(
    points: Landmarks, registration: SpatialRegistration, made: Provenance, *, side: str | None = None, **options: Any
) -> Propagation:
    """Propagate points, each as a marker of its own. `made` is their provenance; the rest is as for contours."""
    reference = ImageReference(points.name)
    require_within(points, registration.for_data(reference, side).source)
    markers = (Marker(Label(label), point[None]) for label, point in zip(points.labels, points.points, strict=True))
    return propagate_contours(Contours(tuple(markers), reference, made), registration, side=side, **options)


def propagate_image(
    image: Volume,
    registration: SpatialRegistration,
    made: Provenance,
    *,
    side: str | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> WarpedImage:
    """Resample an image on the other scan's grid. `made` is its provenance."""
    reference = ImageReference.of_scan(ImageInfo.of(image))
    registration = registration.for_data(reference, side)
    provenance = registration.authorize(overrides, reference).including(made)
    progress("Warping", 0)
    return WarpedImage.through(registration, provenance, warp_image(image, registration))


def warp_image(image: Volume, registration: SpatialRegistration) -> Volume:
    """Interpolate an image of the source linearly on the destination's grid, whatever the verdict."""
    return warp(image, registration.backward, registration.destination.grid, torch.device("cpu"), fill=fill_for(image))


def fill_for(image: Volume) -> int:
    """The value where a warped image does not reach: air for a CT, and 0 for any other."""
    return AIR_HU if image.dicom.get("Modality", "CT") == "CT" and image.array.min() <= AIR_HU / 2 else 0


def warp_dose(
    dose: Dose,
    registration: SpatialRegistration,
    *,
    side: str | None = None,
    energy: bool = False,
    grid: Grid | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Dose:
    """Warp a dose, with its coverage. Each point keeps its dose, unless `energy` and mass are to be transferred."""
    registration = dose.direction(registration, side)
    provenance = registration.authorize(overrides, dose.image_reference).including(dose.provenance)
    require_on_source(dose, registration, energy)
    progress("Warping the dose", 0)
    grid = grid or dose_grid([(dose.grid, registration)])
    values, coverage = dose_on(dose, registration, grid, registration.source_ct() if energy else None)
    return replace(
        dose,
        volume=Volume(values, grid, f"{dose.name} on {registration.destination.name}", dose.volume.dicom),
        image_reference=replace(ImageReference.of_scan(registration.destination), name=dose.name),
        origins=dose.identities,
        coverage=coverage,
        findings=dose.findings_after(registration),
        notes=tuple(dict.fromkeys((*dose.notes, *notes_on(registration, energy)))),
        provenance=replace(provenance, summed=dose.provenance.summed),
    )
