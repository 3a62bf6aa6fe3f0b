"""A gap filler as a method of EOF analysis."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from xeof.engine import Array, Blocks
from xeof.filling.lowrank.model import Problem, add_modes, fit_cells, mean_only, sweep
from xeof.linalg.masked import fill_nan, split_gaps
from xeof.modes.fit import Method
from xeof.significance.spectrum import Spectrum, exact

SWEEPS = 3
MOST_RANK = 16
LEAST_SHRINKAGE = 0.02
"""In standard deviations. With none, a few sweeps of a fit to noise would be unstable."""


@dataclass(frozen=True)
class Filling(Method):
    """It projects as `pca` does. A refit is a few sweeps, then `pca` of the filled matrix."""

    kind: ClassVar[str] = "filling"
    recipe: str
    rank: int
    shrinkage: float
    """In standard deviations."""
    smoothing: float | None
    gains: tuple[float, ...]
    """The complete field's variance of each mode over the filled one's, or none if they are 1."""

    @property
    def name(self) -> str:
        return self.recipe

    @property
    def gain(self) -> Array | float:
        return np.array(self.gains) if self.gains else 1.0

    def refit(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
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
