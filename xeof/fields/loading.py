"""Read a DataArray or a Dataset into blocks, and check it."""

import zlib
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial, is_lazy, streaming_chunks
from xeof.fields import cf, grid
from xeof.fields.cf.directions import COMPONENTS, Direction, full_turn
from xeof.fields.cf.layouts import refuse_ragged
from xeof.fields.cf.limits import Possible
from xeof.fields.cf.quality import FAILED, is_among, rejections
from xeof.fields.codes import Tails, probe
from xeof.fields.interpreting import interpret, own_coords
from xeof.fields.labels import unused
from xeof.fields.layout import Layout, Part
from xeof.fields.preparing.keeping import files_of, kept, kept_values, with_kept_coords
from xeof.fields.preparing.merging import for_merged, is_dict, merged
from xeof.fields.preparing.region import in_region
from xeof.fields.preparing.seasons import seasonal_means
from xeof.fields.samples import Samples
from xeof.fields.values import (
    codes_in,
    decoded,
    kept_where,
    label,
    valid_range,
    warn_outside_valid_range,
)
from xeof.fields.weights import cell_areas, normalized
from xeof.keywords import Dims, LoadKeywords, by_variable
from xeof.parameters import Data


@dataclass(frozen=True)
class Source:
    """One variable as it was read."""

    data: xr.DataArray
    """Decoded, but neither masked nor transformed."""
    mask: xr.Variable | None
    per_sample: Array
    """The number of observations in each row."""
    checksum: int
    """Of the observations, by which a later read can tell that they have changed."""
    angles: xr.Variable | None = None
    """What `data` are the unit vectors of, if they are. It is repeated for each component."""

    @property
    def observed(self) -> xr.Variable:
        return masked(self.data.variable, self.mask)


@dataclass(frozen=True)
class Reading:
    source: Source
    values: Blocks
    count: Array
    """The number of observations of each cell."""
    checksums: Array
    """One or two for each cell that has observations."""
    extremes: tuple[float, float]
    n_codes: int = 0
    """How many values turned out to stand for no data."""


@dataclass(frozen=True)
class Images:
    """Data as a (sample x cell) matrix, masked and transformed, with NaN for gaps."""

    layout: Layout
    sources: tuple[Source, ...]
    values: Blocks

    def analysed_cells(self, part: Part) -> Array:
        """How many cells the mask leaves in, at each row."""
        samples, mask = self.layout.samples, self.sources[part.number].mask
        if mask is None:
            return np.full(samples.size, len(part.valid))
        return samples.sort((mask & part.analysed).sum(list(part.space)).set_dims(samples.sizes))

    def coverage(self, part: Part) -> Array:
        """The share of those cells that each row shows."""
        return self.sources[part.number].per_sample / np.maximum(self.analysed_cells(part), 1)


@dataclass(frozen=True)
class Field(Images):
    """The data of a fit, at the cells that were ever observed."""

    data: xr.DataArray | xr.Dataset
    count: Array
    """The number of observations of each cell."""
    area: Array
    """Mean 1, and the same sum for each variable."""
    site: Array
    """Each cell's place in the order of sorted labels. Variables on one grid share places."""
    grid: Array
    """Which grid each cell is on."""
    whole_area: Array | None = None
    """Each cell's share of its variable's area, even outside any `region`."""

    @property
    def everywhere(self) -> Field:
        """Without its `region`, which says where EOFs are taken, and not where gaps are filled."""
        whole = self.whole_area
        return self if whole is None else replace(self, area=whole / whole.mean())

    @property
    def per_sample(self) -> Array:
        return np.sum([source.per_sample for source in self.sources], axis=0)

    @property
    def is_complete(self) -> bool:
        """Whether all gaps are land or wholly empty samples."""
        return bool(self.count.min() == np.count_nonzero(self.per_sample))

    @property
    def groups(self) -> list[int]:
        """A number for each variable, which the components of a vector share."""
        return cf.vector_groups(source.data for source in self.sources)


