"""What is removed from each cell before a fit: a mean or a climatology, and a trend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.linalg.masked import pair_products, split_gaps, unpack

HARMONICS = 3
NEAR = 1 / 23
"""In years: harmonics are trusted this far from a cell's observations."""


@dataclass(frozen=True)
class Terms:
    """The baseline's terms, as functions of the sample."""

    season: Array
    """Each sample's group, such as its month, from 0. All 0 for a plain mean."""
    n_seasons: int = 1
    elapsed: Array | None = None
    """Each sample's time, if a trend is removed."""
    base: Array | None = None
    """The samples that the group means are taken over, if not all."""
    center: bool = True
    """Remove the mean, or what mean is left by a climatology of the `base` samples."""
    waves: Array | None = None
    """(group, wave): what the group means must be a sum of, if they are not free."""

    @property
    def is_mean(self) -> bool:
        return self.n_seasons == 1 and self.elapsed is None

    def at(self, rows: Array) -> Terms:
        """The terms of some of the samples."""
        elapsed, base = (None if all_ is None else all_[rows] for all_ in (self.elapsed, self.base))
        return replace(self, season=self.season[rows], elapsed=elapsed, base=base)

    def matrix(self) -> Array:
        """(sample, term): the baseline is `matrix @ coefficients.T`."""
        groups = (self.season[:, None] == np.arange(self.n_seasons)).astype(np.float64)
        return groups if self.elapsed is None else np.column_stack([groups, self.elapsed])

    def span(self) -> Array:
        """(sample, term), with only as many terms as are free."""
        if self.waves is None:
            return self.matrix()
        return np.column_stack([self.waves[self.season], self.matrix()[:, self.n_seasons :]])

    def count(self, seen: Array) -> Array:
        """How many terms are fitted to each cell, which is `seen` at some samples."""
        groups = np.count_nonzero(self.matrix()[:, : self.n_seasons].T @ seen, axis=0)
        most = self.n_seasons if self.waves is None else self.waves.shape[1]
        return np.minimum(groups, most) + (self.elapsed is not None)


def annual_waves(n_days: int, year: float) -> Array:
    """(day, wave): a constant, and the first harmonics of a year of that length."""
    angles = 2 * np.pi / year * np.outer(np.arange(n_days), np.arange(1, HARMONICS + 1))
    return np.column_stack([np.ones(n_days), np.cos(angles), np.sin(angles)])


@dataclass(frozen=True)
class Baseline:
    """The fitted terms of each cell, and the spread of the values about them."""

    design: Array
    coefficients: Array
    spread: Array
    """The root mean square anomaly, with divisor count - 1. Exactly 0 for a constant cell."""

    def anomalies(self, values: Blocks, scale: Array, dtype: type = np.float64) -> Blocks:
        """A view of (values - baseline) / scale."""
        return values.then(
            _remove,
            design=self.design,
            coefficients=PerCell(self.coefficients),
            factor=PerCell(1 / scale),
            dtype=dtype,
        )

    def rounded(self, values: Blocks, scale: Array) -> Blocks:
        """The same in float32, rounded only once the baseline has gone."""
        if self.design.shape[1] > 1:
            return self.anomalies(values, scale).then(_round)
        high = self.coefficients[:, 0].astype(np.float32)
        low = (self.coefficients[:, 0] - high).astype(np.float32)
        factor = PerCell((1 / scale).astype(np.float32)) if (scale != 1).any() else None
        return values.then(_centre, high=PerCell(high), low=PerCell(low), factor=factor)

    def of_cells(self, cells: Array | slice) -> Baseline:
        return Baseline(self.design, self.coefficients[cells], self.spread[cells])


@dataclass(frozen=True)
class Design:
    """Sets of terms side by side, of which each cell has one. Its other coefficients are 0."""

    terms: Sequence[Terms]
    choice: Array
    """The set that each cell has."""

    @cached_property
    def matrices(self) -> list[Array]:
        return [terms.matrix() for terms in self.terms]

    @property
    def matrix(self) -> Array:
        """(sample, term)."""
        return np.hstack(self.matrices)

    @property
    def starts(self) -> Array:
        """The first column of each set."""
        return np.cumsum([0, *(matrix.shape[1] for matrix in self.matrices)])[:-1]

    @property
    def is_mean(self) -> Array:
        """Whether a cell's baseline is constant in time."""
        return np.array([terms.is_mean for terms in self.terms])[self.choice]

    def at(self, rows: Array) -> Design:
        return Design([terms.at(rows) for terms in self.terms], self.choice)

    def of_cells(self, cells: Array | slice) -> Design:
        return Design(self.terms, self.choice[cells])

    def fit(self, values: Blocks) -> Baseline:
        """Fit the terms to the observed values of each cell, in one pass."""
        sets = list(zip(self.terms, self.matrices, strict=True))
        # With one set there is no choice to send to a cluster.
        choice = PerCell(self.choice) if len(sets) > 1 else None
        found = values.map(_fit_block, sets=sets, choice=choice)
        return Baseline(self.matrix, *found.cells)

    def coefficients(self, values: Array) -> Array:
        """Those of `fit`, for a matrix in memory."""
        sets = list(zip(self.terms, self.matrices, strict=True))
        return _fit_block(values, sets, self.choice).cells[0]

    def fitted(self, values: Array) -> Array:
        """(sample, cell): the baseline of a matrix in memory."""
        return self.matrix @ self.coefficients(values).T


