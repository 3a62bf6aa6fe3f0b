"""What needs the correlation of a fill's errors: ensembles, and the errors of regional means."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, PerValue, blend
from xeof.fields.grid import align
from xeof.fields.labels import Maps, describe
from xeof.fields.samples import Samples
from xeof.filling.lowrank.stage import Limits, clip
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.uncertainty.correlation import Correlation, Mixture, noise, variance_of_sums

RegionWeights = xr.DataArray | xr.Dataset | None

BAND = "It covers the filling of gaps, with correlated errors. It leaves out sensor error."


@dataclass(frozen=True)
class Uncertain:
    """One filled variable, its standard errors, and their correlation."""

    lattice: Lattice
    filled: xr.Variable
    error: xr.Variable
    coverage: Array
    correlation: Correlation
    unit: float
    """The size of a typical anomaly."""

    def relative_error(self) -> Array:
        """On the lattice, in typical anomalies."""
        return self.lattice.field((self.error.fillna(0) / self.unit).astype(np.float32))

    def parts(self) -> Iterator[tuple[Mixture, Any]]:
        """Each mixture of the correlation, and its amplitude at each value of the lattice."""
        return self.correlation.parts(self.coverage, self.relative_error() ** 2)


def draw(field: Uncertain, limits: Limits, seed: int, member: int) -> xr.Variable:
    """One complete field: the fill plus its errors times correlated noise, joined to the data."""
    lattice, correlation, drawn = field.lattice, field.correlation, 0
    chunks = field.error.chunks and lattice.field(field.error).chunks
    linked = [pair for pair in enumerate(correlation.variables.tolist()) if pair[1]]
    for number, (mixture, share) in enumerate(field.parts()):
        sources = [((seed, variable, member, number), weight) for variable, weight in linked]
        drawn += noise(lattice.geometry, mixture, correlation.layers, sources, chunks) * share
    change, log = field.error * lattice.variable(drawn), lattice.part.log
    if correlation.seams is not None:
        whole: Any = shifted(field.filled, change, log, limits).where(change.notnull())
        whole = np.log(whole) if log else whole
        operands = {
            "geometry": lattice.geometry,
            "values": PerValue(lattice.field(whole / field.unit, np.nan)),
            "noise": PerValue(lattice.field((change.fillna(0) / field.unit).astype(np.float32))),
            "error": PerValue(field.relative_error()),
        }
        joined = lattice.variable(blend(lattice.geometry.tiles(), correlation.seams, operands))
        change = change + joined.astype(change.dtype) * field.unit
    return shifted(field.filled, change, log, limits)


def shifted(filled: xr.Variable, change: xr.Variable, log: bool, limits: Limits) -> xr.Variable:
    """`filled` moved by `change` in the units of the analysis. Limits spare what does not move."""
    change = change.fillna(0)
    moved: Any = filled * np.exp(change) if log else filled + change
    return clip(moved, limits).where(change != 0, filled)


def interval_ends(
    level: float, filled: Maps, errors: Maps, moves: Sequence[Callable[..., xr.Variable]]
) -> Iterator[Maps]:
    """The lower and then the upper bounds. Each variable has its own `move(filled, change)`."""
    width = NormalDist().inv_cdf((1 + level) / 2)
    for name, sign in (("lower", -1), ("upper", 1)):
        ends, long_name = [], f"{name} bound of the {level:.4g} interval"
        for own, error, move in zip(filled, errors, moves, strict=True):
            ends.append(move(own, sign * width * error))
            ends[-1].attrs = describe(long_name, "{}", own.attrs.get("units"))
        yield tuple(ends)


def region_weights(weights: Any, area: xr.DataArray, name: Hashable) -> xr.Variable:
    """The weight of each cell: its area, within a region if one is given, or as given."""
    example = "as in propagate((abs(da.lat) < 5) & (da.lon > 190))"
    if weights is None:
        return area.variable.fillna(0)
    if isinstance(weights, xr.Dataset):
        weights = weights.get(name)
    if not isinstance(weights, xr.DataArray) or not set(weights.dims) <= set(area.dims):
        raise ValueError(
            f"weights must be a DataArray along {list(area.dims)}: True inside a region, or the "
            f"weight of each cell, {example}."
        )
    # A row or a cell that was picked out must not be repeated along the dimension that it lost.
    weights = weights.expand_dims(
        [d for d in area.dims if d in {*weights.coords} - {*weights.dims}]
    )
    labelled = [dim for dim in weights.dims if dim in weights.indexes and dim in area.indexes]
    smaller = [dim for dim in labelled if weights.sizes[dim] < area.sizes[dim]]
    for dim in smaller:
        # A cut-out box is a region too.
        inside = align(area[dim].copy(data=area[dim].values), weights, "The grid", [dim]).values
        weights = weights.assign_coords({dim: inside}).reindex(
            {dim: area[dim].values}, fill_value=weights.dtype.type(0)
        )
    given = align(weights, area, "weights").variable.compute()
    own = area.variable * given if given.dtype == bool else given.where(area.variable.notnull())
    own = own.fillna(0)
    if not np.isfinite(own.values).all() or own.min() < -1e-6 * own.max() or own.max() <= 0:
        raise ValueError(
            f"weights must be finite, not negative, and above 0 at some cell with data, {example}."
        )
    return own.clip(0).astype(np.float64)


def periods(samples: Samples, freq: str | None) -> tuple[Array, Samples, Any]:
    """The period of each row, the periods as samples, and their labels if `freq` is set."""
    if freq is None:
        return np.arange(samples.size), samples, None
    dim, size = samples.dims[-1], samples.shape[-1]
    if samples.dates is None:
        raise ValueError(
            f"freq={freq!r} needs dates along {dim!r}. Leave it out, as in propagate()."
        )
    counts = (
        xr.DataArray(np.ones(size), {dim: samples.dates.values[:size]}).resample({dim: freq}).sum()
    )
    own = np.repeat(np.arange(counts.size), counts.fillna(0).values.astype(int))
    starts = counts.size * np.arange(samples.size // size)[:, None]
    order = (starts[samples.order[::size] // size] + np.arange(counts.size)).ravel()
    rows = Samples(samples.dims, (*samples.shape[:-1], counts.size), order, None, None)
    return (starts + own).ravel(), rows, counts[dim].variable


def regional_mean(
    field: Uncertain, weights: xr.Variable, missing: xr.Variable, period: Array, onto: Samples
) -> dict[str, xr.Variable]:
    """The mean of each period, and its standard error with and without the correlations.

    Under a log, a gap's mean is exp(m + s^2 / 2) and its variance mean^2 (exp(s^2) - 1). A row in
    which the region has a `missing` value, a gap left open, does not count.
    """
    lattice, part, count = field.lattice, field.lattice.part, onto.size
    values: Any = field.filled
    error: Any = field.error.fillna(0)
    if part.log:
        values = values * np.exp(error**2 / 2)
        error = (values * np.sqrt(np.expm1(error**2))).fillna(0)
    space, samples = list(part.space), lattice.samples
    sums = {
        "area": (field.error.notnull() * weights).sum(space),
        "total": (values.where(field.error.notnull(), 0) * weights).sum(space),
        "squares": ((error * weights) ** 2).sum(space),
        "missing": (missing * weights).sum(space),
    }
    rows = {name: samples.sort(row) for name, row in xr.Dataset(sums).compute().items()}
    counts = (rows["area"] > 0) & (rows["missing"] == 0)
    n_rows = np.bincount(period, counts, count)
    share = np.divide(1, rows["area"] * n_rows[period], np.zeros(len(period)), where=counts)
    # In units of the largest row's error, so that float32 neither overflows nor underflows.
    unit = float(np.max(np.sqrt(rows["squares"]) * share)) or 1.0
    scaled = error * weights * xr.Variable(samples.dims, samples.unsort(share / unit))
    amplitude = lattice.field(scaled.astype(np.float32))
    variance = np.zeros(count)
    for own, root in field.parts():
        layers = field.correlation.layers
        found = variance_of_sums(lattice.geometry, own, layers, amplitude * root, period)
        variance[: len(found)] += found
    name = part.title.removeprefix("the natural log of ")

    def mean(values: Array, long_name: str, **more: str) -> xr.Variable:
        attrs = describe(long_name, "{}", part.attrs.get("units")) | more
        values = np.where(n_rows > 0, values, np.nan).astype(part.dtype)
        return xr.Variable(onto.dims, onto.unsort(values), attrs)

    value = np.bincount(period, rows["total"] * share, count)
    independent = np.sqrt(np.bincount(period, rows["squares"] * share**2, count))
    return {
        "value": mean(value, f"weighted arithmetic mean of {name}"),
        "error": mean(
            unit * np.sqrt(variance.clip(0)), f"standard error of the mean of {name}", comment=BAND
        ),
        "independent_error": mean(
            independent, "standard error if errors were independent, which they are not"
        ),
    }
