"""Make the pictures of the Slicer pages from the phantom. From Testing/: python -m standins.screenshots"""

import tempfile

import numpy as np
import slicer
from doses import dose_of
from helpers import distances, voxel_points
from PIL import Image, ImageDraw, ImageFont
from PySide6.QtCore import Qt
from scipy import ndimage

from LungDIRLib.slicer.mrml.review import show_over
from LungDIRLib.tools.simulation.phantom import Phantom

from . import application
from .nodes import add, segmentation
from .pythonqt import real
from .views import RenderedView

IMAGES = application.CHECKOUT / "docs" / "images"
TILES = {
    "Overlay, before": ("overlay", True),
    "Overlay, after": ("overlay", False),
    "Checkerboard, after": ("checkerboard", False),
    "Difference, after": ("difference", False),
    "Jacobian": ("jacobian", False),
    "Arrows": ("arrows", False),
}


def picture(window, height):
    window.frame.resize(440, height)
    window.settle()
    return Image.fromqpixmap(window.frame.grab()).convert("RGB")


def tile(view, title):
    image = Image.fromarray(view.render())
    ImageDraw.Draw(image).text((8, 5), title, "white", ImageFont.load_default(15), stroke_width=2, stroke_fill="black")
    return image


def sheet(pictures, columns, gap=0):
    width, height = (max(each.size[axis] for each in pictures) + gap for axis in (0, 1))
    whole = Image.new("RGB", (columns * width - gap, len(pictures) // columns * height - gap), "white")
    for number, each in enumerate(pictures):
        whole.paste(each, (number % columns * width, number // columns * height))
    return whole


def jobs(window, view):
    """After the phantom has been registered."""
    scene, phantom, panel = slicer.mrmlScene, Phantom(), window.panel
    points, (exhale, inhale) = voxel_points(phantom.grid), panel.shown_result.scans.values()
    lungs = (np.abs(slicer.util.arrayFromVolume(exhale).T + 800) < 120) & (np.abs(points[..., :2]) < (125, 85)).all(-1)
    drawn = segmentation(scene, exhale, GTV=phantom.tumour(points, 1), Lungs=ndimage.binary_closing(lungs))
    dose = dose_of(lambda at: 60 / (1 + (distances(at, (-70, 20, -12)) / 40) ** 4), phantom.grid.resized(3), "plan")
    plan, tiles, panels = add(scene, dose.volume), [], []

    def run(name, button, side=0, **nodes):
        ui = panel.sections[name].ui
        ui.section.collapsed = False
        for selector, node in nodes.items():
            window.choose(getattr(ui, f"{selector}Selector"), node)
        if side:
            ui.sideBox.currentIndex = side
        window.click(getattr(ui, f"{button}Button"))
        window.settle()

    def take():
        panels.append(picture(window, 700).crop((0, top(), 440, window.frame.height())))
        for section in panel.sections.values():
            section.ui.section.collapsed = True

    def top():
        return real(window.ui.jobsBox).y()

    window.ui.resultSection.collapsed = window.ui.landmarksSection.collapsed = True
    view.node.JumpSliceByCentering(-45, -20, -5)
    run("Qa", "errorMap")
    tiles.append(tile(view, "Expected error"))
    panel.sections["Qa"].ui.section.collapsed = True
    run("Contours", "propagate", 1, contours=drawn)
    run("Ventilation", "estimate")
    tiles.append(tile(view, "Ventilation, by Jacobian"))
    take()
    run("Dose", "warp", 1, dose=plan)
    tiles.append(tile(view, "A made-up dose, warped to inhale"))
    run("Dvh", "measure", dose=plan, contours=drawn)
    take()
    for row in range(2):
        panel.sections["FourD"].ui.volumeList.item(row).setCheckState(Qt.Checked)
    window.choose(panel.sections["FourD"].ui.contoursSelector, drawn)
    panel.sections["FourD"].ui.referenceBox.currentText = exhale.GetName()
    run("FourD", "registerPhases")
    show_over(slicer.util.getNode("MIP"))
    tiles.append(tile(view, f"MIP of {exhale.GetName()} and {inhale.GetName()}"))
    take()
    sheet(tiles, 2).save(IMAGES / "maps.jpg", quality=85, subsampling=0)
    sheet(panels, 3, 20).save(IMAGES / "jobs.png", optimize=True)


def main(folder):
    application.install()
    view = RenderedView(application.new_scene(folder))
    window = application.Window(application.load_module())
    ui = window.ui
    window.widget.logic.loadPhantom()
    ui.optionsSection.collapsed = False
    panels = [picture(window, 760)]
    ui.optionsSection.collapsed = True
    window.register()

    view.node.JumpSliceByCentering(-45, -20, -5)
    tiles = []
    for title, (mode, before) in TILES.items():
        (ui.beforeButton if before else ui.afterButton).checked = True
        window.panel.review.choose(mode)
        window.settle()
        tiles.append(tile(view, title))
    sheet(tiles, 2).save(IMAGES / "review.jpg", quality=85, subsampling=0)

    window.click(ui.overlayButton)
    panels.append(picture(window, 760))
    sheet(panels, 2, 20).save(IMAGES / "panel.png", optimize=True)
    jobs(window, view)
    window.widget.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
