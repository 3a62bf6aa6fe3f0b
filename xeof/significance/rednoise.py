"""Each cell as red noise plus white noise, unrelated to any other cell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from xeof.engine import Array
from xeof.linalg.masked import split_gaps

MEMORIES = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.93, 0.98)
WHITE_SHARES = (0.001, 0.2, 0.4, 0.7)
MODELS = np.array([(0, 0.001), *product(MEMORIES, WHITE_SHARES)])
"""The candidates: the correlation of the red part over one step, and the white part's share."""
POOLING_STEPS = 100
GRADIENT_STEPS = 15


@dataclass(frozen=True)
class RedNoise:
    """One of `MODELS` for each cell, with a level and a standard deviation of its own."""

    model: Array
    level: Array
    size: Array
    steps: Array

    @classmethod
    def fit(cls, anomalies: Array, steps: Array, rng: np.random.Generator) -> RedNoise:
        """Draw each cell's settings from their posterior. Cost: O(models) per value.

        The likelihood is the restricted one, since removing a mean makes a series look less red. A
        short series says little, so the prior over the models is fitted to all cells together.
        """
        values, seen = split_gaps(anomalies.astype(np.float64))
        memory, white = MODELS.T[:, :, None]
        series = np.stack([values, seen], axis=1)[:, :, None]
        squares, cross, ones, log_scale = np.zeros((4, len(MODELS), values.shape[1]))
        for _, _, (error, unit), precision in _filter(series, seen, _links(memory, steps), white):
            squares += error * error * precision
            weighted = unit * precision
            cross += error * weighted
            ones += unit * weighted
            log_scale += np.log(precision + (precision == 0))
        freedom = np.maximum(seen.sum(axis=0) - 1, 1)
        variance = np.maximum(squares - cross**2 / ones, 1e-300) / freedom
        likelihood = (log_scale - np.log(ones) - freedom * np.log(variance)) / 2
        likelihood = np.exp(likelihood - likelihood.max(axis=0))
        # A constant cell fits every model, and must not vote.
        likelihood[:, ~values.any(axis=0)] = 1
        posterior = likelihood / likelihood.sum(axis=0)
        for _ in range(POOLING_STEPS):
            posterior = likelihood * (posterior.mean(axis=1, keepdims=True) + 1e-12)
            posterior /= posterior.sum(axis=0)
        cells = np.arange(values.shape[1])
        model = (posterior.cumsum(axis=0)[:-1] < rng.random(len(cells))).sum(axis=0)
        size, cross, ones = np.sqrt(variance[model, cells]), cross[model, cells], ones[model, cells]
        level = cross / ones + size / np.sqrt(ones) * rng.standard_normal(len(cells))
        return cls(model, level, size, steps)

    def complete(self, anomalies: Array, rng: np.random.Generator) -> Array:
        """(sample, cell) anomalies with each gap drawn from what that cell's own values allow.

        Unlike a best estimate, a draw is as rough and as variable as the observations. It is
        sampled backwards after a Kalman filter (Carter and Kohn 1994).
        """
        values, seen = split_gaps(anomalies.astype(np.float64))
        memory, white = MODELS[self.model].T
        links = _links(memory, self.steps)
        states = [state[:2] for state in _filter(values - self.level, seen, links, white)]
        red, later = np.asarray(rng.standard_normal(values.shape)), 0.0
        for row in reversed(range(len(values))):
            (mean, spread), link = states[row], links[(row + 1) % len(values)]
            gain = link * spread / (link**2 * spread + (1 - link**2) * (1 - white))
            noise = self.size * np.sqrt(spread * (1 - gain * link)) * red[row]
            red[row] = later = mean + gain * (later - link * mean) + noise
        drawn = self.level + red + self.size * np.sqrt(white) * rng.standard_normal(values.shape)
        return np.where(seen, values, drawn)

    def restore(self, anomalies: Array, design: Array, rng: np.random.Generator) -> Array:
        """The anomalies, with a draw of the noise that was removed along with their baseline.

        The draw is the generalised least-squares fit of the terms `design` to fresh noise less the
        anomalies, found by conjugate gradients for all cells at once.
        """
        values, seen = split_gaps(anomalies.astype(np.float64))
        fresh = self.complete(np.full_like(values, np.nan), rng) - self.level
        design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        inverse = self._inverse_covariance(seen)
        residual = direction = design.T @ inverse(fresh - values)
        terms, size = np.zeros_like(residual), (residual**2).sum(axis=0)
        negligible = 1e-12 * size + 1e-300
        for _ in range(min(len(terms), GRADIENT_STEPS)):
            image = design.T @ inverse(design @ direction)
            step = size / np.where(size > negligible, (direction * image).sum(axis=0), np.inf)
            terms, residual = terms + step * direction, residual - step * image
            previous, size = size, (residual**2).sum(axis=0)
            direction = residual + size / (previous + negligible) * direction
        return anomalies + design @ terms

    def _inverse_covariance(self, seen: Array) -> Callable[[Array], Array]:
        """Multiplies observed values by it, up to a factor: the filter, then its transpose."""
        memory, white = MODELS[self.model].T
        links = _links(memory, self.steps)
        states = _filter(seen, seen, links, white)
        spread, precision = np.array([state[1::2] for state in states]).swapaxes(0, 1)
        gain = seen * spread / white
        forward = np.roll(links, -1, axis=0)
        feed, keep = forward * gain, forward * (1 - gain)

        def multiply(values: Array) -> Array:
            forecast, blame = np.zeros((2, len(values) + 1, values.shape[1]))
            for row, fed in enumerate(feed * values):
                forecast[row + 1] = keep[row] * forecast[row] + fed
            errors = (values - forecast[:-1]) * precision
            for row in reversed(range(len(values))):
                blame[row] = keep[row] * blame[row + 1] + errors[row]
            return errors - feed * blame[1:]

        return multiply

    def covariance(self) -> Array:
        """The (sample, sample) covariance over all cells, up to a factor."""
        memory, white = MODELS[self.model].T
        memories, which = np.unique([memory, 0 * white], return_inverse=True)
        power = np.bincount(which.ravel(), (self.size**2 * [1 - white, white]).ravel())
        run = np.cumsum(np.append(0, np.isinf(self.steps)))
        time = np.cumsum(np.append(0, np.nan_to_num(self.steps, posinf=0)))
        lags = np.where(run[:, None] == run, np.abs(time[:, None] - time), np.inf)
        # A trace of long memory orders the waves by frequency even where the noise is white.
        covariance = 1e-2 * np.exp(-lags / len(time))
        # Rounded, because where eigenvalues tie the least change would give other eigenvectors.
        for memory, share in zip(memories, np.round(power / power.sum(), 2), strict=True):
            covariance += share * memory**lags if share else 0
        return covariance


def _links(memory: Array, steps: Array) -> Array:
    """The correlation of each sample with the one before, which is 0 for the first."""
    return memory ** np.append(np.inf, steps).reshape(-1, *[1] * memory.ndim)


def _filter(
    series: Array, seen: Array, links: Array, white: Array
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """The red part's mean and variance after each sample, the forecast error and its precision."""
    mean, spread = np.zeros(1), np.zeros(1)
    for value, observed, link in zip(series, seen, links, strict=True):
        mean, spread = link * mean, link**2 * spread + (1 - link**2) * (1 - white)
        error, precision = value - mean, observed / (spread + white)
        gain = spread * precision
        mean, spread = mean + gain * error, spread * (1 - gain)
        yield mean, spread, error, precision
