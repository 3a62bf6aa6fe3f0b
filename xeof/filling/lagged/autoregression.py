"""A vector autoregression of a few gappy series, fitted and used in one go.

The model is x_t = A_1 x_t-1 + ... + A_p x_t-p + e_t, with e_t of any covariance. So it holds what
each series tells of every other, now and a step or two later.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from xeof.engine import Array
from xeof.linalg.gradients import conjugate_gradients


@dataclass(frozen=True)
class Autoregression:
    ridge: float
    """On the coefficients, as a share of the mean variance. A tenth of it is added to e's."""
    draws: int = 3
    iterations: int = 12
    rows_per_series: float = 12
    """The order is 2 if there are this many rows for each series, and else 1."""

    def complete(self, values: Array, seen: Array, linked: Array) -> Array:
        """The (row, series) `values`, whose gaps hold a first guess, with better ones there.

        A row is `linked` if it follows the one before in time. Stochastic EM (Celeux and Diebolt
        1985) fits the model to the complete matrix and draws the gaps from it, in turn: their
        means would make the series seem too alike. The last pass takes the means.

        Cost: about 10 n multiply-adds per value and iteration, for n series.
        """
        filters = self.filters(values, seen, linked)
        return conditional(values, seen, linked, filters, 2 * self.iterations)

    def filters(self, values: Array, seen: Array, linked: Array) -> list[Array]:
        """The fitted model, as `_whitening` gives it. It is empty if there is nothing to fit."""
        order = 1 + (len(values) >= self.rows_per_series * values.shape[1])
        (usable, free), size = _usable(seen, linked, order), float(values.std())
        if usable.sum() < 2 or not size:
            return []
        drawn, rng, moments = values / np.float32(size), np.random.default_rng(0), np.zeros(())
        for number in range(self.draws + 1):
            rows = np.hstack(_lags(drawn, order))[usable]
            own = (rows.T @ rows).astype(np.float64) / len(rows)
            # The last two draws are averaged.
            moments = own if number < self.draws else (moments + own) / 2
            filters = self._whitening(moments, values.shape[1])
            if number < self.draws:
                noise = rng.standard_normal((len(usable), values.shape[1]), np.float32)
                drawn = _nearest(drawn, free, filters, usable, noise, self.iterations)
        return filters

    def _whitening(self, moments: Array, n: int) -> list[Array]:
        """H_l, such that the sum of x_t-l H_l is white noise."""
        past, cross = moments[n:, n:], moments[n:, :n]
        coefficients = np.linalg.solve(past + self.ridge * np.eye(len(past)), cross)
        terms = np.vstack([np.eye(n), -coefficients])
        noise = terms.T @ moments @ terms + self.ridge / 10 * np.eye(n)
        whitened = np.linalg.solve(np.linalg.cholesky(noise), terms.T).T
        return np.split(whitened.astype(np.float32), len(terms) // n)


def conditional(
    values: Array, seen: Array, linked: Array, filters: list[Array], iterations: int
) -> Array:
    """The `values`, with the means under a fitted model in their gaps."""
    if not filters or not (size := float(values.std())):
        return values
    usable, free = _usable(seen, linked, len(filters) - 1)
    first = values / np.float32(size)
    return size * _nearest(first, free, filters, usable, np.zeros(1, "f4"), iterations)


def _usable(seen: Array, linked: Array, order: int) -> tuple[Array, Array]:
    """Which rows after the first `order` follow that many others, and the gaps in those rows."""
    usable = np.convolve(linked, np.ones(order))[order : len(seen)] == order
    return usable, (1 - seen) * np.append(np.zeros(order), usable).astype(np.float32)[:, None]


def _lags(values: Array, order: int) -> list[Array]:
    return [values[order - lag : len(values) - lag] for lag in range(order + 1)]


def _nearest(
    start: Array, free: Array, filters: list[Array], usable: Array, noise: Array, iterations: int
) -> Array:
    """The `free` values that bring the whitened series nearest to `noise`."""
    order = len(filters) - 1

    def whitened(values: Array) -> Array:
        return reduce(np.add, map(np.matmul, _lags(values, order), filters, strict=True))

    def adjoint(errors: Array) -> Array:
        total, errors = np.zeros_like(start), errors * usable[:, None]
        for lag, own in zip(_lags(total, order), filters, strict=True):
            lag += errors @ own.T
        return total * free

    # What a row's own gaps leave unknown lies between its full covariance and none.
    precisions, axes = np.linalg.eigh(sum(own @ own.T.astype(np.float64) for own in filters))
    halfway = (axes * precisions**-0.5 @ axes.T).astype(np.float32)
    return start + conjugate_gradients(
        lambda step: adjoint(whitened(step)),
        lambda residual: residual @ halfway * free,
        adjoint(noise - whitened(start)),
        iterations,
    )
