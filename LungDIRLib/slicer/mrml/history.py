"""A result and its corrections. All are kept, and one is current: what was made from the others is stale."""

import slicer

from ...core import InputError
from .applying import applied_nodes, hand_over
from .lineage import made_from, mark_stale, unmark_stale
from .results import ResultNodes
from .settings import refer, referred

_SUPERSEDED, _CAUSE = "LungDIR.Superseded", "corrected or undone"


def add_correction(earlier: ResultNodes, later: ResultNodes) -> None:
    """Link a new correction to the result that it started from, and make it the current one."""
    refer(later.transform, "earlier", earlier.transform)
    refer(earlier.transform, "later", later.transform)
    make_current(later)


def undo(result: ResultNodes) -> ResultNodes:
    """Go back to the result that this one corrects."""
    if (earlier := result.earlier) is None:
        raise InputError(f"{result.transform.GetName()}: it corrects no result that is in the scene.")
    refer(earlier.transform, "later", result.transform)
    return make_current(earlier)


def redo(result: ResultNodes) -> ResultNodes:
    """Go on to the correction of this result that was last made or undone."""
    if (later := result.later) is None:
        raise InputError(f"{result.transform.GetName()}: no correction of it is in the scene.")
    return make_current(later)


def is_current(result: ResultNodes) -> bool:
    """Whether no other result of its line has taken its place."""
    return not result.transform.GetAttribute(_SUPERSEDED)


def line_of(result: ResultNodes) -> list[ResultNodes]:
    """The automatic result and all of its corrections that are in the scene, the oldest first."""
    return [each for each in ResultNodes.all_in(slicer.mrmlScene) if each.line == result.line]


def make_current(result: ResultNodes) -> ResultNodes:
    """Make a result the current one of its line. What was shown through another is then shown through this one."""
    for other in line_of(result):
        if other != result and is_current(other):
            other.transform.SetAttribute(_SUPERSEDED, "1")
            mark_stale(made_from(other.transform), _CAUSE)
        if other != result and applied_nodes(other):
            hand_over(other, result)
    result.transform.RemoveAttribute(_SUPERSEDED)
    sources = {node: map(ResultNodes, referred(node, "madeFrom")) for node in made_from(result.transform)}
    unmark_stale([node for node, results in sources.items() if all(map(is_current, results))], _CAUSE)
    return result