def _fit_block(block: Array, sets: Sequence[tuple[Terms, Array]], choice: Array) -> Partial:
    if len(sets) == 1:
        return _fit_terms(block, *sets[0])
    coefficients, spread = [], np.empty(len(choice))
    for number, (terms, matrix) in enumerate(sets):
        own = choice == number
        coefficients.append(np.zeros((len(choice), matrix.shape[1])))
        coefficients[-1][own], spread[own] = _fit_terms(block[:, own], terms, matrix).cells
    return Partial(cells=(np.hstack(coefficients), spread))


def _fit_terms(block: Array, terms: Terms, design: Array) -> Partial:
    """Each cell's coefficients and spread. Cost: O(terms) per value.

    The slope is fitted to departures from the group means, which equals a joint least-squares fit
    (the Frisch-Waugh theorem), so a trend does not leak into the seasonal cycle.
    """
    plain = terms.is_mean and terms.base is None and terms.center
    # Sums about one of the cell's own values lose no digits, and leave a constant cell exactly 0.
    if plain and len(block) and not np.isnan(block).any():
        origin, count = block[0], np.full(block.shape[1], float(len(block)))
        values = block.astype(np.float64)
        values -= origin.astype(np.float64)
    else:
        origin = np.fmax.reduce(block, axis=0)
        values, seen = split_gaps(block - origin)
        count = np.maximum(seen.sum(axis=0), 1).astype(np.float64)
        values = values.astype(np.float64, copy=False)
    squares = np.einsum("ts,ts->s", values, values)
    if plain:
        mean = np.ones(len(values)) @ values / count
        left = np.maximum(squares - count * mean**2, 0)
        return Partial(cells=((mean + origin)[:, None], _spread(left, count)))

    seen = seen.astype(np.float64, copy=False)
    groups = design[:, : terms.n_seasons]
    slopes = []
    if terms.elapsed is not None:
        elapsed = terms.elapsed[:, None] * seen
        within = elapsed - _group_means(elapsed, seen, groups, terms.waves)[terms.season] * seen
        leverage = np.einsum("ts,ts->s", within, within)
        leverage[leverage <= 1e-12 * np.abs(terms.elapsed).max() ** 2] = np.inf
        slopes.append(np.einsum("ts,ts->s", within, values) / leverage)
        values = values - elapsed * slopes[0]

    if terms.n_seasons == 1 and terms.base is None and not terms.center:
        means = -origin[None].astype(np.float64)
    else:
        used = seen
        if terms.base is not None:
            # A cell that the base period never saw falls back on its whole record.
            used = seen * (terms.base[:, None] | (terms.base @ seen == 0))
        means = _group_means(values * used, used, groups, terms.waves)
        if terms.center and terms.n_seasons > 1 and terms.base is not None:
            means = means + (values - means[terms.season] * seen).sum(axis=0) / count
    values = values - means[terms.season] * seen
    coefficients = np.vstack([means + origin, *slopes]).T
    left = np.einsum("ts,ts->s", values, values)
    # What an exact fit leaves is rounding.
    return Partial(cells=(coefficients, _spread(left * (left > 1e-22 * squares), count)))


def _spread(squares: Array, count: Array) -> Array:
    return np.sqrt(squares / np.maximum(count - 1, 1))


def _group_means(values: Array, seen: Array, groups: Array, waves: Array | None) -> Array:
    """(group, cell) means. A group with no data is interpolated around the cycle."""
    count = groups.T @ seen
    means = groups.T @ values / np.maximum(count, 1)
    if waves is not None:
        means, count = _smoothed(means, count, waves)
    if count.all():
        return means
    size = len(count)
    position = np.arange(-size, 2 * size)[:, None]
    known = np.tile(count > 0, (3, 1))
    own = slice(size, 2 * size)
    before = np.maximum.accumulate(np.where(known, position, -size))[own]
    after = np.minimum.accumulate(np.where(known, position, 2 * size)[::-1])[::-1][own]
    share = (position[own] - before) / np.maximum(after - before, 1)
    first, last = (np.take_along_axis(means, side % size, axis=0) for side in (before, after))
    return first + share * (last - first)


def _smoothed(means: Array, count: Array, waves: Array) -> tuple[Array, Array]:
    """The least-squares fit of the waves to the values, and how many lie near each group.

    Far from any, the fit is free to swing wildly.
    """
    size, width = waves.shape
    normal = unpack(pair_products(waves.T) @ count, width)
    # The ridge only picks among fits that are equally good.
    normal += 1e-12 * np.eye(width) * (1 + count.sum(axis=0))[:, None, None]
    amplitudes = np.linalg.solve(normal, ((means * count).T @ waves)[..., None])[..., 0]
    apart = np.abs(np.arange(size)[:, None] - np.arange(size))
    return waves @ amplitudes.T, (np.minimum(apart, size - apart) <= NEAR * size) @ count


def _round(block: Array) -> Array:
    return block.astype(np.float32)


def _centre(block: Array, high: Array, low: Array, factor: Array | None) -> Array:
    """The mean is `high + low`, since one float32 cannot hold it beside small anomalies."""
    anomalies = block - high
    anomalies -= low
    if factor is not None:
        anomalies *= factor
    return anomalies


def _remove(block: Array, design: Array, coefficients: Array, factor: Array, dtype: type) -> Array:
    working = np.promote_types(block.dtype, dtype)
    baseline = coefficients.T if design.shape[1] == 1 else design @ coefficients.T
    anomalies = np.subtract(block, baseline.astype(working, copy=False), dtype=working, order="C")
    anomalies *= factor.astype(working)
    return anomalies.astype(dtype, copy=False)
