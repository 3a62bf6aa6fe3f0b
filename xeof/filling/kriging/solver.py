"""Kriging of a tile under a covariance that is stationary in space and time.

The covariance is a sum of products of kernels in time, y and x. Each kernel is a function of the
eigenvalues l of its axis's Laplacian, so the sum is diagonal in one separable basis: the cosine
basis where steps are even.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from xeof.engine import Array
from xeof.engine.kernels import even_ranges
from xeof.filling.tile import Positions, along, shifted

MEMORIES = np.array([1e-3, 1, 3, 10, 30, 300])
"""e-folding times of the rough kernels in time."""
DURATIONS = np.array([1.2, 3, 8])
"""Widths of the smooth kernels in time."""
LENGTHS = np.array([0, 0.7, 1.2, 2, 3.5, 6, 11, 20, 40, 80])
STRETCHES = (1, 0.7, 1.4, 0.5, 2)
"""Lengths along y over lengths along x."""
DIFFERENCES = [(0, 0), *((lag, 1) for lag in (1, 2, 4, 8, 16, 32, 64)), (1, 2), (2, 2), (4, 2)]
"""The lag and the order of each difference whose variance is fitted."""
VALUES_PER_VARIANCE = 60_000
FEWEST_VALUES = 100
HIGH, LOW = 0.01, 2.0
"""The first and last noise, against the largest and the smallest typical variances."""
LEVEL_GAIN = 0.02
CACHED_VALUES = 2**16
MOMENTUM = 0.5
"""At 0.6 the iteration can diverge."""

_FREQUENCIES = np.pi * (np.arange(2048) + 0.5) / 2048
_EIGENVALUES = 4 * np.sin(_FREQUENCIES / 2) ** 2


@dataclass(frozen=True)
class Covariance:
    weights: Array
    """The variance of each (kernel in time, length in space)."""
    stretch: float

    def spectrum(self, eigenvalues: Sequence[Array | None]) -> Array:
        """The variance of each (time, y, x) basis function, with size 1 on unrelated axes."""
        time, y, x = (
            np.ones((count, 1)) if own is None else np.minimum(self._kernels(axis, own), len(own))
            for axis, (own, count) in enumerate(
                zip(eigenvalues, (len(self.weights), len(LENGTHS), len(LENGTHS)), strict=True)
            )
        )
        space = (y[:, :, None] * x[:, None] + 1e-12).astype(np.float32)
        spectrum = np.tensordot((time.T @ self.weights + 1e-12).astype(np.float32), space, 1)
        return spectrum + np.float32(1e-4 * self.weights.sum())

    def _kernels(self, axis: int, eigenvalues: Array) -> Array:
        return _kernels(axis, eigenvalues, self.stretch)


def krige(
    values: Array, seen: Array, positions: Positions, covariance: Covariance, iterations: int
) -> Array:
    """The conditional mean given the `seen` values. `values` are 0 elsewhere.

    Peaceman-Rachford splitting between the prior, a Wiener filter S / (S + v), and the data. The
    noise v falls geometrically, so that large scales settle first, as in multigrid. Cost: one
    transform and its inverse per iteration, at most 4 (T + Y + X) operations per value.
    """
    bases = [None if p is None else _basis(tuple(np.diff(p).round(3))) for p in positions]
    spectrum = covariance.spectrum([None if basis is None else basis[0] for basis in bases])
    largest = HIGH * float(np.vdot(spectrum, spectrum) / spectrum.sum())
    smallest = LOW / float(np.mean(1 / spectrum))
    progress = np.linspace(0, 1, iterations) ** 0.75
    noises = (smallest * max(largest / smallest, 1) ** (1 - progress)).tolist()
    vectors = {axis: basis[1] for axis, basis in enumerate(bases) if basis is not None}
    inertia = (1 - seen) * np.float32(MOMENTUM)
    target = values.copy()
    estimate = _wiener(target, vectors, spectrum, noises[0])
    previous = estimate.copy()
    for noise, following in pairwise(noises):
        # A few images at a time stay in cache through all the steps.
        for rows in even_ranges(len(values), min(len(values), 1 + values.size // CACHED_VALUES)):
            arrays = (target, previous, estimate, values, seen, inertia)
            _advance(following / noise, *(array[rows] for array in arrays))
        previous, estimate = estimate, _wiener(target, vectors, spectrum, following)
    return estimate


def _advance(ratio: float, *arrays: Array) -> None:
    """In place: z becomes y + q (y + z - 2 x) where y is seen, and else x + m (q (x - z) + dx)."""
    target, previous, estimate, values, seen, inertia = arrays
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


def _wiener(values: Array, vectors: dict[int, Array], spectrum: Array, noise: float) -> Array:
    """Filter by S / (S + v). Fine scales whose gain is level need no transform."""

    def gain(variances: Array) -> Array:
        return variances / (variances + noise)

    level = gain(spectrum[-1, -1, -1])
    edges = spectrum[:, 0, 0], spectrum[0, :, 0], spectrum[0, 0]
    counts = [max(1, int(np.sum(gain(edge) > level + LEVEL_GAIN))) for edge in edges]
    order = sorted(vectors, key=lambda axis: counts[axis] / len(edges[axis]))
    filtered = values
    for axis in order:
        filtered = along(vectors[axis][:, : counts[axis]].T, filtered, axis)
    filtered = filtered * (gain(spectrum[: counts[0], : counts[1], : counts[2]]) - level)
    for axis in reversed(order):
        filtered = along(vectors[axis][:, : counts[axis]], filtered, axis)
    filtered += level * values
    return filtered


def fit_covariance(fields: Sequence[tuple[Array, Positions]]) -> Covariance:
    """Match the variances of differences in time and space, in relative terms.

    Interpolation depends most on the small scales, which differences isolate whatever the gaps.
    Each variance is linear in the weights, which non-negative least squares then gives.
    """
    from scipy.optimize import nnls

    sums: dict[tuple[int, int, int], Array] = defaultdict(lambda: np.zeros(2))
    stride = max(1, sum(np.count_nonzero(v == v) for v, _ in fields) // VALUES_PER_VARIANCE)
    for values, positions in fields:
        for in_time, change in _differences(values, 0, positions[0]):
            change = change[in_time % stride % len(change) :: stride]
            for axis in (1, 2):
                for in_space, both in _differences(change, axis, positions[axis]):
                    squares = np.fmax(both * both, 0)
                    count = np.count_nonzero(both == both)
                    sums[in_time, axis if in_space else 1, in_space] += squares.sum(), count
    usable = {key: total / count for key, (total, count) in sums.items() if count >= FEWEST_VALUES}
    usable = {key: variance for key, variance in usable.items() if variance > 1e-12}
    weights = np.zeros((len(MEMORIES) + len(DURATIONS), len(LENGTHS)))
    if not usable:
        weights[0, 0] = 1
        return Covariance(weights, 1)

    in_time, axes, in_space = np.array(list(usable)).T
    lags = np.maximum([lag for lag, _ in DIFFERENCES], 1)
    trust = (lags[in_time] * lags[in_space]) ** -0.25
    scale = trust / np.array(list(usable.values()))
    fits = []
    for stretch in STRETCHES if len(set(axes[in_space > 0])) == 2 else (1,):
        time = _responses(0, 1)[in_time, : None if in_time.any() else 1]
        space = np.stack([_responses(1, stretch), _responses(2, stretch)])[axes - 1, in_space]
        space = space[:, : None if in_space.any() else 1]
        design = (time[:, :, None] * space[:, None]).reshape(len(scale), -1)
        solution, misfit = nnls(design * scale[:, None], trust, maxiter=5000)
        fits.append((misfit, stretch, solution.reshape(time.shape[1], -1)))
    _, stretch, solution = min(fits, key=lambda fit: fit[0])
    weights[: solution.shape[0], : solution.shape[1]] = solution
    return Covariance(weights, stretch)


def _differences(values: Array, axis: int, places: Array | None) -> Iterator[tuple[int, Array]]:
    """Each of `DIFFERENCES` that fits along an axis, with its number."""
    for number, (lag, order) in enumerate(DIFFERENCES):
        if order and (places is None or 2 * lag * order > len(places)):
            continue
        change = values
        for _ in range(order):
            assert places is not None
            first, second = shifted(change, axis, lag, places)
            change = second - first
        yield number, change


def _kernels(axis: int, eigenvalues: Array, stretch: float) -> Array:
    """(kernel, eigenvalue): spectra of unit variance on an endless, even axis."""
    from scipy.special import i0e

    widths = DURATIONS if axis == 0 else LENGTHS * stretch ** (0.5 if axis == 1 else -0.5)
    squares = widths[:, None] ** 2
    smooth = np.exp(-np.minimum(squares * eigenvalues / 2, 30)) / i0e(squares)
    if axis:
        return smooth
    memory = np.exp(-1 / MEMORIES[:, None])
    return np.vstack([(1 - memory**2) / ((1 - memory) ** 2 + memory * eigenvalues), smooth])


@lru_cache(16)
def _responses(axis: int, stretch: float) -> Array:
    """(difference, kernel): the variance of each difference under each kernel."""
    gains = [(2 * np.sin(lag * _FREQUENCIES / 2)) ** (2 * order) for lag, order in DIFFERENCES]
    return np.array(gains) @ _kernels(axis, _EIGENVALUES, stretch).T / len(_FREQUENCIES)


@lru_cache(64)
def _basis(steps: tuple[float, ...]) -> tuple[Array, Array]:
    """The eigenpairs of the Laplacian whose links weaken as the steps between points grow."""
    difference = np.diff(np.eye(len(steps) + 1), axis=0)
    values, vectors = np.linalg.eigh(difference.T / np.array(steps) @ difference)
    return values.clip(0), np.where(np.abs(vectors) < 1e-12, 0, vectors).astype(np.float32)
