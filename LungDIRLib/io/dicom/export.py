"""Putting results on a scan in DICOM. A scan that did not come as DICOM is exported with them."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ...geometry import Scan, Volume
from ...radiotherapy.passage import SIDES, Passage
from .ct import derived_scan, write_ct
from .derived import identified, is_dicom_scan
from .registration import write_registration

ReadScan = Callable[[Scan], Volume]


def in_dicom(passage: Passage) -> tuple[Scan, Scan]:
    """The source and the destination, `identified`."""
    relatives = [passage.starting_at(side).source for side in SIDES]
    return identified(passage.source, relatives), identified(passage.destination, relatives)


def export_if_not_dicom(folder: Path, scan: Scan, as_dicom: Scan, read: ReadScan) -> None:
    if not is_dicom_scan(scan):
        write_ct(folder, read(scan), as_dicom, Path(scan.name).name, scanner={}, how="converted, with unchanged values")


def export_derived_ct(
    folder: Path, volume: Volume, on: Scan, source: Scan, title: str, record: Mapping[str, str]
) -> Scan:
    """`volume` has the values of `source`, and lies in the frame of `on`, which is `identified`."""
    override = record.get("override", "")
    volume = volume if volume.grid.same_as(on.grid) else volume.reoriented()
    scan, title = derived_scan(volume, on), "FAILED " * bool(override) + title
    write_ct(folder, volume, scan, title, scanner=source.dicom, how=f"{title}. {override}")
    return scan


def export_registration(
    folder: Path, passage: Passage, warped: Volume | None, read: ReadScan, record: Mapping[str, str]
) -> None:
    """REG.dcm, the warped CT, and each scan that is not DICOM. The passage runs from fixed to moving."""
    fixed, moving = in_dicom(passage)
    comment = "FAILED its checks, exported by override" if "override" in record else ""
    write_registration(folder / "REG.dcm", passage.forward, fixed, moving, comment)
    export_if_not_dicom(folder / "fixed", passage.source, fixed, read)
    export_if_not_dicom(folder / "moving", passage.destination, moving, read)
    if warped is not None:
        export_derived_ct(folder / "warped", warped, fixed, passage.destination, "LungDIR warped CT", record)
