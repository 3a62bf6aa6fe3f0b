"""Put new data on the grid of a fit, and outputs back on the new data's own."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial
from xeof.fields import cf
from xeof.fields.grid import LABEL_PRECISION, label_order
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.fields.values import (
    check_extremes,
    decoded,
    label,
)

if TYPE_CHECKING:
    from xeof.modes.result import Result

AXES = ("latitude", "longitude")
REGRID = "Put it on the fit's grid first, as with other.interp_like(result.weights)."
SPELLINGS = (
    (r"(deg(rees?)?[_ ]?|°)?(celsius|centigrade)|(deg(rees?)?[_ ]?|°)c|^c$", "degC"),
    (r"(deg(rees?)?[_ ]?)?kelvins?|(deg(rees?)?[_ ]?|°)k|^k$", "K"),
    (r"millibars?|\bmb(ar)?\b|\bhpa\b", "hPa"),
    (r"pascals?", "Pa"),
    (r"met(er|re)s?", "m"),
    (r"\bsec(ond)?s?\b", "s"),
    (r"\bdays?\b", "d"),
    (r"\*\*|\^", ""),
    (r"\s*/\s*([a-z]+)(\d)", r" \1-\2"),
    (r"\s*/\s*([a-z]+)", r" \1-1"),
    (r"[\s.*]+", " "),
)
"""Applied in turn, these bring the usual ways to write one unit to the same text."""


@dataclass(frozen=True)
class Matched:
    """New data on the grid of a fit. Every dimension that is not the grid's counts samples."""

    layout: Layout
    """The fit's cells, with the samples, type and chunks of the new data."""
    fields: tuple[xr.Variable, ...]
    """Each variable, decoded, as (*sample, *space) in the fit's order of cells."""
    values: Blocks
    """(row x the fit's cell), with NaN for gaps and with the log taken if the fit took it."""
    given: tuple[xr.DataArray, ...]
    """Each variable, decoded, in its own order."""
    positions: tuple[dict[Hashable, tuple[Hashable, Array]], ...]
    """For each space dimension, its name in `given` and where the fit's labels are along it."""

    def restore(self, index: int, variable: xr.Variable) -> xr.DataArray:
        """An array on the grid of part `index`, with the new data's dimensions, order and labels.

        It may lack dimensions of the data, or have more, which come first.
        """
        given, positions = self.given[index], self.positions[index]
        back = {dim: np.argsort(at) for dim, (_, at) in positions.items() if _shuffles(at)}
        variable = variable.isel(back, missing_dims="ignore")
        names = [positions[dim][0] if dim in positions else dim for dim in variable.dims]
        added = {*self.layout.samples.dims, *positions} - set(given.dims)
        variable = xr.Variable(names, variable.data, variable.attrs)
        variable = variable.squeeze([dim for dim in names if dim in added])
        variable = variable.transpose(..., *given.dims, missing_dims="ignore")
        labels = given.coords.to_dataset()
        labels = labels.drop_dims(set(labels.dims) - set(variable.dims))
        return xr.DataArray(variable, labels.coords, name=given.name)

    def wrap(self, variables: Sequence[xr.Variable]) -> Any:
        """`restore` one variable for each part, as a Dataset if the fit was to one."""
        arrays = [self.restore(index, variable) for index, variable in enumerate(variables)]
        return xr.Dataset({a.name: a for a in arrays}) if self.layout.is_dataset else arrays[0]


def match(result: Result, other: xr.DataArray | xr.Dataset, masked: bool = False) -> Matched:
    """Read `other` once, on the grid of `result`. Another grid or other units are an error.

    It may be a single image, have other gaps and more dimensions, and have the grid's labels
    reordered, rounded to float32 or in the other longitude convention. If `masked`, what the fit's
    mask hid is a gap at those samples that the fit had too.
    """
    parts: list[Part] = []
    fields, blocks, given, positions = [], [], [], []
    variables = variables_for(result.layout, other)
    for part, variable in zip(result.layout.parts, variables, strict=True):
        check_units(part, variable)
        variable = decoded(variable)
        placed, where = onto_grid(variable, result.state["cell_weight" + part.suffix])
        placed = with_sample_dim(placed, list(part.space), result.layout.samples)
        if masked and (mask := moving_mask(result, part)) is not None:
            placed = _hidden(placed, mask, result.layout.samples)
        dims = [dim for dim in placed.dims if dim not in part.space]
        if not parts:
            if not placed.size:
                raise ValueError(
                    f"The new data hold no sample: their sizes are {dict(placed.sizes)}."
                )
            samples = Samples.of(placed, dims)
        if set(dims) != set(samples.dims):
            raise ValueError(
                f"{label(variable)} runs along {dims}, and {variables[0].name!r} along "
                f"{list(samples.dims)}. Give all variables the same samples."
            )
        field, values, fill = _read(placed.transpose(*samples.dims, *part.space), part, samples)
        chunks = dict(field.chunksizes) or None
        parts.append(replace(part, dims=field.dims, dtype=field.dtype.name, chunks=chunks))
        fields.append(field)
        blocks.append(values)
        given.append(variable if fill is None else variable.where(variable != fill))
        positions.append(where)
    layout = Layout(samples, tuple(parts))
    return Matched(layout, tuple(fields), Blocks.join(blocks), tuple(given), tuple(positions))


