"""The cells inside a box of longitude and latitude."""

from typing import Any

import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import flatten
from xeof.fields.layout import Part
from xeof.messages import Advice, InputError, Option

EDGE = 1e-4
"""In degrees: a cell on the edge is inside, even if its position was rounded."""


def in_region(variable: xr.DataArray, part: Part, region: Any) -> Array | bool:
    """Whether each valid cell lies within (west, east, south, north), in either convention."""
    if region is None:
        return True
    west, east, south, north = map(float, region)
    lat, lon = cf.degrees(variable, list(part.space))
    if lat is not None and lon is not None:
        width = 360 if east - west >= 360 else (east - west) % 360
        inside = (lon.variable.astype(float) - west + EDGE) % 360 <= width + 2 * EDGE
        inside = inside & (lat.variable >= south - EDGE) & (lat.variable <= north + EDGE)
        if (cells := flatten(inside, part.space)[part.valid]).any():
            return cells
    raise InputError(
        Option("region", region),
        " holds no cell that has data, a latitude and a longitude. Give the west, east, south and "
        "north edges in degrees, as in ",
        Advice("region", (120, 260, 20, 60)),
        ".",
    )
