"""The anomalies of a field with no gap left in them, and the record of modes found there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xeof.dynamics.fit import Analysis
from xeof.engine import Array, Blocks
from xeof.fields.anomalies import Anomalies, removals_of
from xeof.fields.loading import Field
from xeof.filling.fitting import DINEOF
from xeof.filling.lowrank.fitting import Algorithm
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.solver import GapFit
from xeof.filling.lowrank.stage import LowRank
from xeof.keywords import EofKeywords, HoldoutKeywords
from xeof.linalg.svd import Modes
from xeof.modes.fit import fit_of, label_modes
from xeof.progress import progress_bar


class Keywords(HoldoutKeywords, EofKeywords, total=False):
    """Those of `pca`, and those of the fill."""


class Unfiltered(Algorithm):
    """`dineof` with no filter in time, which would invent persistence."""

    def solve(self, problem: Problem, *rest: Any, **named: Any) -> GapFit:
        unordered = replace(problem, steps=np.full_like(problem.steps, np.inf))
        return super().solve(unordered, *rest, **named)


@dataclass(frozen=True)
class Completed:
    """Some rows of a field, filled by `dineof` on its own if they have gaps."""

    anomalies: Anomalies
    rows: Array
    method: Analysis

    @classmethod
    def of(
        cls, field: Field, rows: Array, keywords: Keywords, call: str, filtered: bool = False
    ) -> Self:
        """The fill learns from every row, and the baseline from `rows` alone."""
        values = field.values
        filled = float(1 - field.per_sample[rows].mean() / len(field.count))
        if filled:
            recipe = DINEOF if filtered else replace(DINEOF, algorithm=Unfiltered())
            with progress_bar(keywords["progress"], call) as bar:
                request = recipe.request(field.everywhere, None, keywords, bar.update)
                values = LowRank.fit(field.everywhere, request)[0].view(field)
        if len(rows) < values.n_samples:
            values = values.then(_hide, hidden=~np.isin(np.arange(values.n_samples), rows))
        anomalies = Anomalies.of(field, removals_of(field.layout, keywords), values)
        return cls(anomalies, rows, Analysis(call, filled))

    def unfilled(self) -> Self:
        """The same anomalies, with NaN in the gaps."""
        return replace(self, anomalies=replace(self.anomalies, values=self.field.values))

    @property
    def field(self) -> Field:
        return self.anomalies.field

    @property
    def divisor(self) -> int:
        return len(self.rows) - 1

    @property
    def blocks(self) -> Blocks:
        return self._at_rows(self.anomalies.blocks)

    @property
    def weighted(self) -> Blocks:
        """The anomalies times the root of the area."""
        with np.errstate(divide="ignore"):
            scale = self.anomalies.scale / np.sqrt(self.field.area)
        return self._at_rows(replace(self.anomalies, scale=scale).blocks)

    def _at_rows(self, blocks: Blocks) -> Blocks:
        if np.array_equal(self.rows, np.arange(blocks.n_samples)):
            return blocks
        return replace(blocks.then(_take, rows=self.rows), n_samples=len(self.rows))

    def spread(self, series: Array) -> Array:
        """Series along `rows` at every row of the field, with NaN at the others."""
        full = np.full((self.field.layout.samples.size, series.shape[1]), np.nan, series.dtype)
        full[self.rows] = series
        return full

    def record[T](self, kind: Callable[..., T], found: Modes, **more: Any) -> T:
        """A record of real modes along `rows`, with the signs that they have."""
        found = replace(found, pcs=self.spread(found.pcs))
        fit = fit_of(self.anomalies, found, self.method)
        modes = label_modes(fit.layout, found, self.anomalies.scale)
        return fit.extended(kind, modes=modes, input=None, **more)


def _hide(block: Array, hidden: Array) -> Array:
    return np.where(hidden[:, None], np.nan, block)


def _take(block: Array, rows: Array) -> Array:
    return block[rows]