def variables_of(data: Data, dim: Dims) -> tuple[list[xr.DataArray], tuple[Hashable, ...], Data]:
    """The variables to analyse, their sample dimensions, and all the data once interpreted."""
    data = merged(data, dim)
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"xeof needs a DataArray or a Dataset, not {type(data).__name__}, as in "
            "xeof.pca(xr.DataArray(values, dims=('time', 'x')), 3)."
        )
    data, dims = interpret(data, dim)
    if isinstance(data, xr.DataArray):
        refuse_ragged(data)
        return [data], dims, data
    names = cf.data_variables(data, dims)
    if not names:
        raise ValueError(
            f"None of the variables {list(data.data_vars)} holds data along {list(dims)}. To "
            "analyse one anyway, select it, as in ds['sst'].eof.pca(3)."
        )
    return [data[name] for name in names], dims, data


def load_field(data: Data, keywords: LoadKeywords, fewest: int = 2, fills: bool = False) -> Field:
    """The data as a matrix, or their seasonal means if `season` is given.

    For a method that `fills`, the sources are copies of any lazy data, since its result has them,
    and directions become unit vectors.
    """
    if is_dict(data) and keywords.get("season"):
        return load_field(*_each_in_season(data, keywords, fills), fewest, fills)
    data = merged(data, keywords.get("dim"))
    given = for_merged(keywords, data)
    if given.get("by") is not None:
        raise TypeError("This method takes no `by`. Fit each label, as in da.sel(model='a').")
    if given.get("season"):
        _, dims, data = variables_of(data, given.get("dim"))
        data = in_season(data, Samples.of(data, dims).dims[-1], given["season"], given, fills)
        given = given | {"dim": dims, "mask": None}
    return _load_field(data, given, fewest, fills)


def _each_in_season(fields: Any, keywords: Any, fills: bool) -> tuple[Any, Any]:
    """The fields of a dict may differ in their time steps, so each is averaged on its own."""
    means, keys = {}, ("mask", "transform")
    options = (by_variable(keywords.get(key), key, list(fields)) for key in keys)
    for (name, field), *own in zip(fields.items(), *options, strict=True):
        _, dims, field = variables_of(field, keywords.get("dim"))
        time = Samples.of(field, dims).dims[-1]
        chosen = dict(zip(keys, own, strict=True))
        means[name] = in_season(field, time, keywords["season"], chosen, fills)
    return means, keywords | {"season": None, "mask": None}


def in_season(data: Data, time: Hashable, season: str, keywords: Any, fills: bool) -> Data:
    """The seasonal means of what the keywords `mask` and `transform` make of the data."""
    own = {key: keywords.get(key) for key in ("mask", "transform")}
    field = _load_field(data, own | {"dim": time, "season": season}, 1, fills)
    return seasonal_means(field.data, field.layout, field.values, field.per_sample > 0, season)


