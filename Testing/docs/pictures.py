"""Remake the pictures of the README and the tutorials: `python -m Testing.docs.pictures`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.tools.simulation.phantom import Phantom

IMAGES = Path(__file__).parents[2] / "docs" / "images"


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


if __name__ == "__main__":
    before_and_after()
