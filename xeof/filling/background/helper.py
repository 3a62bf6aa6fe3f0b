"""A helper as the user gave it, and as it is read at the cells and the times of one variable."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, hold
from xeof.engine.chunks import CHUNK_VALUES
from xeof.fields import cf
from xeof.fields.grid import align
from xeof.fields.interpreting import interpret, reshaped, with_geometry
from xeof.fields.labels import unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import prepared, read
from xeof.fields.samples import Samples
from xeof.fields.units import plain
from xeof.fields.values import kept_where, valid_range
from xeof.filling.background.regridding import Target, located
from xeof.filling.background.timing import at_times, labels_of, named, step_of
from xeof.filling.background.views import mended, nearest_values, views_at

EXAMPLE = "as in background=model['sst']"
LARGEST = 1e19
"""Larger numbers are fill values, such as NetCDF's own."""
POINT, SUM = "xeof point", "xeof sum"


def listed(background: Any) -> list[xr.DataArray]:
    """The keyword `background` as a list of fields."""
    if isinstance(background, xr.Dataset):
        data = reshaped(background)
        times = cf.sample_candidates(data)[:1]
        data = interpret(data, times)[0] if times else with_geometry(data, [])
        maps = [name for name in cf.data_variables(data, []) if data[name].ndim > 1]
        background = [data[name] for name in dict.fromkeys(cf.data_variables(data, times) + maps)]
    elif isinstance(background, Mapping):
        pairs = background.items()
        background = [own.rename(k) if isinstance(own, xr.DataArray) else own for k, own in pairs]
    fields = list(background) if isinstance(background, list | tuple) else [background]
    if not fields or not all(isinstance(own, xr.DataArray) for own in fields):
        raise TypeError(f"background must be a DataArray, or several of them, {EXAMPLE}.")
    return list(map(reshaped, fields))


@dataclass(frozen=True)
class Reading:
    """How a helper was read for a fit, and must be for new images."""

    name: str
    units: str
    log: bool
    steps: Sequence[float]
    """In time: that of the field, and that of the helper. A static map has neither."""
    scales: Mapping[str, float]
    """Along each axis, the length that `widths` are multiples of."""
    widths: Sequence[float]

    @property
    def n_views(self) -> int:
        return 2 + len(self.widths)


