"""Make the pictures of the Slicer guide from the phantom. From Testing/: python -m standins.screenshots

With the arguments FIXED MOVING FOLDER it makes them from two scans of your own, in that folder.
"""

import sys
import tempfile
from pathlib import Path

from doses import dose_of
from helpers import distances, voxel_points
from PIL import Image, ImageDraw, ImageFont

from LungDIRLib.slicer.mrml.convert import local_volume
from LungDIRLib.tools.simulation.phantom import Phantom

from . import application
from .nodes import add, read_by_slicer, segmentation
from .views import Layout, RenderedView

WIDTH, VIEW = 500, (420, 340)
PLANES = ("Red", "Green", "Yellow")
TILES = {
    "Overlay, before": "before",
    "Checkerboard": "checkerboard",
    "Deformed grid": "grid",
    "Displacement": "displacement",
    "Volume change": "jacobian",
    "Expected error": "error",
}


class Camera:
    def __init__(self, window, layout, folder):
        self.window, self.layout, self.folder = window, layout, folder

    def panel(self, height=2 * VIEW[1]):
        self.window.settle()
        for _ in range(2):  # Slicer would scroll it
            frame = self.window.frame
            frame.resize(WIDTH, max(height, frame.heightForWidth(WIDTH), frame.sizeHint().height()))
            self.window.settle()
        return Image.fromqpixmap(self.window.frame.grab()).convert("RGB")

    def view(self, name, title=""):
        self.window.settle()
        image, font = Image.fromarray(self.layout[name].render()), ImageFont.load_default(15)
        ImageDraw.Draw(image).text((8, 5), title, "white", font, stroke_width=2, stroke_fill="black")
        return image

    def screen(self, names=PLANES[:2]):
        """The panel, and beside it some views in two rows."""
        panel = self.panel()
        views = sheet([self.view(name) for name in names], len(names) // 2)
        whole = Image.new("RGB", (panel.width + views.width, panel.height))
        whole.paste(panel)
        whole.paste(views, (panel.width, (panel.height - views.height) // 2))
        return whole

    def save(self, image, name):
        image.save(self.folder / name, optimize=True, quality=85, subsampling=0)

    def press(self, button):
        self.window.click(button)
        self.window.settle()


def sheet(pictures, columns):
    width, height = pictures[0].size
    whole = Image.new("RGB", (columns * width, len(pictures) // columns * height))
    for number, each in enumerate(pictures):
        whole.paste(each, (number % columns * width, number // columns * height))
    return whole


def review(camera):
    ui = camera.window.ui
    camera.press(ui.registerButton)
    camera.save(camera.screen(), "panel.png")
    camera.press(camera.window.panel.sections["Correction"].ui.pairPointsButton)
    camera.layout["Green"].click(camera.layout["Green"].centre)
    camera.save(camera.screen(("Red", "Green", "Red+", "Green+")), "correcting.jpg")
    camera.press(ui.overlayButton)
    camera.layout["Green"].node.JumpSliceByCentering(*middle_of(camera, camera.layout["Green"].centre))
    tiles = []
    for title, mode in TILES.items():
        camera.press(getattr(ui, f"{mode}Button"))
        if mode == "checkerboard":
            camera.press(ui.beforeButton)
        tiles.append(camera.view("Green", title))
    camera.save(sheet(tiles, 3), "review.jpg")


def middle_of(camera, point):
    """In RAS: the middle of the fixed scan, in the coronal plane of a point."""
    x, _, z = local_volume(camera.window.panel.settings.fixed).grid.corners.mean(0)
    return -x, -point[1], z


def radiotherapy(camera, scene, scratch):
    """A made-up target at the place where the review began, and a made-up course on each scan."""
    window, result = camera.window, camera.window.panel.shown_result
    fixed, moving = result.scans.values()
    here = result.focus if result.focus is not None else local_volume(fixed).grid.corners.mean(0)
    there, grid = result.fixed_to_moving(here[None])[0], local_volume(moving).grid
    points = voxel_points(grid)
    drawn = segmentation(scene, moving, GTV=distances(points, there) < 13, PTV=distances(points, there) < 22)
    drawn.SetName("Planning contours")
    drawn.CreateDefaultDisplayNodes()
    for name, colour in (("GTV", (1, 0.2, 0.2)), ("PTV", (0.2, 0.6, 1))):
        drawn.GetSegmentation().GetSegment(name).SetColor(colour)
    window.settle()
    ui = window.section("Contours")
    window.pick(ui.sideBox, f"{moving.GetName()} (moving)")
    camera.press(ui.propagateButton)
    camera.save(camera.screen(), "contours.jpg")

    ui = window.section("Accumulation")
    for name, scan, centre, gy, route in (("First", moving, there, 60, 2), ("Second", fixed, here + 25, 40, 1)):
        wash = dose_of(
            lambda at, centre=centre, gy=gy: gy / (1 + (distances(at, centre) / 35) ** 3),
            local_volume(scan).grid.resized(3),
            f"{name} course",
        )
        window.choose(ui.doseSelector, add(scene, wash.volume))
        ui.routeBox.currentIndex, ui.plannedSpin.value = route, gy // 2 if route == 2 else 8
        ui.recoverySpin.value = 25 if route == 2 else 0
        camera.press(ui.addButton)
    window.choose(ui.contoursSelector, window.panel.tabs.export.ui.contoursSelector.currentNode())
    (scratch / "limits.csv").write_text("structure,metric,limit\nGTV,Dmean,90 Gy\nPTV,Dmax,90 Gy\n")
    ui.alphaBetaText.text, ui.constraintsPathEdit.currentPath = "3", str(scratch / "limits.csv")
    camera.press(ui.sumButton)
    ui.constraintsPathEdit.currentPath = "limits.csv"
    camera.save(camera.screen(), "dose.jpg")


def main(scratch, arguments):
    application.install()
    scene = application.new_scene(scratch)
    layout = Layout(scene, RenderedView, size=VIEW)
    window = application.Window(application.load_module())
    if arguments:
        for path in arguments[1::-1]:
            read_by_slicer(scene, "vtkMRMLScalarVolumeNode", Path(path))
    else:
        for scan in (Phantom().inhale(), Phantom().exhale()):
            add(scene, scan)
    camera = Camera(window, layout, Path(arguments[2]) if arguments else application.CHECKOUT / "docs" / "images")
    window.settle()
    review(camera)
    radiotherapy(camera, scene, Path(scratch))
    window.widget.cleanup()
    layout.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, sys.argv[1:])
