"""Kriging of a tile, by iteration in the basis that makes its covariance diagonal."""

from dataclasses import dataclass
from functools import lru_cache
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
    first_noise: float = 0.01
    last_noise: float = 2.0
    """These two are shares of the largest and of the smallest typical variances."""
    pace: float = 0.75
    momentum: float = 0.5
    """At 0.6 the iteration can diverge."""
    level_gain: float = 0.02
    """Fine scales whose gains differ by less share one, and need no transform."""


def krige(
    values: Array, seen: Array, positions: Positions, covariance: Covariance, schedule: Schedule
) -> Array:
    """The conditional mean given the `seen` values. `values` are 0 elsewhere.

    Peaceman-Rachford splitting between the prior, a Wiener filter S / (S + v), and the data. The
    noise v falls geometrically, so that large scales settle first, as in multigrid. Cost: one
    transform and its inverse per iteration, at most 4 (T + Y + X) operations per value.
    """
    bases = [None if p is None else _basis(tuple(np.diff(p).round(3))) for p in positions]
    spectrum = covariance.spectrum([None if basis is None else basis[0] for basis in bases])
    largest = schedule.first_noise * float(np.vdot(spectrum, spectrum) / spectrum.sum())
    smallest = schedule.last_noise / float(np.mean(1 / spectrum))
    progress = np.linspace(0, 1, schedule.iterations) ** schedule.pace
    noises = (smallest * max(largest / smallest, 1) ** (1 - progress)).tolist()
    vectors = {axis: basis[1] for axis, basis in enumerate(bases) if basis is not None}
    inertia = (1 - seen) * np.float32(schedule.momentum)
    target = values.copy()
    estimate = _wiener(target, vectors, spectrum, noises[0], schedule.level_gain)
    previous = estimate.copy()
    for noise, following in pairwise(noises):
        # A few images at a time stay in cache through all the steps.
        for rows in even_ranges(len(values), min(len(values), 1 + values.size // CACHED_VALUES)):
            arrays = (target, previous, estimate, values, seen, inertia)
            _advance(following / noise, *(array[rows] for array in arrays))
        previous = estimate
        estimate = _wiener(target, vectors, spectrum, following, schedule.level_gain)
    return estimate


def _advance(
    ratio: float,
    target: Array,
    previous: Array,
    estimate: Array,
    values: Array,
    seen: Array,
    inertia: Array,
) -> None:
    """In place: z becomes y + q (y + z - 2 x) where y is seen, and else x + m (q (x - z) + dx)."""
    excess = estimate - target
    excess *= ratio
    ahead = np.subtract(estimate, previous, out=previous)
    ahead += excess
    ahead *= inertia
    np.subtract(values, estimate, out=target)
    target *= 1 + ratio
    target -= excess
    target *= seen
    target += ahead
    target += estimate


def _wiener(
    values: Array, vectors: dict[int, Array], spectrum: Array, noise: float, flat: float
) -> Array:
    """Filter by S / (S + v)."""

    def gain(variances: Array) -> Array:
        return variances / (variances + noise)

    level = gain(spectrum[-1, -1, -1])
    edges = spectrum[:, 0, 0], spectrum[0, :, 0], spectrum[0, 0]
    counts = [max(1, int(np.sum(gain(edge) > level + flat))) for edge in edges]
    order = sorted(vectors, key=lambda axis: counts[axis] / len(edges[axis]))
    filtered = values
    for axis in order:
        filtered = along(vectors[axis][:, : counts[axis]].T, filtered, axis)
    filtered = filtered * (gain(spectrum[: counts[0], : counts[1], : counts[2]]) - level)
    for axis in reversed(order):
        filtered = along(vectors[axis][:, : counts[axis]], filtered, axis)
    filtered += level * values
    return filtered


@lru_cache(64)
def _basis(steps: tuple[float, ...]) -> tuple[Array, Array]:
    """The eigenpairs of the Laplacian whose links weaken as the steps between points grow."""
    difference = np.diff(np.eye(len(steps) + 1), axis=0)
    values, vectors = np.linalg.eigh(difference.T / np.array(steps) @ difference)
    return values.clip(0), np.where(np.abs(vectors) < 1e-12, 0, vectors).astype(np.float32)