@dataclass(frozen=True)
class Helper:
    reading: Reading
    layers: Sequence[xr.Variable]
    """(*sample, *axis) on its own grid, with no gaps: at the field's times, and perhaps means."""
    positions: Array
    """(axis, cell) over the field's flattened space."""
    sizes: Array
    """The `scales` in its own cells."""

    @classmethod
    def of(
        cls, given: xr.DataArray, layout: Layout, part: Part, target: Target, like: Reading | None
    ) -> Helper:
        """`layout` has the labels of the samples. A fitted model reads it `like` its own."""
        samples, units = layout.samples, str(given.attrs.get("units", ""))
        if like and like.units and units and plain(units) != plain(like.units):
            raise ValueError(
                f"{target.what} has units {units!r}, and the fit's had {like.units!r}. Convert it, "
                f"and then say so, as in helper.assign_attrs(units={like.units!r})."
            )
        helper, time = _with_time(_without_codes(prepared(given)), samples, like)
        pooled = [dim for dim in samples.dims if dim in helper.dims and dim != time]
        if pooled:
            labels = layout.array(xr.Variable(samples.dims, np.zeros(samples.shape)), None)
            helper = align(helper, labels, target.what, pooled)
        space = [dim for dim in helper.dims if dim not in (*pooled, time)]
        helper = helper.squeeze([dim for dim in space if helper.sizes[dim] == 1], drop=True)
        helper, axes = located(helper, [dim for dim in space if dim in helper.dims], target)
        steps: Sequence[float] = []
        layers = [helper]
        if time is not None:
            own = step_of(Samples.of(helper, [time]))
            steps = like.steps if like else [step_of(samples), own]
            layers = at_times(helper, time, samples, (steps[0], steps[1]), target.what)
        scales = like.scales if like else {own.name: own.scale for own in axes.values()}
        sizes = np.array([own.step and scales.get(own.name, 0) / own.step for own in axes.values()])
        positions = np.reshape([own.positions for own in axes.values()], (-1, target.grid.size))
        names = [unused(f"axis{number}", layout.taken) for number in range(len(axes))]
        ordered = (own.variable.transpose(..., *axes) for own in layers)
        arrays = [xr.Variable([*v.dims[: v.ndim - len(axes)], *names], v.data) for v in ordered]
        arrays = [_in_chunks(own, names, part, target.grid.size) for own in arrays]
        log = like.log if like else part.log and not bool((arrays[0] <= 0).any())
        reading = like or Reading(_name(given), units, log, steps, scales, [0.45, 1.0, 2.5])
        found = cls(reading, arrays, positions, sizes)
        return replace(found, layers=[found._mended(own, samples, target) for own in arrays])

    def at(self, cells: Array | slice, weights: Array, mean: bool = False) -> xr.Variable:
        """(*sample, "point", "sum") of its views at `cells`, by (layer x view, sum) `weights`.

        With `mean`, that is of its mean over the samples.
        """
        positions, total = self.positions[:, cells], None
        known = {"positions": positions, "sizes": self.sizes, "widths": self.reading.widths}
        for layer, own in zip(self.layers, np.split(weights, len(self.layers)), strict=True):
            axes = self._axes(layer)
            layer = layer.astype(np.float64).mean(set(layer.dims) - {*axes}) if mean else layer
            sizes = {POINT: positions.shape[1], SUM: weights.shape[1]}
            found = xr.apply_ufunc(
                views_at,
                layer,
                kwargs=known | {"weights": own},
                input_core_dims=[axes],
                output_core_dims=[list(sizes)],
                dask="parallelized",
                output_dtypes=[np.float64],
                dask_gufunc_kwargs={"output_sizes": sizes},
            )
            total = found if total is None else total + found
        assert total is not None
        return total

    @property
    def n_cells(self) -> int:
        return math.prod(self.layers[0].sizes[dim] for dim in self._axes(self.layers[0]))

    @property
    def n_views(self) -> int:
        return len(self.layers) * self.reading.n_views

    def _axes(self, layer: xr.Variable) -> list[Hashable]:
        return list(layer.dims[layer.ndim - len(self.sizes) :])

    def _mended(self, layer: xr.Variable, samples: Samples, target: Target) -> xr.Variable:
        axes = self._axes(layer)
        shape = tuple(layer.sizes[dim] for dim in axes)
        cell = np.zeros(target.grid.size, np.intp)
        for along, size in zip(self.positions, shape, strict=True):
            cell = cell * size + along.round().astype(np.intp).clip(0, size - 1)
        need = np.bincount(cell, target.wanted / target.wanted.sum(), int(np.prod(shape)))
        layer = np.log(layer.where(layer > 0)) if self.reading.log else layer
        found = xr.apply_ufunc(
            mended,
            layer,
            kwargs={"need": need.reshape(shape), "sizes": self.sizes},
            input_core_dims=[axes],
            output_core_dims=[axes],
            dask="parallelized",
            output_dtypes=[layer.dtype],
        )
        found = found.copy(data=hold(found.data))
        empty = found.isel(dict.fromkeys(axes, 0)).isnull().compute()
        if empty.any():
            first = np.unravel_index(empty.values.argmax(), empty.shape)
            gaps = ~np.isfinite(layer.isel(dict(zip(empty.dims, first, strict=True))).values)
            rows = samples.sort(empty.set_dims(samples.sizes)).reshape(-1, samples.shape[-1])
            span = f"has gaps at {named(labels_of(samples), rows.any(axis=0))}"
            far = nearest_values(gaps, self.sizes)[0].ravel()[cell]
            target.refuse(far & target.wanted, span if empty.dims else "has gaps")
        return found


def _name(given: xr.DataArray) -> str:
    return "" if given.name is None else str(given.name)


def _with_time(
    helper: xr.DataArray, samples: Samples, like: Reading | None
) -> tuple[xr.DataArray, Hashable]:
    """The helper with its time as a dimension, and that, or None if it is a static map."""
    ours = samples.dims[-1]
    found = [ours] if ours in helper.dims else cf.sample_candidates(helper)
    if like and like.steps and not found:
        dated = [k for k, own in helper.coords.items() if not own.ndim and cf.holds_dates(own)]
        found = [ours] if ours in helper.coords or not dated else dated[:1]
        helper = helper.expand_dims(found)
    return (with_geometry(helper, found[:1]), found[0]) if found else (helper, None)


def _without_codes(helper: xr.DataArray) -> xr.DataArray:
    """With gaps for the numbers that stand for no data. A lazy one may be far too large to read."""
    if helper.chunks or not helper.ndim:
        low, high = np.clip(valid_range(helper), -LARGEST, LARGEST)
        return kept_where(helper, (helper.variable >= low) & (helper.variable <= high))
    return read(helper, None, Samples.of(helper, helper.dims[:1]), False).source.data


def _in_chunks(layer: xr.Variable, axes: Sequence[Hashable], part: Part, cells: int) -> xr.Variable:
    """Whole images, in memory if the field is."""
    if part.chunks is None:
        return layer.compute()
    images = max(1, CHUNK_VALUES // 4 // max(cells, int(np.prod([layer.sizes[d] for d in axes]))))
    return layer.chunk({dim: -1 if dim in axes else images for dim in layer.dims})
