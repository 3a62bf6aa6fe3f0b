"""Put new data on the grid of a fit, and outputs back on the new data's own."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Blocks
from xeof.fields import cf
from xeof.fields.cf.dates import middle_name
from xeof.fields.grid import Placing, align, place, shuffles
from xeof.fields.interpreting import located, own_coords, reshaped
from xeof.fields.labels import Labels, SomeMaps
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Images, in_season, masks_of, prepared, read, turned
from xeof.fields.preparing.keeping import kept, kept_values, with_kept_coords
from xeof.fields.preparing.merging import along, merged
from xeof.fields.preparing.seasons import is_finer_than_seasons, season_of
from xeof.fields.samples import Samples
from xeof.fields.units import check_units
from xeof.fields.values import label


@dataclass(frozen=True)
class Matched(Images):
    """New data at the cells of a fit. Every dimension that is not the grid's counts samples."""

    given: tuple[xr.DataArray, ...]
    """Each variable as it came."""
    placings: tuple[Placing, ...]

    def restore(self, number: int, variable: xr.Variable) -> xr.DataArray:
        """An array on the grid of one part, with the new data's dimensions, order and labels.

        It may lack dimensions of the data, or have more, which come first.
        """
        given, placing = self.given[number], self.placings[number]
        back = {dim: np.argsort(at) for dim, (_, at) in placing.items() if shuffles(at)}
        variable = variable.isel(back, missing_dims="ignore")
        names = [placing[dim][0] if dim in placing else dim for dim in variable.dims]
        added = {*self.layout.samples.dims, *placing} - set(given.dims)
        variable = xr.Variable(names, variable.data, variable.attrs)
        variable = variable.squeeze([dim for dim in names if dim in added])
        variable = variable.transpose(..., *given.dims, missing_dims="ignore")
        labels = Labels(own_coords(given), (given.name,), None)
        return labels.array(variable, given.name, fresh=True)


def match(
    fit: Layout, other: Any, mask: Any = None, hidden: SomeMaps = (), fills: bool = False
) -> Matched:
    """Read `other` once, on the grid of a fit. Another grid or other units are an error.

    It may be a single image, and have other gaps and more dimensions. `mask` is its own. `hidden`
    are the fit's masks, which make gaps too, at those samples that the fit also had. `fills` is as
    for `load_field`.
    """
    variables = variables_for(fit, other)
    return match_each(fit, variables, masks_of(mask, variables, other), hidden, fills)


def match_each(
    fit: Layout,
    variables: Sequence[xr.DataArray],
    masks: Sequence[xr.Variable | None],
    hidden: SomeMaps,
    fills: bool = False,
) -> Matched:
    """`match`, given the variable and the mask that go with each part."""
    parts: list[Part] = []
    readings, placings, given = [], [], []
    for part, variable, inside in zip(fit.parts, variables, masks, strict=True):
        check_units(part, variable)
        placed, placing = _on_grid(prepared(variable), fit, part)
        dims = [dim for dim in placed.dims if dim not in part.space]
        if not parts:
            if not placed.size:
                raise ValueError(f"The new data hold no sample, with {dict(placed.sizes)}.")
            samples = Samples.of(placed, dims, fit.samples.infers_dates)
        if set(dims) != set(samples.dims):
            raise ValueError(
                f"{label(variable)} runs along {dims}, and {variables[0].name!r} along "
                f"{list(samples.dims)}. Give all variables the same samples."
            )
        placed = placed.transpose(*samples.dims, *part.space)
        if inside is not None:
            inside = inside.set_dims(dict(variable.sizes)).transpose(*variable.dims)
            inside = _on_grid(variable.copy(data=inside.data), fit, part)[0].variable
        if fills:
            placed = kept_values(placed, samples.dims)
            inside = None if inside is None else kept(inside, samples.dims)
            variable = with_kept_coords(variable, samples.dims)
        given.append(variable)
        visible = _where_fitted(placed, fit, hidden[part.number] if hidden else None)
        if inside is not None:
            visible = inside if visible is None else inside & visible
        reading = read(placed, visible, samples, part.log, part.analysed)
        if part.direction and variable.attrs.get("units") != part.units:
            reading = turned(reading, part.direction, samples, part.analysed)
        readings.append(replace(reading, source=replace(reading.source, mask=inside)))
        placings.append(placing)
        chunks = dict(placed.variable.chunksizes) or None
        parts.append(replace(part, dims=placed.dims, dtype=placed.dtype.name, chunks=chunks))
    layout = replace(fit.with_coords({}, fit.samples.dims), samples=samples, parts=tuple(parts))
    sources, values = tuple(own.source for own in readings), [own.values for own in readings]
    return Matched(layout, sources, Blocks.join(values), tuple(given), tuple(placings))


def samples_of(fit: Layout, variable: xr.DataArray) -> Samples:
    """Those that `match_each` would find, without reading a value."""
    placed, space = _on_grid(variable, fit, fit.parts[0])[0], fit.parts[0].space
    return Samples.of(placed, [d for d in placed.dims if d not in space], fit.samples.infers_dates)