def _load_field(data: Data, keywords: Any, fewest: int, fills: bool = False) -> Field:
    """Read the data once, with no weights unless they are asked for. Dask arrays stay lazy."""
    variables, dims, data = variables_of(data, keywords.get("dim"))
    samples = Samples.of(data, dims)
    if samples.size < fewest:
        raise ValueError(
            f"The data have {'only one' if samples.size else 'no'} time step along {list(dims)}, "
            "and EOFs need at least two. Join several, as from the files 'sst_*.nc'."
        )
    names: tuple[Hashable, ...] = tuple(variable.name for variable in variables)
    weights = by_variable(keywords.get("weights"), "weights", names)
    masks = masks_of(keywords.get("mask"), variables, data)
    masks = [None if own is None else kept(own, samples.dims) for own in masks]
    transforms = by_variable(keywords.get("transform"), "transform", names)
    parts: list[Part] = []
    regions = by_variable(keywords.get("region"), "region", names)
    bounds = by_variable(keywords.get("bounds"), "bounds", names)
    # Seasonal means are arrays of their own.
    keeps = fills and not keywords.get("season")
    coords: xr.Dataset = own_coords(data)
    component = unused("component", {*data.dims, *coords.variables, *names})
    readings, areas, whole, comments = [], [], [], []
    for number, variable in enumerate(variables):
        space = {dim: size for dim, size in variable.sizes.items() if dim not in dims}
        log, own = transforms[number] == "log", masks[number]
        variable, dropped = screened(variable) if variable.size else (variable, {})
        variable = kept_values(variable, samples.dims) if keeps else variable
        reading = read(variable, own, samples, log) if variable.size else None
        if reading is None or not reading.count.any():
            where = "".join(f" that passes {name}" for name in dropped)
            where += "" if own is None else " where mask is True"
            raise ValueError(f"{label(variable)} has no observed value{where}.")
        variable, valid = reading.source.data, np.flatnonzero(reading.count)
        warn_outside_valid_range(kept_where(variable, own), reading.extremes)
        seen = xr.Variable(list(space), reading.count.reshape(tuple(space.values())) > 0)
        area, weighting = cell_areas(variable, seen, named(weights[number], data))
        counts = {name: int(count) for name, count in xr.Dataset(dropped).compute().items()}
        counts["its valid range or fill values"] = reading.n_codes
        possible = (
            Possible.found(valid_range(variable), reading.extremes, variable.dtype)
            if bounds[number] is None
            else Possible.given(bounds[number], log)
        )
        direction, ties = None, grid.tie_breaks(variable, list(space), valid, reading.checksums)
        if fills and not log and (turn := full_turn(variable)):
            direction = Direction.of(variable, turn, component, reading.extremes, possible)
        if direction:
            axis = variable.get_axis_num(next(iter(space))) if space else variable.ndim
            doubled = replace(reading.source, data=direction.doubled(variable, axis))
            reading = turned(replace(reading, source=doubled), direction, samples)
            variable, valid = reading.source.data, np.flatnonzero(reading.count)
            space, area = {component: 2, **space}, np.tile(area, 2)
            coords = coords.assign_coords({component: COMPONENTS})
        parts.append(
            Part(
                name=variable.name,
                number=number,
                dims=variable.dims,
                space=space,
                attrs={
                    k: deepcopy(v) for k, v in variable.attrs.items() if k not in cf.STALE_ATTRS
                },
                dtype=variable.dtype.name,
                log=log,
                valid=valid,
                start=parts[-1].cells.stop if parts else 0,
                chunks=dict(variable.variable.chunksizes) or None,
                dropped={str(name): count for name, count in counts.items() if count},
                possible=None if direction else possible,
                direction=direction,
                ties=ties,
            )
        )
        readings.append(reading)
        whole.append(normalized(area[valid], weighting) / len(valid))
        inside = area[valid] * in_region(variable, parts[-1], regions[number])
        areas.append(normalized(inside, weighting) / len(valid))
        comments.append(weighting + ", and 0 outside the region" * (regions[number] is not None))

    area = np.concatenate(areas)
    area /= area.mean()
    maps = tuple(part.map(area, [], "relative area of each cell of {}", "1") for part in parts)
    for weight, comment in zip(maps, comments, strict=True):
        weight.attrs["comment"] = comment
    coords = with_kept_coords(coords, samples.dims, fills).copy(deep=True)
    attrs = deepcopy(data.attrs) if isinstance(data, xr.Dataset) else None
    files = tuple({file: 0 for variable in variables for file in files_of(variable)})
    layout = Layout(coords, names, attrs, samples, tuple(parts), maps, files=files)
    shapes = [sorted(map(str, part.dims)) for part in parts]
    distinct = sorted(set(map(tuple, shapes)))
    grids = layout.per_cell([distinct.index(tuple(shape)) for shape in shapes])
    site = np.concatenate(layout.sites)
    return Field(
        layout=layout,
        sources=tuple(reading.source for reading in readings),
        values=Blocks.join([reading.values for reading in readings]),
        data=data,
        count=np.concatenate([reading.count[reading.count > 0] for reading in readings]),
        area=area,
        site=site + grids * (site.max() + 1),
        grid=grids,
        whole_area=np.concatenate(whole),
    )


