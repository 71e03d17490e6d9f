"""Make the pictures of docs/slicer.md from the phantom. From Testing/: python -m standins.screenshots"""

import tempfile

from PIL import Image, ImageDraw, ImageFont

from . import application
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
    sheet = Image.new("RGB", (2 * view.size[0], 3 * view.size[1]))
    for number, (title, (mode, before)) in enumerate(TILES.items()):
        (ui.beforeButton if before else ui.afterButton).checked = True
        window.panel.review.choose(mode)
        window.settle()
        tile = Image.fromarray(view.render())
        font = ImageFont.load_default(15)
        ImageDraw.Draw(tile).text((8, 5), title, "white", font, stroke_width=2, stroke_fill="black")
        sheet.paste(tile, (number % 2 * view.size[0], number // 2 * view.size[1]))
    sheet.save(IMAGES / "review.jpg", quality=85, subsampling=0)

    window.click(ui.overlayButton)
    panels.append(picture(window, 760))
    sheet = Image.new("RGB", (2 * 440 + 20, max(panel.height for panel in panels)), "white")
    for number, panel in enumerate(panels):
        sheet.paste(panel, (460 * number, 0))
    sheet.save(IMAGES / "panel.png", optimize=True)
    window.widget.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
