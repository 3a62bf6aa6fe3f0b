"""Read a DataArray or a Dataset into blocks, and check it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial, streaming_chunks
from xeof.fields import cf, grid
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.fields.values import (
    check_extremes,
    decoded,
    label,
    warn_outside_valid_range,
)
from xeof.fields.weights import cell_areas, normalized

Dims = Hashable | Sequence[Hashable] | None


@dataclass(frozen=True)
class Source:
    """One variable as it was read."""

    data: xr.DataArray
    """Decoded, but neither masked nor transformed."""
    mask: xr.Variable | None
    per_sample: Array
    """The number of observations in each row."""
    weighting: str


@dataclass(frozen=True)
class Field:
    """The (sample x cell) matrix of the cells ever observed, masked and transformed."""

    data: xr.DataArray | xr.Dataset
    layout: Layout
    sources: tuple[Source, ...]
    values: Blocks
    count: Array
    """The number of observations of each cell."""
    area: Array
    """Mean 1, and the same sum for each variable."""
    site: Array
    """Each cell's place in the order of sorted labels. Variables on one grid share places."""
    grid: Array
    """Which grid each cell is on."""

    @property
    def per_sample(self) -> Array:
        return np.sum([source.per_sample for source in self.sources], axis=0)

    @property
    def is_complete(self) -> bool:
        """Whether all gaps are land or wholly empty samples."""
        return bool(self.count.min() == np.count_nonzero(self.per_sample))

    @property
    def rank_in_order(self) -> Array:
        """Like `site`, but distinct for all cells, with ties going by the variable's name."""
        names = [str(part.name) for part in self.layout.parts]
        return self.site * len(names) + self.layout.per_cell(np.argsort(np.argsort(names)))


def variables_of(
    data: xr.DataArray | xr.Dataset, dim: Dims
) -> tuple[list[xr.DataArray], tuple[Hashable, ...]]:
    """The variables to analyse and their sample dimensions."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"xeof needs a DataArray or a Dataset, not {type(data).__name__}, as in "
            "xeof.pca(xr.DataArray(values, dims=('time', 'x')), 3)."
        )
    dims = cf.sample_dims(data, dim)
    if isinstance(data, xr.DataArray):
        return [data], dims
    names = cf.data_variables(data, dims)
    if not names:
        raise ValueError(
            f"None of the variables {list(data.data_vars)} holds data along {list(dims)}. To "
            "analyse one anyway, select it, as in ds['sst'].eof.pca(3)."
        )
    located = cf.with_geometry(data, dims)
    return [located[name] for name in names], dims


def for_variable(option: Any, keyword: str, variable: xr.DataArray, known: Sequence[Any]) -> Any:
    """An option's value for one variable, where a mapping gives values by variable."""
    if not isinstance(option, Mapping):
        return option
    if not set(option) <= set(known):
        raise ValueError(
            f"{keyword} names {list(option)}, but the variables analysed are {list(known)}. "
            f"For example: {keyword}={{{known[0]!r}: ...}}."
        )
    return option.get(variable.name, "auto" if keyword == "weights" else None)


def load_field(
    data: xr.DataArray | xr.Dataset,
    dim: Dims = None,
    weights: Any = "auto",
    mask: Any = None,
    transform: Any = None,
    fewest_samples: int = 2,
) -> Field:
    """Read the data once. Dask arrays stay on their workers."""
    variables, dims = variables_of(data, dim)
    samples = Samples.of(data, dims)
    if samples.size < fewest_samples:
        raise ValueError(
            f"The data have {'only one' if samples.size else 'no'} time step along {list(dims)}, "
            "and EOFs need at least two. Join several, as with xr.open_mfdataset('sst_*.nc')."
        )
    names = [variable.name for variable in variables]
    grids = sorted({tuple(sorted(map(str, variable.dims))) for variable in variables})
    parts: list[Part] = []
    sources, blocks, columns = [], [], []
    for variable in variables:
        own_weights, own_mask, own_transform = (
            for_variable(option, keyword, variable, names)
            for keyword, option in (("weights", weights), ("mask", mask), ("transform", transform))
        )
        if own_transform not in (None, "log"):
            raise ValueError(f"transform={own_transform!r} must be 'log' or None.")
        space = {dim: size for dim, size in variable.sizes.items() if dim not in dims}
        areas, weighting = cell_areas(variable, space, _named(own_weights, data))
        own_mask = None if own_mask is None else boolean(_named(own_mask, data), variable, "mask")
        log = own_transform == "log"
        variable = decoded(_streamed(variable))
        variable, values, per_sample, count = _read(variable, own_mask, samples, log)

        valid = np.flatnonzero(count)
        parts.append(
            Part(
                name=variable.name,
                suffix=f"_{variable.name}" if isinstance(data, xr.Dataset) else "",
                dims=variable.dims,
                space=space,
                attrs={k: v for k, v in variable.attrs.items() if k not in cf.STALE_ATTRS},
                dtype=variable.dtype.name,
                log=log,
                valid=valid,
                start=parts[-1].cells.stop if parts else 0,
                chunks=dict(variable.variable.chunksizes) or None,
            )
        )
        sources.append(Source(variable, own_mask, per_sample, weighting))
        blocks.append(values)
        area = normalized(areas[valid], weighting) / len(valid)
        number = np.full(len(valid), grids.index(tuple(sorted(map(str, variable.dims)))))
        columns.append((count[valid], area, grid.sites(variable, list(space))[valid], number))

    count, area, site, number = map(np.concatenate, zip(*columns, strict=True))
    return Field(
        data=data,
        layout=Layout(samples, tuple(parts)),
        sources=tuple(sources),
        values=Blocks.join(blocks),
        count=count,
        area=area / area.mean(),
        site=site + number * (site.max() + 1),
        grid=number,
    )


