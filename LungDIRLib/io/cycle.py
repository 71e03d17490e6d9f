"""The files of a 4D CT's contours and composite images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..geometry import Contoured, Grid, Scan, Volume
from ..radiotherapy.cycle import Cycle
from .contours import LABEL_MAP, RTSTRUCT, SEGMENTATION, contour_grid, write_contours
from .dicom.derived import identified
from .dicom.export import export_derived_ct, export_if_not_dicom
from .images import write_volume
from .tables import write_table


@dataclass(frozen=True)
class CycleFiles:
    format: str
    """Of the contours. With RTSTRUCT, the composite images are written as DICOM too."""
    reference: Scan

    def placed(self, scan: Scan) -> Scan:
        if self.format != RTSTRUCT:
            return scan
        reference = identified(self.reference)
        return reference if scan.name == reference.name else identified(scan, [self.reference], reference)

    def grid(self, scan: Scan) -> Grid:
        return contour_grid(self.format, self.placed(scan))

    def write_phase(
        self,
        folder: Path,
        name: str,
        scan: Scan,
        items: Sequence[Contoured],
        read: Callable[[Scan], Volume],
        record: Mapping[str, str],
    ) -> None:
        write_contours(folder / f"contours{self.format}", items, self.placed(scan), f"LungDIR {name}", record)
        if self.format == RTSTRUCT:
            export_if_not_dicom(folder / "CT", scan, self.placed(scan), read)

    def write_cycle(self, folder: Path, cycle: Cycle) -> None:
        reference = self.placed(self.reference)
        if cycle.itvs:
            format = SEGMENTATION if self.format == LABEL_MAP else self.format  # ITVs may overlap
            write_contours(folder / f"itv{format}", cycle.itvs, reference, "LungDIR ITV", cycle.record)
        if cycle.trajectories:
            from .plots import plot_trajectories

            write_table(folder / "trajectory.csv", [row for each in cycle.trajectories for row in each.rows()])
            write_table(folder / "amplitude.csv", [each.amplitude() for each in cycle.trajectories])
            plot_trajectories(folder / "trajectory.png", cycle.trajectories)
        for image, items in (
            (cycle.average, cycle.itvs),
            (cycle.maximum, cycle.itvs),
            (cycle.mid_position, cycle.mid_position_contours),
        ):
            if image is None:
                continue
            write_volume(folder / f"{image.name}.nrrd", image)
            title, registered = f"LungDIR {image.name}", image is cycle.mid_position
            if self.format == RTSTRUCT:
                series = export_derived_ct(
                    folder / image.name, image, reference, self.reference, title, cycle.record if registered else {}
                )
                if items:
                    write_contours(folder / image.name / "RTSTRUCT.dcm", items, series, title, cycle.record)
            elif registered and items:
                write_contours(folder / f"{image.name}-contours{self.format}", items, reference, title, cycle.record)
