"""The regression of each cell's observed values on PCs, and which slopes are more than chance."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.fields.baseline import Design, Terms
from xeof.fields.preparing.filters import slots_of
from xeof.linalg.masked import split_gaps

LONGEST_LAG = 0.2
"""The share of a record over which autocorrelations are summed."""
LEAST_INFLATION = 0.05
VALUES_PER_MODE = 5
"""A cell with fewer is fitted to one PC at a time."""


def regressions(
    values: Blocks, design: Design, pcs: Array, steps: Array, variables: Sequence[slice]
) -> tuple[Array, ...]:
    """The slope, r, degrees of freedom and p-value, as (cell, mode, lag), on (lag, row, mode) PCs.

    A cell and the PC both lose the terms of `design`, fitted at that cell's observations, which
    equals a joint fit. Autocorrelation inflates the variance of r by f = sum_k a(k) b(k), over lags
    of both signs (Bretherton et al. 1999). Here a is the PC's, and b the cell's with 0 in its gaps,
    which allows for the pairs that they break. With N observations and q terms,
    r sqrt(v / (1 - r^2)) follows Student's t with v = (N - q) / f - 1. Cost, for each lag: O(log T)
    per value, and where there are gaps one fit of the baseline for each mode.
    """
    from scipy.special import betainc

    reach = int(LONGEST_LAG * len(steps) / (1 + np.isinf(steps).sum()))
    slots = slots_of(np.minimum(steps, reach + 1), reach + 1)
    operands = {"terms": design.terms, "choice": PerCell(design.choice)}
    slope, r, spare, *own = values.map(
        _regress, pcs=pcs, slots=slots, reach=reach, **operands
    ).cells
    inflation = np.concatenate([_pooled(*(each[cells] for each in own)) for cells in variables])
    freedom = np.maximum(spare / inflation - 1, 1)
    return slope, r, freedom, betainc(freedom / 2, 0.5, 1 - r**2)


def discoveries(p_values: Array, rate: float) -> Array:
    """Which cells of each (cell, ...) map pass, at that false discovery rate.

    With the N p-values in rising order, all pass up to the last with p_i <= rate i / N (Benjamini
    and Hochberg 1995). If no cell is real, any passes in that share of maps. Cost: O(N log N).
    """
    ordered, count = np.sort(p_values, axis=0), np.isfinite(p_values).sum(axis=0)
    rank = np.arange(1, len(ordered) + 1).reshape(-1, *[1] * count.ndim)
    return p_values <= np.where(ordered * count <= rate * rank, ordered, -1).max(axis=0)


def _pooled(whole: Array, first: Array, second: Array) -> Array:
    """Each cell's inflation, drawn to the mean of all as far as their differences are chance.

    A cell that happens to resemble the PC seems as persistent as it, so its own estimate would hide
    just the cells that a test is about. Real differences show in both halves of the record. With c
    the correlation of those over the cells, less two standard errors, 2 c / (1 + c) of each is kept
    (the Spearman-Brown formula).
    """

    def mean(values: Array) -> Array:
        return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)

    both = 0 * first * second
    first, second = (own - mean(own) for own in (np.log(first) + both, np.log(second) + both))
    agreement = mean(first * second) / np.sqrt(mean(first**2) * mean(second**2) + 1e-300)
    chance = 2 / np.sqrt(np.maximum(np.isfinite(both).sum(axis=0), 1))
    sure = np.where(chance < 1, (agreement - chance).clip(0) / np.maximum(1 - chance, 1e-9), 1)
    return mean(whole) + 2 * sure / (1 + sure) * (whole - mean(whole))


def _regress(
    block: Array, pcs: Array, terms: Sequence[Terms], choice: Array, slots: Array, reach: int
) -> Partial:
    """The slope, r, the count less the terms, and the inflation: in all and in each half."""
    found, design = np.empty((6, block.shape[1], pcs.shape[2], len(pcs))), Design(terms, choice)
    for lag, series in enumerate(pcs):
        given = block + 0 * series[:, :1]
        values, seen = _residuals(given, design)
        count, squares = seen.sum(axis=0), np.einsum("ts,ts->s", values, values)
        spare = count - np.choose(choice, [own.count(seen) for own in terms])
        # What is left of a constant cell is rounding.
        squares[(squares <= 1e-24 * np.nansum(given**2, axis=0)) | (spare < 2)] = np.nan
        cells = slice(1 if len(terms) == 1 and (seen == seen[:, :1]).all() else None)
        gaps, raw = 0 * given[:, cells], np.nan_to_num(series)
        own = (_residuals(pc[:, None] + gaps, design.of_cells(cells))[0] for pc in series.T)
        normal = np.stack([each.T @ raw for each in own], axis=1)
        size, products = np.einsum("skk->sk", normal), values.T @ raw
        size = np.where(size > 1e-12 * (raw**2).sum(axis=0), size, np.nan)
        r = (products / np.sqrt(size * squares[:, None])).clip(-1, 1)
        plain = [_residuals(series, Design([own], np.zeros(len(raw.T), int)))[0] for own in terms]
        whole = np.array([own.T @ own for own in plain])[choice]
        ample = (spare >= VALUES_PER_MODE * len(raw.T))[:, None]
        slope = np.where(ample, _as_if_complete(products, normal, whole), products / size)
        found[:3, ..., lag] = slope + 0 * r, r, spare[:, None] + 0 * r
        links = _autocorrelation(plain[0], slots, reach)
        middle = int(np.median(np.flatnonzero(np.isfinite(series[:, 0])))) + 1
        for place, rows in enumerate([slice(None), slice(middle), slice(middle, None)], 3):
            inflation = 2 * _autocorrelation(values[rows], slots[rows], reach).T @ links - 1
            found[place, ..., lag] = inflation.clip(LEAST_INFLATION) + 0 * found[1, ..., lag]
    return Partial(cells=tuple(found))


def _as_if_complete(products: Array, normal: Array, whole: Array) -> Array:
    """(cell, mode) slopes on each PC alone, free of the other PCs' leak through the gaps.

    PCs that are unrelated over the record are not so over a cell's observations. So the cell is
    fitted to all of them, by its `normal` matrix, and that fit is regressed on each over the
    `whole` record. For a complete cell this changes nothing.
    """
    ridge = 1e-12 * (1 + np.trace(whole[0])) * np.eye(products.shape[1])
    joint = np.linalg.solve(normal + ridge, products[..., None])
    return (whole @ joint)[..., 0] / (np.einsum("skk->sk", whole) + 1e-300)


def _residuals(values: Array, design: Design) -> tuple[Array, Array]:
    return split_gaps(values - design.fitted(values))


def _autocorrelation(values: Array, slots: Array, reach: int) -> Array:
    """(lag, column), from 0 to `reach`, of rows that lie at `slots` on an even axis."""
    from scipy.fft import irfft, next_fast_len, rfft

    even = np.zeros((next_fast_len(np.ptp(slots) + reach + 1, real=True), values.shape[1]))
    even[slots - slots[0]] = values
    waves = rfft(even, axis=0)
    sums = irfft(waves.real**2 + waves.imag**2, len(even), axis=0)[: reach + 1]
    return sums / np.where(sums[0] > 0, sums[0], np.nan)