def boolean(flags: Any, like: xr.DataArray, keyword: str) -> xr.Variable:
    """An array of True and False, or of 1, 0 and NaN, matched to the labels of `like`."""
    if not isinstance(flags, xr.DataArray):
        raise TypeError(
            f"{keyword} must be a boolean DataArray, not {flags!r:.40}, as in "
            f"{keyword}=ds['sea'] == 1."
        )
    aligned = grid.align(flags, like, keyword).variable
    if aligned.dtype == bool:
        return aligned
    if not ((aligned == 0) | (aligned == 1) | aligned.isnull()).all():
        raise ValueError(
            f"{keyword} holds values other than 0 and 1. Say which count, as in "
            f"{keyword}=ds['sea'] == 1."
        )
    return aligned == 1


def load_blocks(variable: xr.Variable, samples: Samples, log: bool) -> tuple[Blocks, Partial]:
    """The cells that hold data, with the counts by row, and by cell, and the extremes."""
    order = None if (np.diff(samples.order) > 0).all() else samples.order
    array = variable.transpose(*samples.dims, ...).data
    return Blocks.load(_Load(order, log), [array], len(samples.dims))


def _named(option: Any, data: xr.DataArray | xr.Dataset) -> Any:
    """A string may name a coordinate, or a variable of the Dataset."""
    known = data.variables if isinstance(data, xr.Dataset) else data.coords
    return data[option] if isinstance(option, str) and option in known else option


def _streamed(variable: xr.DataArray) -> xr.DataArray:
    """A variable that was opened without chunks gets some, if it is too large to load."""
    if variable.chunks is not None or variable.variable._in_memory:
        return variable
    stored = variable.encoding.get("preferred_chunks", {})
    sizes = [stored.get(dim, 1) for dim in variable.dims]
    chunks = streaming_chunks(variable.shape, 4 if variable.dtype == np.float32 else 8, sizes)
    if chunks is None:
        return variable
    lazy = variable.variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
    return variable.copy(data=lazy.data)


def _read(
    variable: xr.DataArray, mask: xr.Variable | None, samples: Samples, log: bool
) -> tuple[xr.DataArray, Blocks, Array, Array]:
    """The variable, its blocks, and the counts of observations by row and by cell."""
    nothing = ValueError(
        f"{label(variable)} has no observed value{'' if mask is None else ' where mask is True'}: "
        "nothing is left to analyse. Check da.count()."
    )
    if not variable.size:
        raise nothing
    masked = variable if mask is None else variable.copy(data=variable.variable.where(mask).data)
    blocks, ((per_sample,), (count, lows, highs)) = load_blocks(masked.variable, samples, log)
    if not count.any():
        raise nothing
    extremes = float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))
    fill = check_extremes(masked, extremes, log)
    if fill is not None:
        cleaned = variable.variable.where(variable.variable != fill)
        return _read(variable.copy(data=cleaned.data), mask, samples, log)
    warn_outside_valid_range(masked, extremes)
    return variable, blocks, per_sample, count


@dataclass(frozen=True, eq=False)
class _Load:
    """Sorts the rows of a block, drops its empty cells and takes the log."""

    order: Array | None
    log: bool

    def __call__(self, block: Array) -> tuple[Array, Partial]:
        if self.order is not None:
            block = block[self.order]
        seen = (block == block).view(np.uint8)
        count, per_sample = (seen.sum(axis=axis, dtype=np.int32) for axis in (0, 1))
        extremes = (
            np.fmin.reduce(block, axis=0).min(keepdims=True, initial=np.inf, where=count > 0),
            np.fmax.reduce(block, axis=0).max(keepdims=True, initial=-np.inf, where=count > 0),
        )
        if not count.all():
            block = block.compress(count > 0, axis=1)
        if self.log:
            with np.errstate(divide="ignore", invalid="ignore"):
                block = np.log(block)
        return block, Partial((per_sample,), (count, *extremes))
