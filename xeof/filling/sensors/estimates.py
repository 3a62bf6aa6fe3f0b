"""Sensors' biases and noises, from how they differ from each other and from themselves."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import comb

import numpy as np

from xeof.engine import Array

FEWEST_PAIRS = 10
GROUPS = 16
"""An estimate's standard error is taken from its scatter over so many parts of the record."""
MOST_POINTS, POINTS_PER_WEIGHT = 200_000, 20
AGREEMENT, WITH_NUGGET = 4, 2.5
"""In standard errors. To fall back on time alone costs much precision, and needs strong cause."""


def biases(count: Array, mean: Array, variance: Array) -> Array:
    """Each sensor's level above the first's, by weighted least squares on all their differences.

    The (sensor, sensor) arguments describe row minus column. A sensor that no chain of overlaps
    joins to the first gets NaN.
    """
    from scipy.sparse.csgraph import connected_components

    usable = (count >= FEWEST_PAIRS) & ~np.eye(len(count), dtype=bool)
    least = 1e-6 * np.max(variance, where=usable, initial=0) or 1
    weight = np.where(usable, count / (np.nan_to_num(variance) + least), 0)
    group = connected_components(usable, directed=False)[1]
    joined = np.flatnonzero(group == group[0])[1:]
    normal, found = np.diag(weight.sum(axis=1)) - weight, np.full(len(count), np.nan)
    rhs = (weight * np.nan_to_num(mean)).sum(axis=1)
    found[0], found[joined] = 0, np.linalg.solve(normal[np.ix_(joined, joined)], rhs[joined])
    return found


def nugget(values: Array, axes: Sequence[int]) -> float:
    """The variance of what no neighbour shares: the noise, and any signal as rough as noise.

    A difference of order k has C(2k, k) times the variance of white noise, and little of a smooth
    signal (Hall, Kay and Titterington 1990). The least over axes and orders is taken.
    """
    found = []
    for order, own in _differences(values, axes):
        if (count := np.count_nonzero(own == own)) >= FEWEST_PAIRS:
            variance = np.nanmean(own**2) / comb(2 * order, order)
            # An estimate from few values must not win by chance.
            found.append((variance * (1 + 6 / np.sqrt(count)), variance))
    return float(min(found)[1] if found else np.nanvar(values))


def _differences(values: Array, axes: Sequence[int]) -> Iterator[tuple[int, Array]]:
    for axis in axes:
        own = values
        for order in range(1, 5):
            own = np.diff(own, axis=axis)
            yield order, own


def noise_variance(values: Array, others: Array, axes: Sequence[int]) -> float:
    """That of one sensor, from its (time, ...) `values` and the `others` at the same places.

    Their difference d holds both noises and no signal. So its covariance with values - p is this
    sensor's variance alone, if the prediction p shares neither noise: three-cornered hat, with
    neighbours as the third corner. Neighbours in time assume least, and are the least precise.
    Those in space, and then the `nugget`, are taken as long as they agree (Lepski's rule).
    """
    change = values - others
    if np.count_nonzero(change == change) < FEWEST_PAIRS:
        return nugget(values, axes)
    change = change - np.nanmean(change)
    change, patches = _surroundings(values, change)
    found = (_covariance(change, own) for own in (patches[:2], patches))
    (best, error), *rest = *filter(None, found), (nugget(values, axes), 0.0)
    for estimate, own in rest:
        if own < error:
            if abs(estimate - best) > (AGREEMENT if own else WITH_NUGGET) * error:
                break
            best, error = estimate, own
    return float(min(max(best, error / 2), np.nanmean(change**2)))


def _surroundings(values: Array, change: Array) -> tuple[Array, list[Array]]:
    """Some known values of `change`, and how `values` there differ from their neighbours.

    Those are (point, neighbour): 3 by 3 cells a step earlier, a step later, and at the same time.
    """
    at = np.argwhere(np.isfinite(change))
    at = at[:: 1 + len(at) // MOST_POINTS]
    padded = np.pad(values.astype(np.float64), 1, constant_values=np.nan)
    plane = [axis for axis in range(1, values.ndim) if values.shape[axis] > 2][-2:]
    moves = list(
        product(*((-1, 0, 1) if axis in plane else (0,) for axis in range(1, values.ndim)))
    )
    patches = []
    for step in (-1, 1, 0):
        shifts = [(step, *move) for move in moves if step or any(move)]
        around = np.reshape([padded[tuple((at + 1 + own).T)] for own in shifts], (-1, len(at)))
        patches.append((values[tuple(at.T)] - around).T)
    return change[tuple(at.T)], patches


def _covariance(change: Array, patches: Sequence[Array]) -> tuple[float, float] | None:
    """That of `change` with what the patches cannot predict of the values, and its standard error.

    Points that have the same patches whole share one regression, and count by its precision.
    """
    patches = [own for own in patches if own.shape[1]]
    kind = sum(np.isfinite(own).all(axis=1) << bit for bit, own in enumerate(patches))
    products, weight = np.zeros((2, len(change)))
    for number in range(1, 2 ** len(patches)):
        rows = kind == number
        steps = np.hstack([own[rows] for bit, own in enumerate(patches) if number >> bit & 1])
        if len(steps) >= POINTS_PER_WEIGHT * steps.shape[1] and steps.any():
            # The weights sum to 1, so that a value's own noise is left whole.
            moments = steps.T @ steps
            moments += 1e-9 * moments.max() * np.eye(len(moments))
            weights = np.linalg.solve(moments, np.ones(len(moments)))
            left = steps @ weights / weights.sum()
            products[rows], weight[rows] = change[rows] * left, 1 / (np.mean(left**2) + 1e-300)
    products, weight = products[weight > 0], weight[weight > 0]
    if len(weight) < GROUPS * FEWEST_PAIRS:
        return None
    products *= weight / weight.mean()
    means = [own.mean() for own in np.array_split(products, GROUPS)]
    return float(products.mean()), float(np.std(means, ddof=1) / np.sqrt(GROUPS))
