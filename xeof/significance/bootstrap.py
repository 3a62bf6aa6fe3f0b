"""How modes vary when the record is resampled in blocks of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell, thread_map
from xeof.linalg.masked import split_gaps
from xeof.significance.spectrum import Refit

SPARE_MODES = 2
"""A mode may change places with one just past the last."""


@dataclass(frozen=True)
class Resampled:
    """The modes of each resample, in the order and with the signs of the fit's."""

    variance: Array
    """(resample, mode)"""
    total: Array
    sums: Array
    """(mode, sample, resample): a resample's PC, summed over its copies of each sample."""
    squares: Array
    """The same for the square of the PC."""


def block_length(memory: float, n_samples: int) -> int:
    """The best length for circular blocks of red noise (Politis and White 2004).

    It is (1.5 T)^(1/3) (2 r / (1 - r^2))^(2/3), and here at most a fifth of the record.
    """
    memory = min(abs(memory), 0.99)
    best = (1.5 * n_samples * (2 * memory / (1 - memory**2)) ** 2) ** (1 / 3)
    return max(1, min(round(best), n_samples // 5))


def widened(alpha: float, count: int, block: int, memory: float, n_samples: int) -> list[float]:
    """The quantiles of `count` resamples that enclose the truth with probability 1 - `alpha`.

    Plain percentiles fall short (Hesterberg 2015). Blocks of b miss a share b / T of the variance
    about the record's own mean. Their joins cut a share 2 p (1 - p^b) / (b (1 - p^2)), where p is
    the correlation of products, the square of `memory`. What remains is known to about 1.5 T / b
    degrees of freedom. Lastly, the k-th of n resamples lies at k / (n + 1).
    """
    from scipy.special import ndtr, stdtrit

    link = min(abs(memory), 0.99) ** 2
    kept = (1 - block / n_samples) * (1 - 2 * link * (1 - link**block) / (block * (1 - link**2)))
    tail = ndtr(stdtrit(1.5 * n_samples / block - 1, alpha / 2) / np.sqrt(kept))
    low = max(0.0, float(tail * (count + 1) - 1) / (count - 1))
    return [low, 1 - low]


def draw_rows(n_samples: int, block: int, count: int, rng: np.random.Generator) -> Array:
    """(resample, sample) row numbers, in runs of `block` that wrap round the record's end."""
    starts = rng.integers(n_samples, size=(count, -(-n_samples // block), 1))
    return ((starts + np.arange(block)) % n_samples).reshape(count, -1)[:, :n_samples]


def resample(
    refit: Refit,
    matrix: Array,
    area: Array,
    steps: Array,
    left_out: Array,
    pcs: Array,
    draws: Sequence[Array],
    tick: Callable[[], object],
) -> Resampled:
    """Refit each draw of rows, and pair its modes with `pcs` so that they correlate best.

    `left_out` is each row's sum of squares that `matrix` lacks, which counts towards the total.
    """
    from scipy.optimize import linear_sum_assignment

    n_samples, n = pcs.shape

    def one(rows: Array) -> tuple[Array, float, Array, Array]:
        drawn = matrix[rows]
        values, seen = split_gaps(drawn)
        drawn -= values.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        own_steps = np.where(np.diff(rows) == 1, np.append(steps, np.inf)[rows[:-1]], np.inf)
        variance, total, series = refit(drawn, area, own_steps, n + SPARE_MODES)
        likeness = pcs[rows].T @ series
        modes, partners = linear_sum_assignment(np.abs(likeness), maximize=True)
        series = series[:, partners] * np.copysign(1, likeness[modes, partners])
        sums, squares = (
            np.array([np.bincount(rows, column, n_samples) for column in terms.T], np.float32)
            for terms in (series, series**2)
        )
        tick()
        return variance[partners], total + left_out[rows].sum() / (n_samples - 1), sums, squares

    variance, total, sums, squares = zip(*thread_map(one, draws), strict=True)
    return Resampled(np.array(variance), np.array(total), np.stack(sums, -1), np.stack(squares, -1))


def ratio_interval(estimate: Array, resampled: Array, quantiles: Sequence[float]) -> Array:
    """(quantile, mode): the quantiles of the resamples, rescaled to put their median on `estimate`.

    Repeated samples inflate every eigenvalue, so only the spread is of use.
    """
    limits = np.quantile(resampled, [0.5, *quantiles], axis=0)
    return estimate * np.divide(
        limits[1:], limits[0], np.ones_like(limits[1:]), where=limits[0] > 0
    )


def pattern_intervals(
    anomalies: Blocks,
    area: Array,
    patterns: Array,
    pcs: Array,
    resampled: Resampled,
    quantiles: Sequence[float],
) -> tuple[Array, Array]:
    """(cell, quantile, mode) limits, and each (resample, mode)'s cosine with the fitted pattern.

    A resample's pattern is the regression of the field on its PC. The fitted modes are regressed
    over all samples and the residuals over the observed ones, so that gaps do not mix the modes.
    All resamples share one pass. Cost: modes x resamples multiply-adds per value, twice with gaps.
    """
    pcs = pcs.astype(np.float32)
    mixing = pcs.T @ resampled.sums / np.maximum(resampled.squares.sum(axis=1, keepdims=True), 1)
    places = np.array([0.5, *quantiles]) * (len(resampled.total) - 1)
    (products, squares), (limits,) = anomalies.map(
        _pattern_block,
        patterns=PerCell(patterns),
        area=PerCell(area),
        pcs=pcs,
        mixing=mixing,
        resampled=resampled,
        places=places,
    )
    lengths = np.sqrt(squares * (area @ patterns**2)[:, None])
    return limits, (products / np.maximum(lengths, 1e-300)).T


def _pattern_block(
    block: Array,
    patterns: Array,
    area: Array,
    pcs: Array,
    mixing: Array,
    resampled: Resampled,
    places: Array,
) -> Partial:
    # Single precision is ample for limits, once the values are of order 1.
    size = max(np.abs(patterns).max(), 1e-300)
    own, area = (patterns / size).astype(np.float32), area.astype(np.float32)
    residuals, seen = split_gaps((block / size).astype(np.float32) - pcs @ own.T)
    complete, below = seen.all(), np.floor(places).astype(np.intp)
    products, squares, limits = [], [], []
    for mode, (sums, weights) in enumerate(zip(resampled.sums, resampled.squares, strict=True)):
        drawn = residuals.T @ sums
        drawn /= np.maximum(weights.sum(axis=0) if complete else seen.T @ weights, 1)
        drawn += own @ mixing[mode]
        products.append((area * own[:, mode]) @ drawn)
        squares.append(area @ (drawn * drawn))
        drawn.sort(axis=1)
        lower, upper = drawn[:, below], drawn[:, np.minimum(below + 1, drawn.shape[1] - 1)]
        points = lower + (upper - lower) * (places - below)
        limits.append(patterns[:, mode, None] + size * (points[:, 1:] - points[:, :1]))
    sums = np.array([products, squares], np.float64) * size**2
    return Partial(tuple(sums), (np.stack(limits, axis=-1),))
