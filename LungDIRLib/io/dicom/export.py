"""Putting results on a scan in DICOM. A scan that did not come as DICOM is exported with them."""

from pathlib import Path

from ...geometry import ImageInfo, ReadImage, Volume
from ...provenance import Provenance
from ...radiotherapy.spatial_registration import SpatialRegistration
from .ct import derived_scan, write_ct
from .derived import identified, is_dicom_scan
from .registration import write_registration


def in_dicom(registration: SpatialRegistration) -> tuple[ImageInfo, ImageInfo]:
    """Give the source and the destination the identities that they are exported under."""
    return identified(registration.source, registration.scans), identified(registration.destination, registration.scans)


def export_if_not_dicom(folder: Path, scan: ImageInfo, as_dicom: ImageInfo, read: ReadImage | None) -> None:
    """Write a scan as the series `as_dicom`, unless it came as DICOM."""
    if not is_dicom_scan(scan):
        assert read is not None
        write_ct(folder, read(scan), as_dicom, Path(scan.name).name, scanner={}, how="converted, with unchanged values")


def export_derived_ct(
    folder: Path, volume: Volume, on: ImageInfo, source: ImageInfo, title: str, made: Provenance
) -> ImageInfo:
    """Write a new series with the values of `source`, in the frame of `on`, which is `identified`."""
    volume = volume if volume.grid.same_as(on.grid) else volume.reoriented()
    scan, title = derived_scan(volume, on), made.marked(title)
    write_ct(folder, volume, scan, title, scanner=source.dicom, how=f"{title}. {made.override}")
    return scan


def export_registration(folder: Path, registration: SpatialRegistration, warped: Volume, made: Provenance) -> None:
    """Write REG.dcm, the warped CT, and each scan that is not DICOM. The registration runs from fixed to moving."""
    fixed, moving = in_dicom(registration)
    comment = "FAILED its checks, exported by override" * made.failed
    write_registration(folder / "REG.dcm", registration.forward, fixed, moving, comment)
    export_if_not_dicom(folder / "fixed", registration.source, fixed, registration.read)
    export_if_not_dicom(folder / "moving", registration.destination, moving, registration.read)
    export_derived_ct(folder / "warped", warped, fixed, registration.destination, "LungDIR warped CT", made)


def phase_in_dicom(scan: ImageInfo, reference: ImageInfo) -> ImageInfo:
    """Give a phase of a 4D CT the identity that it is exported under, in the frame of the reference phase."""
    first = identified(reference)
    return first if scan.name == first.name else identified(scan, [reference], first)
