"""Each method on a small matrix with its settings fixed, quick enough to run hundreds of times."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks
from xeof.filling.lowrank.model import Problem, add_modes, fit_cells, mean_only, sweep
from xeof.linalg.eigen import dense_eigenpairs
from xeof.linalg.masked import fill_nan, split_gaps
from xeof.modes.pairwise import solver as pairwise

SWEEPS = 3
MOST_RANK = 16
LEAST_SHRINKAGE = 0.02
"""In standard deviations. With none, a few sweeps of a fit to noise would be unstable."""


class Spectrum(NamedTuple):
    """The leading modes of one matrix. Those that it lacks are 0."""

    variance: Array
    total: float
    pcs: Array


Refit = Callable[[Array, Array, Array, int], Spectrum]
"""Takes centred (sample, cell) anomalies, the areas, the time steps and the number of modes."""


def exact(anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
    """`pca`, from the smaller of the two Gram matrices."""
    weighted = anomalies * np.sqrt(area, dtype=anomalies.dtype)
    tall, divisor = len(weighted) > len(area), len(weighted) - 1
    gram = weighted.T @ weighted if tall else weighted @ weighted.T
    squares, vectors = dense_eigenpairs(gram, min(n, len(gram)))
    series = weighted @ vectors if tall else vectors
    return _spectrum(squares / divisor, float(np.trace(gram)) / divisor, series, n)


@dataclass(frozen=True)
class Pairwise:
    """`lseof`, or `rseof` if `recursive`."""

    recursive: bool

    def __call__(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
        method = pairwise.rseof if self.recursive else pairwise.lseof
        modes = method(Blocks.split(anomalies), area, min(n, len(area)), single=True)
        return _spectrum(modes.variance, modes.total_variance, np.nan_to_num(modes.pcs), n)


@dataclass(frozen=True)
class Filling:
    """A few sweeps of the low-rank fit, then `pca` of the filled matrix."""

    rank: int
    shrinkage: float
    """In standard deviations."""
    smoothing: float | None

    def __call__(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
        values, seen = split_gaps(anomalies)
        count = float(seen.sum(axis=0) @ area)
        size = np.float32(np.sqrt(np.einsum("ts,ts->s", values, values) @ area / count))
        scaled = anomalies / size
        coverage = count / area.sum() / len(seen)
        problem = Problem(Blocks.split(scaled), area, np.zeros(len(area)), coverage, steps)
        rank = min(self.rank, MOST_RANK, len(seen) - 1, len(area))
        model = add_modes(mean_only(problem, self.smoothing), scaled, problem, rank)
        shrinkage = max(self.shrinkage, LEAST_SHRINKAGE) * np.sqrt(len(seen))
        model = replace(model, shrinkage=shrinkage)
        for _ in range(SWEEPS):
            model = sweep(model, problem)
        guess = model.basis.astype(np.float32) @ fit_cells(model, problem).T
        filled = fill_nan(anomalies, guess * size)
        return exact(filled - filled.mean(axis=0), area, steps, n)


def _spectrum(variance: Array, total: float, series: Array, n: int) -> Spectrum:
    padded, pcs = np.zeros(n), np.zeros((len(series), n))
    padded[: len(variance)] = np.maximum(variance, 0)
    size = np.sqrt(np.einsum("tk,tk->k", series, series) / (len(series) - 1))
    pcs[:, : len(variance)] = series / np.maximum(size, 1e-30)
    return Spectrum(padded, total, pcs)
