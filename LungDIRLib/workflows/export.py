"""What is exported as DICOM, and what must hold for that."""

import logging
from collections.abc import Callable, Sequence

from ..core import ImageInfo, Overrides, Provenance, Volume, require_one_patient, resolve_image
from ..radiotherapy import Contours, Dose, SpatialRegistration
from .outputs import WarpedImage
from .propagate import warp_image


def registration_to_export(
    registration: SpatialRegistration, warped: Callable[[], Volume] | None = None, *, overrides: Overrides = Overrides()
) -> WarpedImage:
    """Authorize the export of a registration, and give its warped CT. `warped` reads that, where it is stored."""
    provenance, back = registration.authorize(overrides), registration.reversed()
    return WarpedImage.through(registration, provenance, warped() if warped else warp_image(back.source_ct(), back))


def objects_to_export(
    scan: ImageInfo,
    others: Sequence[ImageInfo],
    objects: Sequence[Contours | Dose],
    *,
    overrides: Overrides = Overrides(),
) -> Provenance:
    """Authorize the export of contours or a dose on a scan. They are refused if they refer to one of the `others`."""
    references = [each.image_reference for each in objects]
    for reference in references:
        resolve_image(reference, [scan, *others])
        if reference.refers_elsewhere(scan):
            logging.getLogger(__name__).warning("%s refers to other slices than the chosen CT's.", reference.name)
    patient = require_one_patient([*references, scan], overrides)
    return Provenance(patient=patient).including(*(each.provenance for each in objects))
