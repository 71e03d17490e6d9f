"""A registered 4D CT's nodes. All that is known of it hangs on its transform sequence, and is saved with that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import slicer

from ..errors import InputError
from ..geometry import Scan, Volume
from ..io.findings import unpack_findings, unpacked
from ..quality.findings import Finding
from ..radiotherapy.motion import Flags
from ..radiotherapy.passage import Passage
from .fingerprints import difference, placed_fingerprint
from .placement import Placement
from .products import member
from .reading import own_transform, placed_scan
from .running import in_worker
from .sequences import browser_of, frames_of, placement_of
from .settings import read_json
from .steps import Steps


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
            # A saved field comes back cubic.
            if not np.abs(Placement([transforms[name]]).backward(points) - phase["landed"]).max() < 1:
                raise InputError(f"{stale} The transform of phase {name} has been edited.")

    def findings(self, name: str) -> tuple[Finding, ...]:
        """Of one phase's registration, on the reference."""
        return unpack_findings(self.record["phases"][name].get("findings"), self.transforms.GetName())

    def flags(self, phases: Sequence[str] = ()) -> dict[str, Flags]:
        """Of the contours as they were propagated, by phase. No `phases` means all."""
        stored = self.record["phases"]
        return {name: stored[name].get("flags", {}) for name in phases or stored}

    def phase(self, name: str) -> Steps[Volume]:
        return (yield from placed_phase(self.phases, name))

    def passages(self) -> Steps[tuple[dict[str, Passage], dict[str, Volume]]]:
        """From the reference to each phase, and the phases, by name."""
        yield from self.require_fresh()
        record, passages, volumes = self.record, {}, {}
        reference = Scan.of((yield from self.phase(record["reference"])))
        for name, phase in record["phases"].items():
            volumes[name] = yield from self.phase(name)
            scan, forward = Scan.of(volumes[name]), own_transform(frames_of(self.transforms)[name])
            backward = yield from in_worker("registration.inverse", transform=forward)
            failures, regions = tuple(phase["failures"]), unpacked(phase["regions"])
            passages[name] = Passage(
                reference, scan, forward, backward, record["method"], failures, regions, self.findings(name)
            )
        return passages, volumes


def placed_phase(sequence: slicer.vtkMRMLSequenceNode, name: str) -> Steps[Volume]:
    if (frame := frames_of(sequence).get(name)) is None:
        raise InputError(f"{sequence.GetName()}: its phase {name} has been removed.")
    return replace((yield from placed_scan(frame, placement_of(sequence))), name=f"phase {name}")


def phase_numbers(names: Sequence[str], chosen: Sequence[str]) -> list[int]:
    for name in chosen:
        if name not in names:
            raise InputError(f"{name}: there is no such phase. There are: {', '.join(names)}.")
    return [names.index(name) for name in chosen]