def prepared(variable: xr.DataArray) -> xr.DataArray:
    """The variable decoded, on NumPy or dask, with gaps where its quality is bad."""
    return screened(variable)[0]


def screened(variable: xr.DataArray) -> tuple[xr.DataArray, dict[str, xr.Variable]]:
    """The same, and how many values each test of quality drops, lazily if the variable is."""
    variable, dropped = _decoded(variable), {}
    quality = rejections(variable)
    for name, bad in quality.items():
        reason = variable[name].attrs.get(FAILED, str(name))
        dropped[reason] = (bad & variable.variable.notnull()).sum()
        variable = kept_where(variable, ~bad)
    return variable.drop_vars(quality), dropped


def _decoded(variable: xr.DataArray) -> xr.DataArray:
    """One that is still in its file gets chunks if it is too large."""
    stored = variable.encoding.get("preferred_chunks", {})
    sizes = [stored.get(dim, 1) for dim in variable.dims]
    itemsize = 4 if variable.dtype == np.float32 else 8
    chunks = None if variable.chunks else streaming_chunks(variable.shape, itemsize, sizes)
    corner = variable.variable[(slice(1),) * variable.ndim]
    # Two looks at an array in memory see the same bytes. Two reads of a file do not.
    if chunks and not np.shares_memory(corner[...].to_numpy(), corner[...].to_numpy()):
        lazy = variable.variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
        variable = variable.copy(deep=False, data=lazy.data)
    return decoded(_plain(variable))


def read(
    variable: xr.DataArray,
    mask: xr.Variable | None,
    samples: Samples,
    log: bool,
    cells: xr.Variable | None = None,
) -> Reading:
    """Read a `prepared` variable at the `cells` that are True, by default all that hold data."""
    visible = kept_where(variable, mask)
    blocks, ((per_sample,), (count, sums, probed, varying)) = load_blocks(
        visible.variable, samples, log, cells
    )
    source, probed = Source(variable, mask, per_sample, zlib.crc32(sums.data)), np.unique(probed)
    if not count.any():
        return Reading(source, blocks, count, sums, (np.inf, -np.inf))

    def tails() -> Tails:
        return Tails.of(load_blocks(visible.variable, samples, False, cells)[0] if log else blocks)

    codes, n_codes = codes_in(visible, probed, varying, tails, log)
    if not codes.size:
        return Reading(source, blocks, count, sums, (float(probed[0]), float(probed[-1])))
    clean = read(
        kept_where(variable, ~is_among(variable.variable, codes)), mask, samples, log, cells
    )
    return replace(clean, n_codes=clean.n_codes + n_codes)


def turned(
    reading: Reading, direction: Direction, samples: Samples, cells: xr.Variable | None = None
) -> Reading:
    """A reading of doubled angles, which has rid them of codes, as one of their unit vectors."""
    angles = reading.source.data
    source = replace(reading.source, data=direction.vectors(angles), angles=angles.variable)
    blocks, ((per_sample,), (count, *_)) = load_blocks(source.observed, samples, False, cells)
    source = replace(source, per_sample=per_sample)
    return replace(reading, source=source, values=blocks, count=count)


def load_blocks(
    variable: xr.Variable, samples: Samples, log: bool, cells: xr.Variable | None = None
) -> tuple[Blocks, Partial]:
    """The blocks, with the counts by row, the counts and checksums by cell, and extreme values."""
    order = None if (np.diff(samples.order) > 0).all() else samples.order
    variable = variable.transpose(*samples.dims, ...)
    fields = [variable.data]
    if cells is not None:
        flags = cells.transpose(*variable.dims[len(samples.dims) :]).values
        fields.append(np.broadcast_to(np.asarray(flags, like=fields[0]), variable.shape))
    return Blocks.load(_Load(order, log), fields, len(samples.dims))


