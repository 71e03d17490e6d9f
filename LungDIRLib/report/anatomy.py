"""The pictures of the anatomy that `4d`, `ventilation` and `adapt` leave, as PNG files. They name no patient."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..core import AIR_HU, Array, Contoured, Provenance, Structure, Volume
from ..core.structure import FULL, INSIDE
from ..quality.error_map import values_at
from .pictures import Box, Picture, Scale, View, box_around, middle_of_a_lung, point_within, width_for
from .targets import pictured_targets

_MOST_TARGETS, _MOST_NAMES = 4, 18
_WIDTH_INCHES, _KEY_INCHES, _CAPTION_INCHES = 9.0, 2.2, 0.35
_HALO = [patheffects.withStroke(linewidth=2.4, foreground="black", alpha=0.6)]
Row = tuple[str, View]


def cycle_picture(
    maximum: Volume, itvs: Sequence[Structure], mean: Volume, contours: Sequence[Contoured], made: Provenance
) -> bytes:
    """Show a 4D CT's `mean` image with the contours on it, and each ITV on the maximum intensity projection."""
    itvs = [each for each in itvs if each.volume_ml]
    centre = point_within(itvs[0]) if itvs else _in_lung(mean)
    rows = [(f"The {mean.name} image", View.through(centre, mean).outlined(_structures(contours)))]
    for itv in itvs[:_MOST_TARGETS]:
        view = View.through(point_within(itv), maximum, _around(itv)).outlined([itv])
        rows.append((f"{itv.name}, {itv.volume_ml:.1f} mL, on the maximum intensity projection of all phases", view))
    if not itvs:
        rows.append(("Maximum intensity projection of all phases", View.through(centre, maximum)))
    return _png("4D CT" + f": the first {_MOST_TARGETS} of {len(itvs)} ITVs" * bool(itvs[_MOST_TARGETS:]), rows, made)


def ventilation_picture(exhale: Volume, by_jacobian: Volume, by_hu: Volume, mask: Volume, made: Provenance) -> bytes:
    """Show both surrogates of ventilation on the exhale scan, on one scale."""
    lungs = Volume(mask.array > 0, mask.grid)
    highest = max(np.percentile(each.array[lungs.array], 98) for each in (by_jacobian, by_hu))
    scale = Scale("viridis", 0, max(0.2, np.ceil(5 * highest) / 5), "volume gained / exhale volume")
    ends = lungs.grid.to_patient(np.argwhere(lungs.array[::3, ::3, ::3]) * 3)
    plain = View.through(middle_of_a_lung(lungs), exhale, (ends.min(0) - 40, ends.max(0) + 40))
    maps = {"By the Jacobian": by_jacobian, "By the change in HU": by_hu}
    rows = [(caption, plain.washed(values, scale, within=lungs)) for caption, values in maps.items()]
    return _png("Surrogates of ventilation, on the exhale scan", rows, made)


def adaptive_picture(
    ct: Volume, cone_beam: Volume, contours: Sequence[Contoured], not_seen: Structure, is_fixed: bool, made: Provenance
) -> bytes:
    """Show the adaptive CT with its contours, and over the cone-beam CT. `is_fixed` is said of the planning CT."""
    targets = pictured_targets(structures := _structures(contours))
    centre = point_within(targets[0]) if targets else cone_beam.grid.corners.mean(0)
    unseen = Volume(not_seen.occupancy, not_seen.grid)
    shaded = View.through(centre, ct).washed(unseen, Scale("Wistia", 0, FULL), least=INSIDE, opacity=0.25)
    scans = [("cone-beam CT", _on_grey_scale_of(ct, cone_beam)), ("adaptive CT", ct)]
    (first, green), (second, magenta) = scans[::-1] if is_fixed else scans
    overlay = View.through(centre, green, cone_beam.grid.bounds).overlaid(magenta)
    rows = [
        (
            "The adaptive CT, shaded where the cone-beam CT saw nothing",
            replace(shaded, scale=None).outlined(structures),
        ),
        (f"The {first} in green and the {second} in magenta, with their grey scales matched", overlay),
    ]
    for target in targets[:_MOST_TARGETS]:
        view = View.through(point_within(target), cone_beam, _around(target)).outlined([target])
        rows.append((f"The propagated {target.name} on the cone-beam CT", view))
    return _png("The planning CT, deformed to the cone-beam CT", rows, made)


