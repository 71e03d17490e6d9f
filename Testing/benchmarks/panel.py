"""Time the Slicer panel on breathing-large, under the tests' stand-in for Qt.

From Testing/: python -m benchmarks.panel [ROUNDS] to register, review and correct, and
python -m benchmarks.panel jobs [NAME...] for the other jobs. LUNGDIR_TEST_DATA names the data.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import slicer
from scipy import ndimage
from standins import application
from standins.nodes import FLIP, read_by_slicer
from standins.views import Layout

import LungDIRLib
from LungDIRLib.io.records import unpacked
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.mrml.review import MODES
from LungDIRLib.slicer.mrml.settings import read_json

from .cases import Case
from .peers import timed


def opened(folder):
    case = Case(Path(os.environ["LUNGDIR_TEST_DATA"]) / "cases" / "breathing-large")
    application.install()
    scene = application.new_scene(folder)
    Layout(scene)
    window = application.Window(application.load_module())
    ui = window.ui
    for selector, path in zip((ui.fixedSelector, ui.movingSelector), case.paths(), strict=True):
        window.choose(selector, read_by_slicer(scene, "vtkMRMLScalarVolumeNode", path))
    return case, window


def time_corrections(window, rounds):
    """Put a point on each scan, 5 mm from the automatic answer, and undo that. Give the median and the longest hold."""
    ui, result, seconds = window.panel.sections["Correction"].ui, window.panel.shown_result, []
    lungs = unpacked(read_json(result.transform, "Regions"))
    inner = np.argwhere(ndimage.binary_erosion(lungs.array == 2, iterations=4))
    window.longest_hold_s = 0

    def click(point):
        """As Slicer's placing mode does."""
        slicer.mrmlScene.GetNodeByID(selection.GetActivePlaceNodeID()).AddControlPoint((point * FLIP).tolist())
        window.wait_until(lambda: "lower row" in ui.statusLabel.text or window.panel.job.running)

    def correct(point):
        click(point)
        window.wait_until(lambda: window.panel.shown_result != result or "Stopped" in ui.statusLabel.text)
        window.wait_until(lambda: not window.panel.review.busy)

    selection = slicer.mrmlScene.GetSingletonNode("Singleton", "vtkMRMLSelectionNode")
    for here in lungs.grid.to_patient(np.random.default_rng(0).choice(inner, rounds)):
        window.click(ui.pairPointsButton)
        window.settle()
        click(here)
        seconds.append(timed(partial(correct, result.fixed_to_moving(here[None])[0] + (3, 0, 4)))[1])
        assert window.ui.overlayButton.checked and window.panel.shown_result.earlier == result, ui.statusLabel.text
        window.click(ui.undoButton)
        window.settle()
    return median(seconds), window.longest_hold_s


def main(folder, rounds):
    case, window = opened(folder)
    ui, images, scene = window.ui, case.images(), slicer.mrmlScene
    window.register()  # before the library is imported here, so that the hold includes any import on the first click
    library, panel = [], []
    for _ in range(1 + rounds):  # in turn, so that both meet the same machine; the first round warms the library
        library.append(timed(lambda: LungDIRLib.register(*images))[1])
        panel.append(timed(window.register)[1])
        window.settle()
    assert [len(result.nodes) for result in ResultNodes.all_in(scene)] == [2] * (2 + rounds), ui.statusLabel.text
    library, panel = median(library[1:]), median(panel[1:])
    print(f"LungDIRLib.register, on images in memory: {library:.2f} s (median of {rounds})")
    print(f"Click to overlay: {panel:.2f} s, or {panel / library:.2f} times as long")
    print(f"Longest hold of the event loop while registering: {window.longest_hold_s:.3f} s")

    window.longest_hold_s = 0
    for mode in ("checkerboard", "before", *reversed(MODES)):  # which ends on the overlay
        if (button := getattr(ui, f"{mode}Button")).enabled and mode != "error":
            window.click(button)
            window.settle()
    print(f"Longest hold while reviewing, without drawing: {window.longest_hold_s:.3f} s")

    seconds, hold = time_corrections(window, rounds)
    print(f"Correcting click to new overlay: {seconds:.2f} s, or {seconds / library:.2f} of a registration")
    print(f"Longest hold while correcting: {hold:.3f} s")

    window.click(ui.registerButton)
    window.wait_until(lambda: ui.progressBar.value > 25)
    print(f"Cancel, until the worker is gone: {timed(lambda: window.click(ui.cancelButton))[1]:.3f} s")
    window.widget.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:2] == ["jobs"]:
            from .panel_jobs import compare_jobs

            compare_jobs(*opened(scratch), Path(scratch), sys.argv[2:])
        else:
            main(scratch, int(sys.argv[1]) if sys.argv[1:] else 5)