def onto_grid(
    data: xr.DataArray, grid: xr.DataArray
) -> tuple[xr.DataArray, dict[Hashable, tuple[Hashable, Array]]]:
    """`data` in the order of `grid`, and for each dimension its old name and the positions."""
    positions: dict[Hashable, tuple[Hashable, Array]] = {}
    for dim, size in grid.sizes.items():
        own = dim if dim in data.dims else _namesake(data, grid[dim])
        if own is None and size == 1:
            own, data = dim, data.expand_dims(dim)
        if own is None or data.sizes[own] != size:
            raise ValueError(
                f"{label(data)} is on another grid: it has {dict(data.sizes)}, and the fit has "
                f"{dict(grid.sizes)}. {REGRID}"
            )
        data = data if own == dim else data.rename({own: dim})
        shared = {name for name in grid.coords if name in data.coords}
        theirs, ours = (
            label_order(array.drop_vars(set(array.coords) - shared), dim) for array in (data, grid)
        )
        positions[dim] = own, theirs[np.argsort(ours)]
    data = data.isel({dim: at for dim, (_, at) in positions.items() if _shuffles(at)})
    names = [
        n for n, c in grid.coords.items() if n in grid.dims or (c.ndim and c.dtype.kind in "OU")
    ]
    pairs = [(data[name], grid[name]) for name in names if name in data.coords]
    found = [tuple(cf.find(kind, array, grid.dims) for array in (data, grid)) for kind in AXES]
    for have, wanted in (*pairs, *found):
        if have is not None and wanted is not None and not _same_labels(have, wanted):
            raise ValueError(
                f"{label(data)} is on another grid: its {have.name!r} does not align with the "
                f"fit's. {REGRID}"
            )
    return data, positions


def with_sample_dim(data: xr.DataArray, space: Sequence[Hashable], fit: Samples) -> xr.DataArray:
    """`data`, with its time as a dimension if it has just one, and with some sample dimension."""
    dims = [dim for dim in data.dims if dim not in space]
    time = fit.dims[-1]
    if time in dims or any(cf.holds_dates(data[dim]) for dim in dims):
        return data
    scalars = {name: coord for name, coord in data.coords.items() if not coord.ndim}
    dated = sorted((name for name, coord in scalars.items() if cf.holds_dates(coord)), key=str)
    if time in scalars or dated:
        name = time if time in scalars else dated[0]
        return data.expand_dims(name).assign_coords({name: scalars[name].variable.set_dims(name)})
    return data if dims else data.expand_dims(time)


def variables_for(layout: Layout, other: Any) -> list[xr.DataArray]:
    """The variable of `other` that goes with each part of a fit."""
    if not isinstance(other, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"The new data must be a DataArray or a Dataset, not {type(other).__name__}, as in "
            "result.project(ds['sst'])."
        )
    names = [part.name for part in layout.parts]
    if isinstance(other, xr.DataArray) and len(names) == 1:
        return [other]
    have = list(other.data_vars) if isinstance(other, xr.Dataset) else [other.name]
    if isinstance(other, xr.DataArray) or not set(names) <= set(have):
        raise ValueError(
            f"The fit is to {names}, and the new data hold {have}. Give "
            + (f"a Dataset with {names}." if len(names) > 1 else "one DataArray, as ds['sst'].")
        )
    located = cf.with_geometry(other, layout.samples.dims)
    return [located[name] for name in names]


def moving_mask(result: Result, part: Part) -> xr.DataArray | None:
    """The fit's mask, if it varies in time. One that does not shows in the cells with weights."""
    mask = result.state.get("analysis_mask" + part.suffix)
    return mask if mask is not None and set(mask.dims) & set(result.layout.samples.dims) else None


