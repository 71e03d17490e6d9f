"""Unions and differences of structures, such as "Lung L + Lung R - GTV-1"."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core import InputError, Option, Structure
from ...core.grid import covering
from .interpolation import resampled

Term = tuple[str, Structure]


def terms_of(expression: str, structures: Sequence[Structure]) -> list[Term]:
    """Parse an expression into signed structures. Names may hold signs, so the longest name that fits is taken."""
    longest_first = sorted(structures, key=lambda structure: -len(structure.name))

    def parse(rest: str, sign: str, flags: int) -> list[Term] | None:
        for structure in longest_first:
            if match := re.match(rf"\s*{re.escape(structure.name.strip())}\s*(?:$|([+-]))", rest, flags):
                following = parse(rest[match.end() :], match[1], flags) if match[1] else []
                if following is not None:
                    return [(sign, structure), *following]
        return None

    terms = parse(expression, "+", re.NOFLAG) or parse(expression, "+", re.IGNORECASE)
    if terms is None:
        names = [", ".join(each.name for each in structures)] if structures else ["none were given", Option("contours")]
        raise InputError(
            f"{expression}: this is no structure, nor a sum or difference of some. Structures: ", *names, "."
        )
    for _, term in terms:
        if sum(structure.name == term.name for structure in structures) > 1:
            raise InputError(f"{term.name}: several structures have this name. Rename them.")
    return terms


def combined(expression: str, structures: Sequence[Structure]) -> Structure:
    """Add and subtract structures from left to right, on the voxels of the first."""
    terms = terms_of(expression, structures)
    first = terms[0][1]
    if len(terms) == 1:
        return first
    grid = covering(first.grid, np.concatenate([term.grid.corners for sign, term in terms if sign == "+"]))
    occupancy = np.zeros(grid.shape, np.uint8, order="F")
    for sign, term in terms:
        other = resampled(term, grid).occupancy_on(grid)
        occupancy = np.maximum(occupancy, other) if sign == "+" else occupancy - np.minimum(occupancy, other)
    flags = tuple(f"{term.name}: {flag}" for _, term in terms for flag in term.flags)
    return Structure(replace(first.label, name=expression.strip(), tags={}), occupancy, grid, flags).trimmed()
