"""Remake the pictures of the README and the tutorials: `python -m Testing.docs.pictures`. It needs Chromium."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.tools.simulation.phantom import Phantom

from .tutorials import DOCS, run_tutorial

IMAGES = DOCS / "images"
SHOWN = {"cbct": "adaptive/adaptive.png", "4d": "cycle/anatomy.png", "reirradiation": "sum/report.html"}


def before_and_after():
    """The phantom of `lungdir demo`, in the coronal plane of its tumour."""
    phantom = Phantom()
    fixed, moving = phantom.exhale(), phantom.inhale()
    warped = register_volumes(fixed, moving, device="cpu").warped()
    row = round(fixed.grid.to_index(phantom.tumour_centre_mm)[1]) + 1
    low, high = fixed.grid.bounds
    figure = Figure(figsize=(9, 3.9), facecolor="black")
    figure.subplots_adjust(left=0, right=1, bottom=0.075, top=0.91, wspace=0)
    for axes, other, title in zip(figure.subplots(1, 2), (moving, warped), ("Before", "After"), strict=True):
        green, magenta = (np.clip((scan.array[:, row].T + 1000) / 1400, 0, 1) for scan in (fixed, other))
        extent = low[0], high[0], low[2], high[2]
        axes.imshow(np.dstack([magenta, green, magenta]), origin="lower", extent=extent, interpolation="bilinear")
        axes.set_ylim(-125, 125)
        axes.set_title(title, color="white", fontsize=14)
        axes.set_axis_off()
    caption = "Simulated phantom. The fixed scan is green, the moving scan is magenta, and where they agree it is grey."
    figure.text(0.5, 0.02, caption, color="white", ha="center")
    figure.savefig(IMAGES / "before-after.jpg", dpi=110, pil_kwargs={"quality": 85})


def screenshot(page, folder):
    """The top of a page as a browser shows it, without the name of the temporary folder."""
    page.write_text(page.read_text(encoding="utf-8").replace(f"{folder}/", ""), encoding="utf-8")
    picture = page.with_suffix(".png")
    options = "--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=900,740", f"--screenshot={picture}"
    subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)
    return picture


def tutorial_picture(case, folder):
    run_tutorial(case, folder)
    shown = folder / SHOWN[case]
    picture = Image.open(screenshot(shown, folder) if shown.suffix == ".html" else shown).convert("RGB")
    picture.thumbnail((900, 1200))
    picture.save(IMAGES / f"tutorial-{case}.jpg", quality=85)


if __name__ == "__main__":
    before_and_after()
    for name in SHOWN:
        with tempfile.TemporaryDirectory() as scratch:
            tutorial_picture(name, Path(scratch))
