"""Kriging of a tile, by iteration in the basis that makes its covariance diagonal."""

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from xeof.engine import Array
from xeof.engine.kernels import even_ranges
from xeof.filling.kriging.covariance import Covariance
from xeof.filling.tiles.tile import Positions, along

CACHED_VALUES = 2**16


@dataclass(frozen=True)
class Schedule:
    """The iteration stops short of convergence, so its settings are part of the model."""

    iterations: int
    first_noise: float = 1.0
    last_noise: float = 1.0
    first_power: float = 0.6
    last_power: float = 0.25
    """With the largest and smallest typical variances L and s, a noise is that many s (L / s)^p."""
    pace: float = 1.0
    momentum: float = 0.5
    safe_momentum: float = 0.33
    bold_iterations: int = 20
    """Above the safe momentum an error can grow, in proportion to the excess at each iteration.
    So the excess is that of so many iterations, however many it is spread over."""
    level_gain: float = 0.02
    """Fine scales whose gains differ by less share one, and need no transform."""

    def noises(self, largest: float, smallest: float) -> list[float]:
        first = self.first_noise * smallest * (largest / smallest) ** self.first_power
        last = self.last_noise * smallest * (largest / smallest) ** self.last_power
        progress = np.linspace(0, 1, self.iterations) ** self.pace
        return list(map(float, last * max(first / last, 1) ** (1 - progress)))

    @property
    def inertia(self) -> float:
        share = min(1, self.bold_iterations / self.iterations)
        return self.safe_momentum + (self.momentum - self.safe_momentum) * share


def krige(
    values: Array, seen: Array, positions: Positions, covariance: Covariance, schedule: Schedule
) -> Array:
    """The conditional mean given the `seen` values. `values` are 0 elsewhere.

    Peaceman-Rachford splitting between the prior, a Wiener filter S / (S + v), and the data. The
    noise v falls geometrically, so that large scales settle first, as in multigrid. Cost: one
    transform and its inverse per iteration, at most 4 (T + Y + X) operations per value.
    """
    bases = [None if p is None else laplacian_basis(tuple(np.diff(p).round(3))) for p in positions]
    spectrum = covariance.spectrum([None if basis is None else basis[0] for basis in bases])
    largest = float(np.vdot(spectrum, spectrum) / spectrum.sum())
    noises = schedule.noises(largest, 1 / float(np.mean(1 / spectrum)))
    vectors = {axis: own[1] for axis, own in enumerate(bases) if own is not None}
    wiener = partial(_wiener, vectors, spectrum, schedule.level_gain)
    # A few images at a time stay in a processor's cache through all the steps.
    pieces = min(len(values), 1 + values.size // CACHED_VALUES)
    inertia = (1 - seen) * np.float32(schedule.inertia)
    target = values.copy()
    estimate = wiener(target, noises[0])
    previous = estimate.copy()
    for noise, following in pairwise(noises):
        for rows in even_ranges(len(values), pieces):
            arrays = (target, previous, estimate, values, seen, inertia)
            _advance(np.float32(following / noise), *(array[rows] for array in arrays))
        previous = estimate
        estimate = wiener(target, following)
    return estimate


def _advance(
    ratio: np.float32,
    target: Array,
    previous: Array,
    estimate: Array,
    values: Array,
    seen: Array,
    inertia: Array,
) -> None:
    """In place: z becomes y + q (y + z - 2 x) where y is seen, and else x + m (q (x - z) + dx)."""
    target -= estimate
    target *= ratio
    previous -= estimate
    previous += target
    previous *= inertia
    misfit = values - estimate
    misfit *= 1 + ratio
    target += misfit
    target *= seen
    target -= previous
    target += estimate


def _wiener(
    vectors: dict[int, Array], spectrum: Array, flat: float, values: Array, noise: float
) -> Array:
    """Filter by S / (S + v). `values` may have an axis of unrelated stacks after the first."""

    def gain(variances: Array) -> Array:
        return variances / (variances + noise)

    level = gain(spectrum[-1, -1, -1])
    edges = spectrum[:, 0, 0], spectrum[0, :, 0], spectrum[0, 0]
    counts = [max(1, int(np.sum(gain(edge) > level + flat))) for edge in edges]
    order = sorted(vectors, key=lambda axis: counts[axis] / len(edges[axis]))
    filtered = values
    for axis in order:
        filtered = along(vectors[axis][:, : counts[axis]].T, filtered, axis)
    gains = gain(spectrum[: counts[0], : counts[1], : counts[2]]) - level
    filtered = filtered * (gains if values.ndim == 3 else gains[:, None])
    for axis in reversed(order):
        filtered = along(vectors[axis][:, : counts[axis]], filtered, axis)
    filtered += level * values
    return filtered


@lru_cache(64)
def laplacian_basis(steps: tuple[float, ...]) -> tuple[Array, Array]:
    """The eigenpairs of the Laplacian whose links weaken as the steps between points grow."""
    difference = np.diff(np.eye(len(steps) + 1), axis=0)
    values, vectors = np.linalg.eigh(difference.T / np.array(steps) @ difference)
    return values.clip(0), np.where(np.abs(vectors) < 1e-12, 0, vectors).astype(np.float32)