def _on_grey_scale_of(ct: Volume, cone_beam: Volume) -> Volume:
    """Match lung and soft tissue, or the cone-beam CT's offset in HU would look like a misalignment."""
    sample = cone_beam.cropped(np.s_[::4, ::4, ::4])
    true = values_at(ct, sample.grid.to_patient(np.moveaxis(np.indices(sample.grid.shape), 0, -1)))
    tissues = [(true > low) & (true < high) & (sample.array > AIR_HU) for low, high in ((-900, -600), (-100, 100))]
    if not all(each.any() for each in tissues):
        return cone_beam
    (lung, soft), (true_lung, true_soft) = ([np.median(hu[each]) for each in tissues] for hu in (sample.array, true))
    slope = float((true_soft - true_lung) / max(soft - lung, 100))
    return replace(cone_beam, array=(cone_beam.array.astype(np.float32) - float(soft)) * slope + float(true_soft))


def _structures(contours: Sequence[Contoured]) -> list[Structure]:
    return [each for each in contours if isinstance(each, Structure)]


def _around(structure: Structure) -> Box:
    return box_around(centre := point_within(structure), width_for(structure, centre))


def _in_lung(scan: Volume) -> Array:
    """Without a mask, by the values that lung has."""
    coarse = scan.cropped(np.s_[::4, ::4, ::2])
    like_lung = (coarse.array > -900) & (coarse.array < -500)
    return middle_of_a_lung(Volume(like_lung, coarse.grid)) if like_lung.any() else scan.grid.corners.mean(0)


def _png(title: str, rows: Sequence[Row], made: Provenance) -> bytes:
    lines = [made.marked(title), *(part for line in made.statements for part in textwrap.wrap(line, 130))]
    aspects = [[np.divide(*picture.plane.size) for picture in view.pictures] for _, view in rows]
    heights = [0.1 + 0.25 * len(lines), *(_WIDTH_INCHES / sum(row) + _CAPTION_INCHES for row in aspects)]
    width, height = _WIDTH_INCHES + _KEY_INCHES, sum(heights) + 0.1
    figure, tops = Figure(figsize=(width, height), dpi=110), height - np.cumsum(heights)

    def write(text: str, top: float, **style: Any) -> None:
        figure.text(0.1 / width, top / height, text, va="top", parse_math=False, **style)

    def place(left: float, top: float, across: float, down: float) -> Any:
        return figure.add_axes((left / width, (top - down) / height, across / width, down / height))

    write(lines[0], height - 0.12, weight="bold", size=12, color="#b3261e" if made.failed else "black")
    write("\n".join(lines[1:]), height - 0.4, size=9)
    for (caption, view), row, top in zip(rows, aspects, tops - _CAPTION_INCHES, strict=False):
        write(textwrap.shorten(caption, 130, placeholder="..."), top + 0.22)
        down, left = _WIDTH_INCHES / sum(row), 0.1
        for picture, aspect in zip(view.pictures, row, strict=True):
            _draw(place(left, top, aspect * down - 0.04, down), picture)
            left += aspect * down
        _draw_key(place(left + 0.05, top, 0.18, down), view)
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _draw(axes: Any, picture: Picture) -> None:
    axes.imshow(picture.rgb)
    axes.set_autoscale_on(False)
    axes.set_axis_off()
    for outline in picture.outlines:
        for line in outline.lines:
            axes.plot(*line.T, color=outline.colour, linewidth=1.1, path_effects=_HALO)
    for letter, place in zip(picture.plane.letters, [(0.03, 0.5), (0.97, 0.5), (0.5, 0.95), (0.5, 0.04)], strict=True):
        style = {"ha": "center", "va": "center", "color": "#ffe066", "size": 8, "path_effects": _HALO}
        axes.text(*place, letter, transform=axes.transAxes, **style)


def _draw_key(axes: Any, view: View) -> None:
    if scale := view.scale:
        axes.figure.colorbar(ScalarMappable(Normalize(scale.low, scale.high), scale.colours), axes, label=scale.unit)
        return
    axes.set_axis_off()
    if shown := view.legend[:_MOST_NAMES]:
        lines = [Line2D([], [], color=each.colour, path_effects=_HALO) for each in shown]
        names = [each.name if len(each.name) <= 26 else f"{each.name[:24]}..." for each in shown]
        legend = axes.legend(
            lines, names, loc="upper left", fontsize=7.5, labelspacing=0.15, frameon=False, borderpad=0
        )
        for name in legend.get_texts():
            name.set_parse_math(False)
