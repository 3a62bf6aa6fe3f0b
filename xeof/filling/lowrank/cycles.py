"""Smooth annual and daily cycles of the modes' series, to which a long gap returns.

Each series is a few harmonics plus first-order autoregressive weather. The cycles belong to the
series and not to the cells, so that every cell's observations inform them.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Protocol

import numpy as np

from xeof.engine import Array

HARMONICS = 3
DECAY = 3
"""The prior variance of harmonic j falls as j to the minus this."""
SHORTEST_RECORD = 0.75
"""In periods."""
FOLDS, WORTH = 4, 0.02
"""A cycle is kept if it lowers the squared error in long gaps by this share."""
LEAST_TRUST = 0.1
FEWEST_ROWS = 8


class Clock(Protocol):
    """When the rows were sampled, as `Samples` tells it."""

    @property
    def size(self) -> int: ...
    @property
    def dates(self) -> object: ...
    @property
    def step(self) -> float: ...
    @property
    def steps(self) -> Array: ...
    @property
    def days_per_year(self) -> float: ...
    def need_times(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Cycles:
    """How many harmonics of the year and of the day a fill has."""

    annual: int = 0
    daily: int = 0
    covariance: Array = field(default_factory=lambda: np.zeros(0))
    """(mode, 1 + wave, 1 + wave): of the leading modes' means and amplitudes, for `unknown`."""

    @classmethod
    def possible(cls, samples: Clock) -> Cycles:
        """Those that the dates resolve, and go round about once."""
        if samples.dates is None or not samples.step:
            return cls()
        span = float(np.ptp(samples.need_times())) + samples.step
        annual, daily = (
            int(min(HARMONICS, 0.51 * period / samples.step)) * (span >= SHORTEST_RECORD * period)
            for period in (1, 1 / samples.days_per_year)
        )
        return cls(annual, daily)

    @property
    def size(self) -> int:
        return 2 * (self.annual + self.daily)

    @property
    def orders(self) -> Array:
        return np.repeat([*range(1, self.annual + 1), *range(1, self.daily + 1)], 2)

    @property
    def is_daily(self) -> Array:
        return np.arange(self.size) >= 2 * self.annual

    def waves(self, samples: Clock) -> Array:
        """(row, wave): a cosine and a sine for each harmonic. With no dates, their mean of 0."""
        if samples.dates is None:
            return np.zeros((samples.size, self.size))
        frequencies = self.orders * np.where(self.is_daily, samples.days_per_year, 1)
        turns = np.outer(samples.need_times(), frequencies) - np.arange(self.size) % 2 / 4
        return np.cos(2 * np.pi * (turns % 1))

    def unknown(self, waves: Array, n_modes: int) -> Array:
        """(row, mode): how much less is known of each cycle than in the seasons that were seen."""
        if not self.size:
            return np.zeros((len(waves), n_modes))
        design = np.column_stack([np.ones(len(waves)), waves])
        return ((design @ self.covariance[:n_modes]) * design).sum(axis=2).T.clip(0)

    def __str__(self) -> str:
        return " and ".join(name for name in ("annual", "daily") if getattr(self, name))


