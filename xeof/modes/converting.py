"""New data on a larger grid than a fit's, or in kelvin where that is in degrees Celsius."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Partial, PerCell
from xeof.fields.grid import align
from xeof.fields.layout import Layout, Part
from xeof.fields.matching import Matched, match_each, variables_for
from xeof.fields.units import plain
from xeof.fields.values import label
from xeof.modes.fit import ModesFit

FREEZING = 273.15
COLDEST = 100
"""In kelvin. Lower values are anomalies, which are the same in degrees Celsius."""


def match_within(fit: ModesFit, other: Any) -> Matched:
    """`match` of the part of `other` that lies on the fit's grid, in the fit's units."""
    layout, variables, converted = fit.layout, [], []
    for part, variable in zip(layout.parts, variables_for(layout, other), strict=True):
        if {plain(part.units), plain(variable.attrs.get("units"))} == {"K", "degC"}:
            variable = variable.assign_attrs(units=part.units)
            converted.append(part)
        variables.append(cut_to(layout, part, variable))
    matched = match_each(layout, variables, [None] * len(variables), fit.analysis_mask)
    if not converted:
        return matched
    (warmest,) = matched.values.map(_warmest).cells
    fitted = fit.removed.baseline(layout, layout.samples)
    shift = np.zeros(len(warmest))
    for part in converted:
        if plain(part.units) == "K":
            # Without centring, the mean is in the modes.
            level = fitted.coefficients[part.cells] @ fitted.design[0]
            level += part.gather(fit.modes.patterns[part.number]) @ np.nanmean(fit.pcs, axis=0)
            shift[part.cells] = FREEZING * (level > COLDEST).any()
        else:
            shift[part.cells] = -FREEZING * (warmest[part.cells] > COLDEST).any()
    return replace(matched, values=matched.values.then(_shifted, shift=PerCell(shift)))


def cut_to(layout: Layout, part: Part, variable: xr.DataArray) -> xr.DataArray:
    """The variable at the cells of one part, if its grid has those and more."""
    try:
        cut = align(variable, layout.grids[part.number], label(variable), list(part.space))
    except ValueError:
        return variable  # It is refused later, with advice for a grid that differs.
    return cut if cut.size < variable.size else variable


def _warmest(block: Array) -> Partial:
    return Partial(cells=(np.fmax.reduce(block, axis=0),))


def _shifted(block: Array, shift: Array) -> Array:
    return block + shift