def check_units(part: Part, variable: xr.DataArray) -> None:
    """Raise if both state their units, and those are not the same."""

    def plain(units: Any) -> str:
        text = str(units).strip()
        for pattern, spelling in SPELLINGS:
            text = re.sub(pattern, spelling, text, flags=re.I)
        return text

    wanted, have = part.attrs.get("units"), variable.attrs.get("units")
    if wanted and have and plain(wanted) != plain(have):
        raise ValueError(
            f"{label(variable)} has units {have!r}, and the fit has {wanted!r}. Convert the values "
            f"if they differ, and then say so, as in other.assign_attrs(units={wanted!r})."
        )


def _hidden(placed: xr.DataArray, mask: xr.DataArray, fit: Samples) -> xr.DataArray:
    """`placed` with gaps where `mask` is False, at the labels of samples that they share."""
    keep = mask.variable
    for dim in (dim for dim in fit.dims if dim in mask.dims):
        if dim not in placed.dims and dim not in placed.coords:
            return placed
        labels, fitted = placed[dim].variable, mask.get_index(dim)
        own = labels.set_dims(labels.dims or (dim,)).to_index()
        # Dates of different calendars cannot be compared.
        if getattr(own, "date_type", None) != getattr(fitted, "date_type", None):
            return placed
        if dim in placed.dims and own.equals(fitted):
            continue
        if dim not in mask.indexes or dim not in placed.coords or not fitted.is_unique:
            return placed
        at = xr.Variable(labels.dims, fitted.get_indexer(own).reshape(labels.shape))
        keep = keep.isel({dim: at}) | (at < 0)
    return placed.copy(data=placed.variable.where(keep).data)


def _namesake(data: xr.DataArray, coord: xr.DataArray) -> Hashable | None:
    """The dimension that is the same axis under another name, as "latitude" is to "lat"."""
    kinds = [kind for kind in AXES if cf.is_a(kind, coord)]
    return next((d for d in data.dims for kind in kinds if cf.is_a(kind, data[d])), None)


def _shuffles(positions: Array) -> bool:
    return bool((np.diff(positions) < 0).any())


def _same_labels(have: xr.DataArray, wanted: xr.DataArray) -> bool:
    if have.dtype.kind not in "fiu" or wanted.dtype.kind not in "fiu":
        return bool(np.array_equal(have.values, wanted.values))
    difference = (have.variable.astype(np.float64) - wanted.variable).values
    size = float(abs(wanted).max()) * ("f" in have.dtype.kind + wanted.dtype.kind)
    if cf.is_a("longitude", wanted):
        difference, size = (difference + 180) % 360 - 180, 360
    return not (np.abs(difference) > LABEL_PRECISION * size).any()


def _read(
    variable: xr.DataArray, part: Part, samples: Samples
) -> tuple[xr.Variable, Blocks, float | None]:
    """The field, its blocks, and NetCDF's default fill value if that had to be made a gap."""
    analysed = part.scatter(np.ones(part.cells.stop, bool), False, bool)
    blocks, (_, (lows, highs)) = Blocks.load(
        _Select(samples.order, part.log),
        [variable.data, _repeated(analysed, variable.data)],
        len(samples.dims),
    )
    extremes = float(lows.min()), float(highs.max())
    if extremes[0] > extremes[1]:
        return variable.variable, blocks, None
    fill = check_extremes(variable, extremes, part.log)
    if fill is not None:
        cleaned = variable.copy(data=variable.variable.where(variable.variable != fill).data)
        return (*_read(cleaned, part, samples)[:2], fill)
    return variable.variable, blocks, None


def _repeated(flags: Array, like: Any) -> Any:
    """`flags` for every sample, as the same kind of array as `like`, without taking up memory."""
    return np.broadcast_to(np.asarray(flags, like=like), like.shape)


@dataclass(frozen=True, eq=False)
class _Select:
    """Sorts the rows of a block, keeps the fit's cells and takes the log."""

    order: Array
    log: bool

    def __call__(self, block: Array, analysed: Array) -> tuple[Array, Partial]:
        if not analysed[0].all():
            block = block.compress(analysed[0], axis=1)
        if _shuffles(self.order):
            block = block[self.order]
        low = np.fmin.reduce(block, axis=None, initial=np.inf)
        high = np.fmax.reduce(block, axis=None, initial=-np.inf)
        if self.log:
            with np.errstate(divide="ignore", invalid="ignore"):
                block = np.log(block)
        return block, Partial(cells=(np.array([low]), np.array([high])))
