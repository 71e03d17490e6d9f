"""The approval on a QA report's page. It is put on the finished page, since a review comes after the report."""

import re
from html import escape

from ..core.approval import DIAGNOSIS_ONLY, NO_SIGNATURE, Approval

ANONYMOUS_NOTE = "Patient identifiers and the names of files are left out."
_STAMP = re.compile(r'</h1>(\n<div id="approval".*?</div>)?', re.DOTALL)
_OF_TRANSFORM = re.compile(r'<meta name="transform-sha256" content="(\w+)">')


def stamped(html: str, approval: Approval | None) -> str:
    """Show under a report's title how its transform was reviewed, in place of what stood there."""
    style, lines = " open", ["<b>Not reviewed.</b> No approval is recorded for this transform."]
    shown = _OF_TRANSFORM.search(html)  # the pages of release 0.2 do not say
    if approval and shown and shown[1] != approval.transform_sha256:
        style, lines = " bad", ["<b>Out of date.</b> The transform has been changed since this report was made."]
    elif approval:
        style = f" level-{approval.level}" + " bad" * (approval.level >= DIAGNOSIS_ONLY)
        lines = [f"<b>{escape(str(approval))}.</b>"]
        if approval.comment and ANONYMOUS_NOTE not in html:
            lines.append(f"Comment: {escape(approval.comment)}")
        lines.append(f'<span class="note">{NO_SIGNATURE}</span>')
    stamp = f'<div id="approval" class="banner{style}">{"".join(f"<p>{line}</p>" for line in lines)}</div>'
    return _STAMP.sub(lambda _: f"</h1>\n{stamp}", html, count=1)
