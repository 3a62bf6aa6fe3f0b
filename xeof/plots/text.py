"""Labels made from users' names and units."""

import textwrap

import xarray as xr

from xeof.plots.types import Axes

LETTER_WIDTH = 0.1
"""In inches, of a title."""


def plain_text(text: object) -> str:
    r"""`text` as matplotlib will show it letter for letter, and not as a formula.

    >>> print(plain_text("$ per $100"))
    \$ per \$100
    """
    return str(text).replace("$", r"\$")


def name_of(variable: xr.DataArray) -> str:
    """The long name, or else the name."""
    return plain_text(variable.attrs.get("long_name", variable.name or ""))


def units_of(variable: xr.DataArray) -> str:
    """The units, or nothing for a pure number."""
    units = str(variable.attrs.get("units", ""))
    return "" if units == "1" else plain_text(units)


def with_units(name: str, variable: xr.DataArray) -> str:
    """`name`, followed by any units of `variable` in brackets."""
    units = units_of(variable)
    return f"{name} ({units})" if name and units else name or units


def label_at(data: xr.DataArray, dim: object, position: int) -> str:
    """One place along a dimension, such as "level = 500 hPa"."""
    value = data[dim].values[position]
    shown = f"{value:g}" if data[dim].dtype.kind == "f" else value
    return f"{plain_text(f'{dim} = {shown}')} {units_of(data[dim])}".strip()


def wrapped(title: str, ax: Axes) -> str:
    """A title in lines that are no wider than the panel's share of the page."""
    inches = ax.get_position(original=True).width * ax.figure.bbox.width / ax.figure.dpi
    width = max(32, int(inches / LETTER_WIDTH))
    lines = (textwrap.fill(line, width, break_long_words=False) for line in title.split("\n"))
    return "\n".join(lines)