def at_fitted_samples(fit: Layout, data: Any) -> Any:
    """`data` at the fit's samples, with the fit's labels for them."""
    data, dims = interpreted(data, fit), fit.samples.dims
    labels = fit.array(xr.Variable(dims, np.zeros(fit.samples.shape)), None, fresh=True)
    data = align(cast(xr.DataArray, data), labels, "data", dims)
    stale = [name for name, coord in data.coords.items() if {*coord.dims} <= {*dims} and coord.dims]
    scalars = [name for name, coord in labels.coords.items() if not coord.ndim]
    return data.drop_vars(stale).assign_coords(labels.drop_vars(scalars).coords)


def with_sample_dim(data: xr.DataArray, space: Sequence[Hashable], fit: Samples) -> xr.DataArray:
    """`data`, with its time as a dimension if it has just one, and with some sample dimension."""
    dims = [dim for dim in data.dims if dim not in space]
    time = fit.dims[-1]
    if time in dims or any(cf.holds_dates(data[dim]) for dim in dims):
        return data
    scalars = {name: coord for name, coord in data.coords.items() if not coord.ndim}
    dated = sorted((name for name, coord in scalars.items() if cf.holds_dates(coord)), key=str)
    if (middle := middle_name(time)) in scalars:
        return data.expand_dims(time).assign_coords({middle: (time, [scalars[middle].values[()]])})
    if time in scalars or dated:
        name = time if time in scalars else dated[0]
        return data.expand_dims(name).assign_coords({name: scalars[name].variable.set_dims(name)})
    return data if dims else data.expand_dims(time)


def variables_for(layout: Layout, other: Any) -> list[xr.DataArray]:
    """The variable of `other` that goes with each part of a fit."""
    names = [part.name for part in layout.parts]
    other = interpreted(merged(other, renames=layout.renames or {}), layout, True)
    if isinstance(other, xr.DataArray) and len(names) == 1:
        return [_for_part(other, layout.parts[0])]
    have = list(other.data_vars) if isinstance(other, xr.Dataset) else [other.name]
    if isinstance(other, xr.DataArray) or not set(names) <= set(have):
        raise ValueError(
            f"The fit is to {names}, and the new data hold {have}. Give "
            + (f"a Dataset with {names}." if len(names) > 1 else "one DataArray, as ds['sst'].")
        )
    return [_for_part(other[part.name], part) for part in layout.parts]


def interpreted(data: Any, fit: Layout, is_fitted: bool = False) -> Any:
    """New data as their producer means them, and as means of the fit's season if it has one.

    If `is_fitted`, a DataArray is the fit's variable whatever its name.
    """
    data, time = merged(data), fit.samples.dims[-1]
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"The new data must be a DataArray or a Dataset, not {type(data).__name__}, as in "
            "result.project(ds['sst'])."
        )
    data = reshaped(cast(Any, data))
    data = located(data, list(dict.fromkeys([*fit.samples.dims, *cf.sample_candidates(data)])))
    season = season_of(fit)
    if season is None or not is_finer_than_seasons(along(data, time), time):
        return data
    names = data.data_vars if isinstance(data, xr.Dataset) else [data.name]
    logs = {part.name: "log" for part in fit.parts if part.log and part.name in names}
    if is_fitted and isinstance(data, xr.DataArray) and fit.parts[0].log:
        logs = {data.name: "log"}
    turns = any(part.direction for part in fit.parts)
    return in_season(along(data, time), time, season, {"transform": logs}, turns)


def _for_part(variable: xr.DataArray, part: Part) -> xr.DataArray:
    """Angles get the dimension of their vectors' components, so that they lie on the fit's grid."""
    if part.direction is None or part.direction.dim in variable.dims:
        return variable
    return part.direction.doubled(variable)


def _on_grid(data: xr.DataArray, fit: Layout, part: Part) -> tuple[xr.DataArray, Placing]:
    space = list(part.space)
    placed, placing = place(data, fit.grids[part.number], label(data), space, exact=True)
    return with_sample_dim(placed, space, fit.samples), placing


def _where_fitted(placed: xr.DataArray, fit: Layout, mask: xr.Variable | None) -> Any:
    """The fit's mask at the samples that `placed` shares with it, and True at the others."""
    if mask is None or not set(mask.dims) & set(fit.samples.dims):
        return None
    for dim in [dim for dim in fit.samples.dims if dim in mask.dims]:
        if dim not in placed.dims and dim not in placed.coords:
            return None
        labels = placed[dim].variable
        own = labels.set_dims(labels.dims or (dim,)).to_index()
        fitted = fit.coords.indexes.get(dim, pd.RangeIndex(mask.sizes[dim]))
        # Dates of different calendars cannot be compared.
        if getattr(own, "date_type", None) != getattr(fitted, "date_type", None):
            return None
        if dim in placed.dims and own.equals(fitted):
            continue
        if dim not in fit.coords.indexes or dim not in placed.coords or not fitted.is_unique:
            return None
        at = xr.Variable(labels.dims, fitted.get_indexer(own).reshape(labels.shape))
        mask = mask.isel({dim: at}) | (at < 0)
    return mask
