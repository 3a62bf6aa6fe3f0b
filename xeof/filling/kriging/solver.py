"""Kriging of a tile, by iteration in the basis that makes its covariance diagonal."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from xeof.engine import Array
from xeof.filling.kriging.covariance import Covariance
from xeof.filling.tiles.tile import Positions, along


@dataclass(frozen=True)
class Schedule:
    """The iteration stops short of convergence, so its settings are part of the model."""

    iterations: int
    first_noise: float = 1.0
    last_noise: float = 1.0
    first_power: float = 0.6
    last_power: float = 0.2
    """With the largest and smallest typical variances L and s, a noise is that many s (L / s)^p."""
    level_gain: float = 0.1
    """Fine scales whose gains differ by less share one, and need no transform."""
    momentum: float | None = None
    """Models of formats 1 to 3 have one, and the three fields below."""
    safe_momentum: float = 0.33
    bold_iterations: int = 20
    pace: float = 1.0

    def noises(self, largest: float, smallest: float) -> list[float]:
        first = self.first_noise * smallest * (largest / smallest) ** self.first_power
        last = self.last_noise * smallest * (largest / smallest) ** self.last_power
        progress = np.linspace(0, 1, self.iterations) ** self.pace
        return list(map(float, last * max(first / last, 1) ** (1 - progress)))


def krige(
    values: Array, seen: Array, positions: Positions, covariance: Covariance, schedule: Schedule
) -> Array:
    """The conditional mean given the `seen` values. Elsewhere `values` are a first guess.

    Peaceman and Rachford's (1955) splitting between the data y and the prior, whose Wiener filter
    S / (S + v) takes z to x. Then z becomes 2 x - z in the gaps, and y + q (y + z - 2 x) elsewhere.
    The noise v falls by q each time, so that large scales settle first, as in multigrid. Cost: one
    transform and its inverse per iteration, at most 4 (T + Y + X) operations per value.
    A stack of tiles has one more axis just before y.
    """
    bases = [None if p is None else laplacian_basis(tuple(np.diff(p).round(3))) for p in positions]
    spectrum = covariance.spectrum([None if basis is None else basis[0] for basis in bases])
    largest = float(np.vdot(spectrum, spectrum) / spectrum.sum())
    noises = schedule.noises(largest, 1 / float(np.mean(1 / spectrum)))
    vectors = {axis: own[1] for axis, own in enumerate(bases) if own is not None}
    *mirrors, last = _Mirror.each(vectors, spectrum, noises, schedule.level_gain)
    target = values.copy()
    if schedule.momentum is None:
        ratio = np.float32((noises[-1] / noises[0]) ** (1 / max(len(mirrors), 1)))
        factors = (1 + ratio) * seen
        factors, data = factors - 1, factors * values
        for mirror in mirrors:
            target = mirror(target, factors, data)
    else:
        share = min(1, schedule.bold_iterations / schedule.iterations)
        inertia, previous = schedule.safe_momentum * (1 - share) + schedule.momentum * share, None
        for mirror, (noise, following) in zip(mirrors, pairwise(noises), strict=True):
            estimate, q = mirror.estimate(target), following / noise
            speed = q * (estimate - target) + (0 if previous is None else estimate - previous)
            at_data = values + q * (values + target - 2 * estimate)
            target, previous = np.where(seen, at_data, estimate + inertia * speed), estimate
    return last.estimate(target)


@dataclass(frozen=True)
class _Mirror:
    """The filter (v - S) / (v + S), which takes z to z - 2 x."""

    vectors: dict[int, Array]
    """The basis functions that stand out from the finest scale, by axis in the cheapest order."""
    spectrum: Array
    noise: float
    finest: float

    @classmethod
    def each(
        cls, vectors: dict[int, Array], spectrum: Array, noises: list[float], flat: float
    ) -> list[Self]:
        """One for each of the `noises`."""
        edges = spectrum[:, 0, 0], spectrum[0, :, 0], spectrum[0, 0], spectrum[-1, -1, -1:]
        *gains, level = (own / (own + np.array(noises)[:, None]) for own in edges)
        counts = np.transpose([(own > level + flat).sum(axis=1).clip(1) for own in gains]).tolist()
        finest, found = float(edges[-1][0]), []
        for noise, kept in zip(noises, counts, strict=True):
            order = sorted(vectors, key=lambda axis: kept[axis] / spectrum.shape[axis])
            own = {axis: vectors[axis][:, : kept[axis]] for axis in order}
            found.append(cls(own, spectrum[*map(slice, kept)], noise, finest))
        return found

    def __call__(self, values: Array, factors: Array | float, data: Array) -> Array:
        """`factors` times the filtered `values`, plus `data`. The `values` are spent."""
        filtered, level = values, 2 * self.noise / (self.finest + self.noise)
        for axis, vectors in self.vectors.items():
            filtered = along(vectors.T, filtered, axis)
        gains = self.spectrum + self.noise
        np.divide(2 * self.noise, gains, out=gains)
        gains -= level
        gains = gains if values.ndim == 3 else gains[:, None]
        filtered = np.multiply(filtered, gains, out=filtered if self.vectors else None)
        for axis, vectors in reversed(self.vectors.items()):
            filtered = along(vectors, filtered, axis)
        values *= level - 1
        filtered += values
        filtered *= factors
        filtered += data
        return filtered

    def estimate(self, values: Array) -> Array:
        return self(values.copy(), -0.5, values / 2)


@lru_cache(64)
def laplacian_basis(steps: tuple[float, ...]) -> tuple[Array, Array]:
    """The eigenpairs of the Laplacian whose links weaken as the steps between points grow."""
    difference = np.diff(np.eye(len(steps) + 1), axis=0)
    values, vectors = np.linalg.eigh(difference.T / np.array(steps) @ difference)
    return values.clip(0), np.where(np.abs(vectors) < 1e-12, 0, vectors).astype(np.float32)
