"""Storing a person's review with a result."""

from dataclasses import replace

from ..core import InputError
from ..core.approval import Approval, transform_digest
from ..io.approvals import add_approval
from ..io.results import stored_transforms
from ..report.stamp import stamped
from ..workflows import approve as workflow
from .result import ResultLike, load


def approve(result: ResultLike, *, by: str, level: int, comment: str = "") -> Approval:
    """Record a person's review of a result, as `lungdir approve` does. It is a record, and no electronic signature.

    Args:
        result: A folder, or a result that was loaded from one, gets it at once. A new result keeps it for `save`.
        by: The reviewer's name.
        level: The accuracy level of AAPM TG-132, from 0 (aligned throughout) to 4 (not acceptable).
        comment: Such as the intended use and the region of interest.

    Example:
        >>> LungDIRLib.approve("result", by="the reviewer's name", level=1)  # doctest: +SKIP
    """
    result = load(result)
    registration, folder = result.spatial_registration, result.folder
    forward, backward = registration.forward, registration.backward
    if folder is not None:
        opened, (forward, backward) = forward, stored_transforms(folder, registration.scans)
        # Those of release 0.2 are faded when they are opened, and so differ from their files.
        if result.summary.get("rigid_outside_field_of_view") and transform_digest(opened) != transform_digest(forward):
            raise InputError(f"{folder}: its transform has been replaced since it was opened. Review it again.")
    approval = workflow.approve(forward, backward, by=by, level=level, comment=comment)
    if folder is not None:
        add_approval(folder, approval)
    result.spatial_registration = replace(registration, approval=approval)
    result.report = result.report and replace(result.report, html=stamped(result.report.html, approval))
    return approval
