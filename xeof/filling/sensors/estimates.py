"""Sensors' biases and noises, from how they differ from each other and from themselves."""

from collections.abc import Iterator, Sequence
from math import comb

import numpy as np

from xeof.engine import Array

FEWEST_PAIRS = 10
GROUPS = 16
"""An estimate's standard error is taken from its scatter over so many parts of the record."""
AGREEMENT = 3
"""In standard errors."""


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
    found = (
        _covariance(change, *_departures(values, own))
        for own in ([0], [axis for axis in axes if axis])
    )
    (best, error), *others = *filter(None, found), (nugget(values, axes), 0.0)
    for estimate, own in others:
        if own < error:
            if abs(estimate - best) > AGREEMENT * error:
                break
            best, error = estimate, own
    return float(min(max(best, error / 2), np.nanmean(change**2)))


def _departures(values: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """Each value less the mean of its neighbours along `axes`, and whether they lie on both sides.

    Where any do, only those count, since a slope then cancels.
    """
    both, either = np.zeros((2, 2, *values.shape), np.float32)
    for axis in axes:
        steps = np.diff(values, axis=axis, prepend=np.nan, append=np.nan)
        back, ahead = np.delete(steps, -1, axis), -np.delete(steps, 0, axis)
        for sums, own in ((both, (back + ahead) / 2), (either, np.fmax(back, ahead))):
            sums += np.nan_to_num(own), own == own
    total, count = np.where(both[1] > 0, both, either)
    return total / np.where(count > 0, count, np.nan), both[1] > 0


def _covariance(change: Array, left: Array, kind: Array) -> tuple[float, float] | None:
    """The mean product and its standard error. Each `kind` counts by its precision."""
    known = np.isfinite(change + left)
    change, left, kind = change[known], left[known], kind[known].astype(np.intp)
    if len(left) < GROUPS * FEWEST_PAIRS or not left.any():
        return None
    squares = np.bincount(kind, left**2) + np.mean(left**2)
    weight = ((np.bincount(kind) + 1) / squares)[kind]
    products = change * left * weight / weight.mean()
    means = [own.mean() for own in np.array_split(products, GROUPS)]
    return float(products.mean()), float(np.std(means, ddof=1) / np.sqrt(GROUPS))
