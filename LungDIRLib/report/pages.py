"""Filling in a template."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    """Every value is escaped, so that what users typed stays text."""
    pages = Environment(
        loader=PackageLoader("LungDIRLib.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["number"] = _number
    # A file's name may hold bytes that are no text.
    return pages.get_template(template).render(**values).encode(errors="replace").decode()


def _number(value: float | None, decimals: int = 2) -> str:
    """What is not zero never shows as zero."""
    if value is None:
        return "n/a"
    if isinstance(value, int):
        return str(value)
    return f"{value:.1g}" if 1e-4 <= abs(value) < 0.5 * 10**-decimals else f"{value:.{decimals}f}"
