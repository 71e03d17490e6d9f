"""Each workflow, once: values in, values out. Every rule, default and refusal lives here or below.

The command line, Python and Slicer only load the values, call a workflow and store what it gives.
"""

from collections.abc import Iterable


def as_texts(given: object) -> list[str]:
    """Take one name or number, or several."""
    return list(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
