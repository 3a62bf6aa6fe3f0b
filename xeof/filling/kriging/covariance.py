"""A covariance that is stationary in space and time, and how it is fitted.

It is a sum of products of kernels in time, y and x. Each kernel is a function of the eigenvalues of
its axis's Laplacian, so the sum is diagonal in one separable basis: the cosine basis where steps
are even.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.tiles.tile import Positions, shifted

STRETCHES = (1, 0.7, 1.4, 0.5, 2)
"""Lengths along y over lengths along x."""
DIFFERENCES = [(0, 0), *((lag, 1) for lag in (1, 2, 4, 8, 16, 32, 64)), (1, 2), (2, 2), (4, 2)]
"""The lag and the order of each difference whose variance is fitted."""
VALUES_PER_VARIANCE = 60_000
FEWEST_VALUES = 100
CACHED_VALUES = 2**16
_KINDS = (len(DIFFERENCES), 3, len(DIFFERENCES))
_FREQUENCIES = np.pi * (np.arange(2048) + 0.5) / 2048
_EIGENVALUES = 4 * np.sin(_FREQUENCIES / 2) ** 2


@dataclass(frozen=True)
class Scales:
    """The scales of the kernels, in steps."""

    memories: tuple[float, ...]
    """e-folding times of the rough kernels in time."""
    durations: tuple[float, ...]
    """Widths of the smooth kernels in time."""
    lengths: tuple[float, ...]

    def spectra(self, axis: int, eigenvalues: Array, stretch: float) -> Array:
        """(kernel, eigenvalue): spectra of unit variance on an endless, even axis."""
        from scipy.special import i0e

        widths = np.array(self.lengths if axis else self.durations)
        squares = (widths * stretch ** (0, 0.5, -0.5)[axis])[:, None] ** 2
        smooth = np.exp(-np.minimum(squares * eigenvalues / 2, 30)) / i0e(squares)
        if axis:
            return smooth
        memory = np.exp(-1 / np.array(self.memories)[:, None])
        return np.vstack([(1 - memory**2) / ((1 - memory) ** 2 + memory * eigenvalues), smooth])


SCALES = Scales(
    memories=(1e-3, 1, 3, 10, 30, 300, 1e6),
    durations=(1.2, 3, 8),
    lengths=(0, 0.7, 1.2, 2, 3.5, 6, 11, 20, 40, 80),
)


@dataclass(frozen=True, eq=False)
class Covariance:
    scales: Scales
    weights: Array
    """The variance of each (kernel in time, length in space)."""
    stretch: float
    nugget: float = 1e-4
    """White noise on top, as a share of the whole variance."""

    def spectrum(self, eigenvalues: Sequence[Array | None]) -> Array:
        """The variance of each (time, y, x) basis function, with size 1 on unrelated axes."""
        time, y, x = (
            np.ones((self.weights.shape[min(axis, 1)], 1))
            if own is None
            else np.minimum(self.scales.spectra(axis, own, self.stretch), len(own))
            for axis, own in enumerate(eigenvalues)
        )
        space = (y[:, :, None] * x[:, None] + 1e-12).astype(np.float32)
        spectrum = np.tensordot((time.T @ self.weights + 1e-12).astype(np.float32), space, 1)
        return spectrum + np.float32(self.nugget * self.weights.sum())


def fit_covariance(
    fields: Sequence[tuple[Array, Positions]],
    scales: Scales = SCALES,
    most: int = VALUES_PER_VARIANCE,
) -> Covariance:
    """Match the variances of differences in time and space, in relative terms.

    Interpolation depends most on the small scales, which differences isolate whatever the gaps.
    Each variance is linear in the weights, which non-negative least squares then gives.
    Each is taken from about `most` values.
    """
    from scipy.optimize import nnls

    stride = max(1, sum(int(np.count_nonzero(v == v)) for v, _ in fields) // most)
    totals, counts = sum(
        thread_map(lambda own: _squared_differences(*own, stride), fields), np.zeros((2, *_KINDS))
    )
    usable = {
        tuple(key): totals[*key] / counts[*key] for key in np.argwhere(counts >= FEWEST_VALUES)
    }
    usable = {key: variance for key, variance in usable.items() if variance > 1e-12}
    weights = np.zeros((len(scales.memories) + len(scales.durations), len(scales.lengths)))
    if not usable:
        weights[0, 0] = 1
        return Covariance(scales, weights, 1)

    in_time, axes, in_space = np.array(list(usable)).T
    lags = np.maximum([lag for lag, _ in DIFFERENCES], 1)
    trust = (lags[in_time] * lags[in_space]) ** -0.25
    scale = trust / np.array(list(usable.values()))
    fits = []
    for stretch in STRETCHES if len(set(axes[in_space > 0])) == 2 else (1,):
        time = _responses(scales, 0, 1)[in_time, : None if in_time.any() else 1]
        space = np.stack([_responses(scales, 1, stretch), _responses(scales, 2, stretch)])[
            axes - 1, in_space
        ]
        space = space[:, : None if in_space.any() else 1]
        design = (time[:, :, None] * space[:, None]).reshape(len(scale), -1)
        solution, misfit = nnls(design * scale[:, None], trust, maxiter=5000)
        fits.append((misfit, stretch, solution.reshape(time.shape[1], -1)))
    _, stretch, solution = min(fits, key=lambda fit: fit[0])
    weights[: solution.shape[0], : solution.shape[1]] = solution
    return Covariance(scales, weights, stretch)


def _squared_differences(values: Array, positions: Positions, stride: int) -> Array:
    """Their sums and their counts, by the difference in time, the axis, and the difference on it.

    Only one image in `stride` is taken. Small differences in time go through space as one array.
    """
    found, together = np.zeros((2, *_KINDS)), max(1, CACHED_VALUES * stride // values.size)
    each = _differences(values, positions[0])
    thinned = ((number, own[number % stride % len(own) :: stride]) for number, own in each)
    for batch in batched(thinned, together, strict=False):
        in_time, changes = zip(*batch, strict=True)
        stack = np.concatenate(changes)
        for axis in (1, 2):
            # With that axis first, each step runs through long stretches of memory.
            turned = np.ascontiguousarray(np.moveaxis(stack, axis, 0))
            starts = np.cumsum([0, *map(len, changes[:-1])]) * turned.shape[-1]
            for in_space, both in _differences(turned, positions[axis]):
                squares = np.square(both).reshape(len(both), -1)
                ones, counted = np.ones(len(both), np.float32), squares == squares
                # NumPy's fmax is twice as fast with a row of zeros as with one.
                sums = ones @ np.fmax(squares, np.zeros_like(squares[0]), out=squares)
                sums = np.add.reduceat([sums, ones @ counted.astype(np.float32)], starts, 1)
                found[:, in_time, axis if in_space else 1, in_space] += sums
    return found


def _differences(values: Array, places: Array | None) -> Iterator[tuple[int, Array]]:
    """Each of `DIFFERENCES` that fits along the first axis, with its number."""
    for number, (lag, order) in enumerate(DIFFERENCES):
        if order and (places is None or 2 * lag * order > len(places)):
            continue
        change = values
        for _ in range(order):
            assert places is not None
            first, second = shifted(change, 0, lag, places)
            change = second - first
        yield number, change


@lru_cache(16)
def _responses(scales: Scales, axis: int, stretch: float) -> Array:
    """(difference, kernel): the variance of each difference under each kernel."""
    gains = [(2 * np.sin(lag * _FREQUENCIES / 2)) ** (2 * order) for lag, order in DIFFERENCES]
    found = np.array(gains) @ scales.spectra(axis, _EIGENVALUES, stretch).T / len(_FREQUENCIES)
    # Every kernel has unit variance, though these frequencies miss one that hardly changes.
    found[0] = 1
    return found
