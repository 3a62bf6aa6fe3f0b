"""What is done to anomalies once the baseline is gone: the global mean, and a band-pass."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.linalg.masked import split_gaps

Band = tuple[float | None, ...]
"""The shortest and the longest period that pass. None is no limit."""
STEEPNESS = 8


def less_global_mean(anomalies: Blocks, area: Array, variable: Array) -> Blocks:
    """A view less each variable's mean over the observed cells of each image, weighted by `area`.

    A variable whose areas are all 0 stays as it is. Cost: one pass.
    """
    weights = area[:, None] * (variable[:, None] == np.arange(variable.max() + 1))
    total, seen = anomalies.map(_sums, weights=PerCell(weights)).sums
    means = total / np.where(seen > 0, seen, 1)
    return anomalies.then(_subtract, means=means, variable=PerCell(variable))


def band_passed(anomalies: Blocks, steps: Array, bands: Sequence[Band], variable: Array) -> Blocks:
    """A view of each cell's series with only the periods, in steps, of its variable's band.

    The gain at period P is 1 / (1 + (shortest / P)^8) / (1 + (P / longest)^8), that of Butterworth
    filters of order 4 run forwards and backwards: a half at each limit, and no shift of phase. It
    acts on the cosine transform, which mirrors the record at its ends. Gaps and absent steps are
    bridged by straight lines, and stay gaps. Cost: O(log T) per value.
    """
    starts = np.flatnonzero(np.append(True, np.isinf(steps)))
    runs = np.split(slots_of(steps, 1), starts[1:])
    records = [(start, run - run[0]) for start, run in zip(starts, runs, strict=True)]
    limits = np.array([[short or 0, long or np.inf] for short, long in bands], np.float64)
    return anomalies.then(_filter, records=records, limits=PerCell(limits[variable]))


def slots_of(steps: Array, apart: int) -> Array:
    """Each row's place on an even axis, on which unrelated rows lie that far `apart`."""
    whole = np.where(np.isinf(steps), apart, np.maximum(np.rint(steps), 1))
    return np.append(0, whole.cumsum()).astype(np.intp)


def spread_of(anomalies: Blocks) -> Array:
    """The root mean square of each cell, with divisor count - 1."""
    return anomalies.map(_spread).cells[0]


def _sums(block: Array, weights: Array) -> Partial:
    return Partial(tuple(own @ weights for own in split_gaps(block)))


def _subtract(block: Array, means: Array, variable: Array) -> Array:
    return block - means[:, variable]


def _spread(block: Array) -> Partial:
    values, seen = split_gaps(block)
    return Partial(cells=(np.sqrt((values**2).sum(axis=0) / np.maximum(seen.sum(axis=0) - 1, 1)),))


def _filter(block: Array, records: Sequence[tuple[int, Array]], limits: Array) -> Array:
    from scipy.fft import dct, idct

    filtered = np.empty(block.shape)
    distinct, which = np.unique(limits, axis=0, return_inverse=True)
    for start, slots in records:
        rows, size = slice(start, start + len(slots)), slots[-1] + 1
        even = np.full((size, block.shape[1]), np.nan)
        even[slots] = block[rows]
        frequency = np.maximum(np.arange(size), 1e-9)[:, None] / (2 * size)
        gain = 1 / (1 + (distinct[:, 0] * frequency) ** STEEPNESS)
        gain /= 1 + (distinct[:, 1] * frequency) ** -STEEPNESS
        waves = dct(_bridged(even), axis=0, norm="ortho") * gain[:, which.ravel()]
        filtered[rows] = idct(waves, axis=0, norm="ortho")[slots]
    return filtered + 0 * block


def _bridged(series: Array) -> Array:
    place = np.arange(len(series))
    for column in series.T if np.isnan(series).any() else ():
        known = column == column
        column[:] = np.interp(place, place[known], column[known]) if known.any() else 0
    return series
