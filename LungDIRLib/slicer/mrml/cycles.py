"""A registered 4D CT's nodes. All that is known of it hangs on its transform sequence, and is saved with that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import slicer

from ...errors import InputError
from ...geometry import ImageInfo, Volume
from ...io.records import unpack_findings
from ...quality.findings import Finding
from ...radiotherapy.four_d.phases import Flags, Phase
from ..steps import Steps
from ..worker.messages import Callback
from .fingerprints import difference, placed_fingerprint
from .placement import Placement
from .provenance import ROLE, member
from .reading import keep_linear, local_scan, placed_scan
from .sequences import browser_of, frames_of, placement_of
from .settings import read_json


@dataclass(frozen=True)
class CycleNodes:
    """Nodes that were not made, or have been deleted, are None."""

    transforms: slicer.vtkMRMLSequenceNode
    """Each takes what lies on its phase to the reference phase."""
    phases = member("transforms", "phases")
    reference = member("transforms", "reference")
    """The reference phase as a volume that does not play."""
    contours = member("transforms", "contours")
    itv = member("transforms", "itv")
    trajectory_table = member("transforms", "trajectory_table")
    amplitude_table = member("transforms", "amplitude_table")
    flag_table = member("transforms", "flag_table")
    """The contours that are flagged in some phase."""
    plot = member("transforms", "plot")
    average = member("transforms", "average")
    mip = member("transforms", "mip")
    mid_position = member("transforms", "mid_position")
    mid_position_contours = member("transforms", "mid_position_contours")

    @classmethod
    def all_in(cls, scene: slicer.vtkMRMLScene) -> list["CycleNodes"]:
        """Find every 4D result."""
        sequences = slicer.util.getNodesByClass("vtkMRMLSequenceNode", scene)
        return [cls(node) for node in sequences if node.GetAttribute(ROLE) == "cycle"]

    @property
    def browser(self) -> slicer.vtkMRMLSequenceBrowserNode | None:
        return browser_of(self.transforms)

    @property
    def inputs(self) -> list[slicer.vtkMRMLNode | None]:
        return [self.transforms, self.phases]

    @property
    def record(self) -> dict[str, Any]:
        return read_json(self.transforms, "Record")

    @property
    def names(self) -> list[str]:
        return list(self.record["phases"])

    @property
    def failed(self) -> list[str]:
        """The phases that failed their checks."""
        return [name for name, phase in self.record["phases"].items() if phase["failures"]]

    def require_fresh(self) -> Steps[None]:
        record, stale = self.record, f"{self.transforms.GetName()} is stale, so register the phases again."
        if self.phases is None:
            raise InputError(f"{stale} They are no longer in the scene.")
        frames, transforms, placement = frames_of(self.phases), frames_of(self.transforms), placement_of(self.phases)
        if not list(frames) == list(transforms) == list(record["phases"]):
            raise InputError(f"{stale} Phases have been added, renamed or removed.")
        points = np.array(record["phases"][record["reference"]]["input"]["points"])
        for name, phase in record["phases"].items():
            yield
            if change := difference(phase["input"], placed_fingerprint(frames[name], placement)):
                raise InputError(f"{stale} Phase {name} {change}.")
            if not np.abs(Placement([keep_linear(transforms[name])]).backward(points) - phase["landed"]).max() < 1:
                raise InputError(f"{stale} The transform of phase {name} has been edited.")

    def findings(self, name: str) -> tuple[Finding, ...]:
        """Of one phase's registration, on the reference."""
        return unpack_findings(self.record["phases"][name].get("findings"), self.transforms.GetName())

    def flags(self) -> dict[str, Flags]:
        """The flags of the contours as they were propagated, by phase."""
        return {name: phase.get("flags", {}) for name, phase in self.record["phases"].items()}


def placed_phase(sequence: slicer.vtkMRMLSequenceNode, name: str) -> Steps[Volume]:
    if (frame := frames_of(sequence).get(name)) is None:
        raise InputError(f"{sequence.GetName()}: its phase {name} has been removed.")
    return replace((yield from placed_scan(frame, placement_of(sequence))), name=f"phase {name}")


def phases_of(sequence: slicer.vtkMRMLSequenceNode, read: Callable[[str], Steps[Any]]) -> list[Phase]:
    """Describe the frames of a sequence as phases, which the worker can `read` by name when it needs them."""
    placement, volumes = (
        placement_of(sequence),
        {name: local_scan(frame) for name, frame in frames_of(sequence).items()},
    )
    return [
        Phase(
            name, ImageInfo(f"phase {name}", placement.grid(volume.grid), volume.dicom), Callback(partial(read, name))
        )
        for name, volume in volumes.items()
    ]