def masks_of(
    mask: Any, variables: Sequence[xr.DataArray], data: xr.DataArray | xr.Dataset
) -> list[xr.Variable | None]:
    """The keyword `mask`, matched to each variable."""
    masks = by_variable(mask, "mask", [variable.name for variable in variables])
    return [
        None if own is None else boolean(named(own, data), variable, "mask")
        for own, variable in zip(masks, variables, strict=True)
    ]


def masked(given: xr.Variable, mask: xr.Variable | None) -> xr.Variable:
    return given if mask is None else given.where(mask).transpose(*given.dims)


def named(option: Any, data: xr.DataArray | xr.Dataset) -> Any:
    """The coordinate or variable that a string names, or else the option itself."""
    known = [*data.dims, *(data.variables if isinstance(data, xr.Dataset) else data.coords)]
    return data[option] if isinstance(option, str) and option in known else option


def boolean(flags: Any, like: xr.DataArray, keyword: str) -> xr.Variable:
    """An array of True and False, or of 1, 0 and NaN, matched to the labels of `like`."""
    if not isinstance(flags, xr.DataArray):
        raise TypeError(
            f"{keyword} must be a boolean DataArray, not {flags!r:.40}, as in "
            f"{keyword}=ds['sea'] == 1."
        )
    aligned = grid.align(_plain(flags), like, keyword).variable
    if aligned.dtype == bool:
        return aligned
    # A mask that was packed is only nearly 0 and 1.
    inside = abs(aligned - 1.0) < 1e-3
    if not (inside | (abs(aligned) < 1e-3) | aligned.isnull()).all():
        raise ValueError(
            f"{keyword} holds values other than 0 and 1. Say which count, as in "
            f"{keyword}=ds['sea'] == 1."
        )
    return inside


def _plain(array: xr.DataArray) -> xr.DataArray:
    """Arrays of other libraries, such as pint's or sparse's, become NumPy's."""
    known = is_lazy(array.data) or isinstance(array.data, np.ndarray)
    return array if known else array.copy(data=array.to_numpy())


@dataclass(frozen=True, eq=False)
class _Load:
    """Sorts the rows of a block, keeps the `wanted` cells or those with data, and takes the log."""

    order: Array | None
    log: bool

    def __call__(self, block: Array, wanted: Array | None = None) -> tuple[Array, Partial]:
        if wanted is not None and not wanted[0].all():
            block = block.compress(wanted[0], axis=1)
        if self.order is not None:
            block = block[self.order]
        count, per_sample = _counts(block == block)
        lows, highs = np.fmin.reduce(block, axis=0), np.fmax.reduce(block, axis=0)
        varies = lows < highs
        ends = np.array([lows[varies].min(), highs[varies].max()] if varies.any() else [])
        extremes = probe(block, lows, highs), ends
        if wanted is None and not count.all():
            block = block.compress(count > 0, axis=1)
        sums = _checksums(block)
        if self.log:
            with np.errstate(divide="ignore", invalid="ignore"):
                block = np.log(block)
        return block, Partial((per_sample,), (count, sums, *extremes))


def _counts(seen: Array) -> tuple[Array, Array]:
    """By cell and by row. Rows that are all alike, as in a complete field, are counted once."""
    if not (seen[-1] == seen[0]).all() or not (seen == seen[0]).all():
        return seen.view(np.uint8).sum(0, np.int32), seen.view(np.uint8).sum(1, np.int32)
    per_sample = np.full(len(seen), seen[0].sum())
    return seen[0] * np.int32(len(seen)), per_sample


def _checksums(block: Array) -> Array:
    """Exact sums of each cell's bits, weighted by row, so they are the same however it is cut."""
    block = block if block.strides[1] == block.itemsize else np.ascontiguousarray(block)
    weights = np.random.default_rng(0).integers(2**63, size=len(block), dtype=np.uint64) | 1
    return np.einsum("ts,t->s", block.view(np.uint32), weights)
