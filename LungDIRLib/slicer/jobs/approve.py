"""Storing a person's review with a result."""

from ...core import Progress
from ...core.approval import Approval
from ...workflows import approve as workflow
from ..mrml.convert import own_transform
from ..mrml.results import ResultNodes
from ..steps import Steps
from ..worker.running import job


@job
def approve(result: ResultNodes, by: str, level: int, comment: str = "", *, progress: Progress) -> Steps[Approval]:
    """Record who reviewed a result, and the accuracy level that they gave it. Level 4 rejects it."""
    result.require_fresh()
    forward = own_transform(result.transform)
    yield
    backward = own_transform(result.inverse) if result.inverse_is_intact else None
    yield
    approval = workflow.approve(forward, backward, by=by, level=level, comment=comment)
    yield
    result.require_fresh()
    result.add_review(approval)
    return approval
