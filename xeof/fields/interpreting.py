"""Hang all that a Dataset says about its fields on them, as coordinates.

Each field then carries its own dates, geometry and quality, however it is selected or passed on.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.cf import dates, rules
from xeof.fields.cf.layouts import one_version, unragged
from xeof.fields.cf.quality import graders
from xeof.fields.cf.variables import described_by
from xeof.fields.weights import from_bounds
from xeof.keywords import Dims
from xeof.parameters import Data


def interpret(data: Data, dim: Dims) -> tuple[Data, tuple[Hashable, ...]]:
    """The data as their producer means them, and their sample dimensions."""
    data = reshaped(data)
    dims = cf.sample_dims(data, dim)
    return located(data, dims), dims


def reshaped(data: Data) -> Data:
    """With one place for each time and cell, and with its dates among its coordinates."""
    return one_version(data if isinstance(data, xr.DataArray) else with_dates(unragged(data)))


def with_dates(data: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the variables that date a dimension which has no dates, as WRF's do."""
    edges = described_by(data, rules.BOUNDS_ATTRS)
    series = [name for name, own in data.data_vars.items() if own.ndim == 1 and name not in edges]
    named = [name for name in series if cf.matches(rules.DATE_NAMES, name)]
    undated = {d for d in {data[name].dims[0] for name in named} if cf.dates_along(data, d) is None}
    trial = data.set_coords([name for name in named if data[name].dims[0] in undated])
    dated = {dim for dim in undated if cf.dates_along(trial, dim) is not None}
    parts = "|".join(rules.DATE_PARTS)
    return data.set_coords(
        [
            name
            for name in named
            if data[name].dims[0] in dated
            if cf.matches(parts, name) or cf.dates_of(data[name]) is not None
        ]
    )


def located(data: Data, dims: Sequence[Hashable]) -> Data:
    """With a grid that does not repeat along `dims`, and with what its companions imply."""
    data = with_geometry(data, dims)
    if isinstance(data, xr.DataArray):
        return data
    fields = [data[name] for name in cf.data_variables(data, dims)]
    data = data.set_coords([name for field in fields for name in graders(field, data)])
    data = data.assign_coords(from_bounds(data, dims))
    for dim in dims:
        if dim in data.dims:
            data = _with_spans(data, dim)
        elif dim in data.coords and not data[dim].ndim and dates.middle_name(dim) not in data:
            one = data.expand_dims([dim]).assign_coords({dim: data.variables[dim].set_dims([dim])})
            data = _with_spans(one, dim).squeeze(dim)
    return data


def _with_spans(data: xr.Dataset, dim: Hashable) -> xr.Dataset:
    spans = dates.spans_of(data, dim)
    if spans is None and data.sizes[dim] == 1:
        start, end = dates.coverage_of(data.attrs)
        # One step may have been cut from a long record, and have kept its attributes.
        spans = (np.array([start]), np.array([end])) if end - start <= 32 * dates.SLACK else None
    return data if spans is None else with_middles(data, dim, *spans)


def with_geometry(data: Data, dims: Sequence[Hashable]) -> Data:
    """Make static coordinates of the positions and the sizes of the cells."""
    variables: Any = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    edges = {name for own in variables.values() for name in cf.named_by(own, cf.BOUNDS_ATTRS)}
    sizes = described_by(data, ["cell_measures"]) if isinstance(data, xr.Dataset) else ()
    found = {}
    for name, own in variables.items():
        if name in edges or cf.matches(rules.BOUNDS_NAMES, name) or set(own.dims) <= set(dims):
            continue
        if name in data.coords and not set(own.dims) & set(dims):
            continue
        if name in sizes or any(cf.is_a(kind, data[name]) for kind in rules.GEOMETRY):
            found[name] = static(own, dims)
    data = data.assign_coords({name: own for name, own in found.items() if own is not None})
    for (first, second), power in rules.AREA_FACTORS.items():
        if {first, second} <= set(variables) and cf.find("area", data, list(data.dims)) is None:
            area = static(variables[first] * variables[second], dims)
            if area is not None:
                attrs = {"standard_name": "cell_area", **rules.DERIVED}
                data = data.assign_coords(cell_area=(area.dims, area.data**power, attrs))
    return data


def static(variable: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable | None:
    """The variable without `dims`, if it ends as it starts along them: a nest may move."""
    along = [dim for dim in dims if dim in variable.dims]
    if not along or not variable.size:
        return None if along else variable
    first, last = (variable.isel(dict.fromkeys(along, at)).compute() for at in (0, -1))
    return first if first.equals(last) else None


def with_middles(data: xr.Dataset, dim: Hashable, start: Any, end: Any) -> xr.Dataset:
    """Add the middle of each sample's span, where its label lies in another month or day."""
    stamps, name = cf.dates_along(data, dim), dates.middle_name(dim)
    if name in data.coords or stamps is None:
        return data
    if (middles := dates.misleading_middles(stamps, start, end)) is not None:
        attrs = {"long_name": "middle of the span of each sample", **rules.DERIVED}
        return data.assign_coords({name: (dim, middles, attrs)})
    data = data.copy()
    if dim in data.coords:
        data.variables[dim].encoding[rules.CHECKED] = True
    return data


def own_coords(data: xr.DataArray | xr.Dataset) -> xr.Dataset:
    """The coordinates that a result keeps: all but the quality of the values that went in."""
    fields = [data] if isinstance(data, xr.DataArray) else data.data_vars.values()
    quality = {name for field in fields for name in graders(field, field)}
    return data.coords.to_dataset().drop_vars(quality)