@dataclass(frozen=True, eq=False)
class Seasons:
    """Some cycles, at the rows of a fit."""

    cycles: Cycles
    samples: Clock
    waves: Array
    trust: Array
    """How well each row is observed, from 0 to 1."""

    @classmethod
    def of(cls, cycles: Cycles, samples: Clock, coverage: Array) -> Seasons:
        return cls(cycles, samples, cycles.waves(samples), coverage).seen(coverage)

    def seen(self, coverage: Array) -> Seasons:
        """The same, where the rows show these shares of the cells."""
        typical = coverage @ coverage / max(coverage.sum(), 1e-300)
        return replace(self, trust=np.minimum(coverage / max(typical, 1e-300), 1))

    def chosen(self, series: Array) -> Seasons:
        """The cycles that best predict the (row, mode) `series` in gaps of a quarter period."""
        options = product({0: 0, self.cycles.annual: 0}, {0: 0, self.cycles.daily: 0})
        best, least = self, np.inf
        for cycles in (Cycles(*counts) for counts in options):
            own = Seasons.of(cycles, self.samples, self.trust)
            error = replace(own, trust=self.trust)._error_in_gaps(series) if self.cycles.size else 0
            if error < (1 - WORTH) * least:
                best, least = own, error
        return best

    def _error_in_gaps(self, series: Array) -> float:
        times = self.samples.need_times() - self.samples.need_times().min()
        length = min(1, times.max()) / FOLDS
        # An extra block each period, so that no fold hides the same season of every year.
        fold, total = np.floor(times / length * (1 - 1e-9)) % (FOLDS + (times.max() > 1)), 0.0
        for out in (fold == number for number in np.unique(fold)):
            missed = replace(self, trust=self.trust * ~out).usual(series) - series
            total += float(self.trust[out] @ (missed[out] ** 2).sum(axis=1))
        return total

    def usual(self, series: Array) -> Array:
        """The mean and the cycles of each of the (row, mode) `series`."""
        amplitudes = self.fit(series)[0]
        return amplitudes[0] + self.waves @ amplitudes[1:]

    def fit(self, series: Array) -> tuple[Array, Array]:
        """(1 + wave, mode) means and amplitudes, and their covariance for `Cycles.unknown`.

        Generalised least squares with autoregressive errors. Harmonic j has the prior variance
        s^2 / j^DECAY, with s^2 set for each mode and cycle by MacKay's (1992) update. So a season
        that is never seen is bridged smoothly, and a mode with no cycle gets none. Cost: O(T k).
        """
        rows, size = np.flatnonzero(self.trust > LEAST_TRUST), self.cycles.size
        amplitudes = np.zeros((1 + size, series.shape[1]))
        amplitudes[0] = self.trust @ series / max(self.trust.sum(), 1e-300)
        if len(rows) < FEWEST_ROWS or not size:
            return amplitudes, np.zeros((series.shape[1], 1 + size, 1 + size))
        design, values = np.column_stack([np.ones(len(rows)), self.waves[rows]]), series[rows]
        moments = design.T @ design / len(rows)
        design, values = self._whitened(design, values, rows)
        normal, rhs = design.T @ design, values.T @ design
        noise = np.mean(values**2, axis=0) + 1e-300
        shape, daily = self.cycles.orders ** -float(DECAY), self.cycles.is_daily
        same = (daily[:, None] == daily).astype(float)
        prior = np.outer(series[rows].var(axis=0) + 1e-6 * noise, shape)
        ridge, identity = np.zeros_like(rhs), np.eye(1 + size)
        for _ in range(5):
            ridge[:, 1:] = noise[:, None] / prior
            inverse = np.linalg.inv(normal + ridge[:, :, None] * identity)
            found = np.einsum("kij,kj->ki", inverse, rhs)
            used = 1 - (np.einsum("kii->ki", inverse) * ridge)[:, 1:]
            left = np.sum((values - design @ found.T) ** 2, axis=0)
            noise = left / np.maximum(len(rows) - 1 - used.sum(axis=1), 1) + 1e-6 * noise
            prior = shape * ((found[:, 1:] ** 2 / shape) @ same) / np.maximum(used @ same, 1e-6)
            prior += 1e-6 * noise[:, None]
        covariance = inverse * noise[:, None, None]
        # The doubt in the seasons that were seen is part of any rehearsed error already.
        covariance[:, 0, 0] -= np.einsum("kij,ij->k", covariance, moments)
        return found.T, covariance

    def _whitened(self, design: Array, values: Array, rows: Array) -> tuple[Array, Array]:
        """Each row less what the one before predicts of it, scaled to one variance."""
        ridge = 1e-3 * len(rows) * np.eye(design.shape[1])
        left = values - design @ np.linalg.solve(design.T @ design + ridge, design.T @ values)
        steps = np.diff(np.append(0, np.cumsum(np.minimum(self.samples.steps, 1e6)))[rows])
        near = steps <= (usual := np.median(steps))
        earlier, later = left[:-1][near], left[1:][near]
        memory = 2 * np.vdot(earlier, later) / (np.sum(earlier**2 + later**2) + 1e-300)
        link = np.append(0, np.clip(memory, 0, 0.95) ** (steps / usual))[:, None]
        scale = np.sqrt(self.trust[rows, None] / (1 - link**2))
        design, values = ((own - link * np.roll(own, 1, 0)) * scale for own in (design, values))
        return design, values
