"""The phases of a 4D CT as a Slicer sequence, and the browser that plays it."""

import re
from collections.abc import Sequence
from pathlib import Path

import slicer

from ...errors import InputError
from ...geometry import Volume
from ...progress import Progress
from ..steps import Steps
from ..worker.running import in_worker
from .display import LUNG_WINDOW_HU, show_as
from .origins import keep_origin
from .placement import Placement
from .reading import placed_scan
from .writing import copy_place, volume_node


def frames_of(sequence: slicer.vtkMRMLSequenceNode) -> dict[str, slicer.vtkMRMLNode]:
    """By phase name, in order."""
    return {sequence.GetNthIndexValue(n): sequence.GetNthDataNode(n) for n in range(sequence.GetNumberOfDataNodes())}


def browser_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLSequenceBrowserNode | None:
    browsers = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
    return next(
        (each for each in browsers if sequence.GetID() and each.IsSynchronizedSequenceNode(sequence, True)), None
    )


def proxy_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLNode | None:
    """The node that shows the present frame."""
    browser = browser_of(sequence)
    return browser and browser.GetProxyNode(sequence)


def placement_of(sequence: slicer.vtkMRMLSequenceNode) -> Placement:
    proxy = proxy_of(sequence)
    return Placement.of(proxy, proxy) if proxy else Placement([])


def new_sequence(name: str, like: slicer.vtkMRMLSequenceNode = None) -> slicer.vtkMRMLSequenceNode:
    """Only sequences with the same kind of index play together."""
    sequence = slicer.vtkMRMLSequenceNode()
    sequence.SetName(name)
    sequence.SetIndexName(like.GetIndexName() if like else "phase")
    sequence.SetIndexUnit(like.GetIndexUnit() if like else "")
    sequence.SetIndexType(like.GetIndexType() if like else sequence.TextIndex)
    return sequence


def play_together(master: slicer.vtkMRMLSequenceNode, *others: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLNode:
    """On the browser that `master` has, or a new one. It is added to the scene if it is not there yet."""
    scene = slicer.mrmlScene
    if not scene.IsNodePresent(master):
        master.SetName(scene.GenerateUniqueName(master.GetName()))
        scene.AddNode(master)
    if is_new := (browser := browser_of(master)) is None:
        browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", f"{master.GetName()} browser")
    assert browser is not None
    for sequence in [master] * is_new + list(others):
        browser.AddSynchronizedSequenceNodeID(sequence.GetID())
    browser.SetSelectedItemNumber(max(0, browser.GetSelectedItemNumber()))
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    if is_new:
        show_as(browser.GetProxyNode(master), LUNG_WINDOW_HU)
    return browser


def sequence_of_volumes(nodes: Sequence[slicer.vtkMRMLScalarVolumeNode]) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Outside the scene. Its frames lie where the volumes are shown, and share their voxels where they can."""
    sequence = new_sequence("4D CT")
    for node in nodes:
        yield
        volume = yield from placed_scan(node)
        is_bent = Placement.of(node, node).matrix is None
        _add_phase(sequence, volume.name, volume, volume_node(volume) if is_bent else node)
    return sequence


def sequence_of_folder(folder: Path, progress: Progress) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Outside the scene."""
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
