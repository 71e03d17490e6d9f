"""A 4D CT's nodes: its phases as a sequence, and its registration, which is all kept on the transform sequence."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ...core import ImageInfo, InputError, Progress, Volume
from ...io.records import unpack_findings
from ...quality.findings import Finding
from ...radiotherapy import Flags, Phase
from ..steps import Steps
from ..worker.messages import Callback
from ..worker.running import in_worker
from .convert import copy_place, keep_linear, local_scan, placed_scan, volume_node
from .display import LUNG_WINDOW_HU, show_as
from .fingerprints import difference, placed_fingerprint
from .origins import keep_origin
from .placement import Placement
from .provenance import ROLE, member
from .settings import read_json


def frames_of(sequence: slicer.vtkMRMLSequenceNode) -> dict[str, slicer.vtkMRMLNode]:
    """A sequence's frames by phase name, in order."""
    return {sequence.GetNthIndexValue(n): sequence.GetNthDataNode(n) for n in range(sequence.GetNumberOfDataNodes())}


def browser_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLSequenceBrowserNode | None:
    """The browser that plays a sequence, if one does."""
    browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    return next(
        (each for each in browsers if sequence.GetID() and each.IsSynchronizedSequenceNode(sequence, True)), None
    )


def proxy_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLNode | None:
    """The node that shows the present frame."""
    browser = browser_of(sequence)
    return browser and browser.GetProxyNode(sequence)


def placement_of(sequence: slicer.vtkMRMLSequenceNode) -> Placement:
    """Where a sequence's frames are shown."""
    proxy = proxy_of(sequence)
    return Placement.of(proxy, proxy) if proxy else Placement([])


def new_sequence(name: str, like: slicer.vtkMRMLSequenceNode = None) -> slicer.vtkMRMLSequenceNode:
    """Make a sequence with the index of `like`: only those with the same kind of index play together."""
    sequence = slicer.vtkMRMLSequenceNode()
    sequence.SetName(name)
    sequence.SetIndexName(like.GetIndexName() if like else "phase")
    sequence.SetIndexUnit(like.GetIndexUnit() if like else "")
    sequence.SetIndexType(like.GetIndexType() if like else sequence.TextIndex)
    return sequence


def play_together(master: slicer.vtkMRMLSequenceNode, *others: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLNode:
    """Play sequences on the browser that `master` has, or on a new one. It is added to the scene if need be."""
    scene = slicer.mrmlScene
    if not scene.IsNodePresent(master):
        master.SetName(scene.GenerateUniqueName(master.GetName()))
        scene.AddNode(master)
    if is_new := (browser := browser_of(master)) is None:
        browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", f"{master.GetName()} browser")
    assert browser is not None
    with slicer.util.NodeModify(browser):  # or Slicer copies every frame to its proxy again at each change
        for sequence in [master] * is_new + list(others):
            browser.AddSynchronizedSequenceNodeID(sequence.GetID())
        browser.SetSelectedItemNumber(max(0, browser.GetSelectedItemNumber()))
    if not all(map(browser.GetProxyNode, (master, *others))):
        slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    if is_new:
        show_as(browser.GetProxyNode(master), LUNG_WINDOW_HU)
    return browser


def sequence_of_volumes(nodes: Sequence[slicer.vtkMRMLScalarVolumeNode]) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Make a sequence, outside the scene, whose frames lie where the volumes are shown and share their voxels."""
    sequence = new_sequence("4D CT")
    for node in nodes:
        yield
        volume = yield from placed_scan(node)
        is_bent = Placement.of(node, node).matrix is None
        _add_phase(sequence, volume.name, volume, volume_node(volume) if is_bent else node)
    return sequence


def sequence_in_hu(stored: slicer.vtkMRMLSequenceNode, offset: int) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Make a sequence, outside the scene, of phases whose values have an offset, without that."""
    sequence = new_sequence(f"{stored.GetName()} in HU", stored)
    for name, frame in frames_of(stored).items():
        yield
        volume = yield from placed_scan(frame, placement_of(stored), offset)
        _add_phase(sequence, name, volume, volume_node(volume))
    return sequence


def sequence_of_folder(folder: Path, progress: Progress) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Read a DICOM folder into a sequence, outside the scene."""
    sequence = new_sequence(folder.name)
    yield from in_worker(
        "slicer.worker.tasks.load_phases",
        progress=progress,
        send=lambda name, volume: _add_phase(sequence, name, volume, volume_node(volume)),
        folder=folder,
    )
    return sequence


def _add_phase(
    sequence: slicer.vtkMRMLSequenceNode, name: str, volume: Volume, voxels: slicer.vtkMRMLScalarVolumeNode
) -> None:
    name = re.sub("[;:]", "_", name)  # these part the names in a saved scene
    if name in frames_of(sequence):
        raise InputError(f"{volume.name}: another phase is called {name!r} too. Give each its own name.")
    frame = sequence.SetDataNodeAtValue(slicer.vtkMRMLScalarVolumeNode(), name)  # empty, since it would be copied
    frame.SetName(name)
    copy_place(frame, voxels, volume)
    keep_origin(frame, volume)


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
        """The browser that plays it."""
        return browser_of(self.transforms)

    @property
    def inputs(self) -> list[slicer.vtkMRMLNode | None]:
        """The nodes that a job on it needs."""
        return [self.transforms, self.phases]

    @property
    def record(self) -> dict[str, Any]:
        """What was stored with it."""
        return read_json(self.transforms, "Record")

    @property
    def names(self) -> list[str]:
        """The names of its phases, in order."""
        return list(self.record["phases"])

    @property
    def failed(self) -> list[str]:
        """The phases that failed their checks."""
        return [name for name, phase in self.record["phases"].items() if phase["failures"]]

    def require_fresh(self) -> Steps[None]:
        """Refuse it if a phase or a transform has changed since it was made."""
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
        """The findings of one phase's registration, on the reference."""
        return unpack_findings(self.record["phases"][name].get("findings"), self.transforms.GetName())

    def flags(self) -> dict[str, Flags]:
        """The flags of the contours as they were propagated, by phase."""
        return {name: phase.get("flags", {}) for name, phase in self.record["phases"].items()}


def placed_phase(sequence: slicer.vtkMRMLSequenceNode, name: str) -> Steps[Volume]:
    """Read one phase of a sequence, where it is shown."""
    if (frame := frames_of(sequence).get(name)) is None:
        raise InputError(f"{sequence.GetName()}: its phase {name} has been removed.")
    return replace((yield from placed_scan(frame, placement_of(sequence))), name=f"phase {name}")


def phases_of(sequence: slicer.vtkMRMLSequenceNode, read: Callable[[str], Steps[Any]]) -> list[Phase]:
    """Describe the frames of a sequence as phases, which the worker can `read` by name when it needs them."""
    placement = placement_of(sequence)
    volumes = {name: local_scan(frame) for name, frame in frames_of(sequence).items()}
    scans = {name: ImageInfo(f"phase {name}", placement.grid(each.grid), each.dicom) for name, each in volumes.items()}
    return [Phase(name, scan, Callback(partial(read, name))) for name, scan in scans.items()]
