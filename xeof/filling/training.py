"""All the stages of a fill, fitted to a field, with the rehearsals that judge them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from xeof.engine import Array
from xeof.fields.loading import Field
from xeof.filling.lowrank.fitting import Request, Solution
from xeof.filling.lowrank.stage import LowRank, limits_of
from xeof.filling.pipeline import Pipeline
from xeof.filling.rehearsal import Refitted, Rehearsal, cases_of
from xeof.filling.stages import HeldTile, Stage, errors_left, fit_stages
from xeof.filling.tiles.geometry import Tiling


@dataclass(frozen=True)
class Trained:
    field: Field
    pipeline: Pipeline
    solution: Solution
    rehearsal: Rehearsal
    errors: dict[HeldTile, Array]
    """What the stages leave at the hidden values."""

    @classmethod
    def of(
        cls, field: Field, request: Request, kinds: Sequence[type[Stage]], tiling: Tiling
    ) -> Self:
        lowrank, solution = LowRank.fit(field.everywhere, request)
        rehearsal = Rehearsal.of(field, solution, request, tiling)
        cases = rehearsal.under(request.holdout) if kinds else []
        stages, errors = fit_stages(kinds, cases, field.groups)
        bounds = tuple(map(limits_of, field.layout.parts))
        return cls(field, Pipeline(lowrank, stages, bounds, tiling), solution, rehearsal, errors)

    def squared_errors(self) -> Array:
        """(variable, 2): the mean under clouds and in whole hidden images, or NaN if unknown."""
        kinds = self.rehearsal.clouds, self.rehearsal.blackouts
        parts = self.field.layout.parts
        return np.array([[self._squared(own, part.number) for own in kinds] for part in parts])

    def _squared(self, folds: Sequence[Refitted], variable: int) -> float:
        cases = [case for case in cases_of(folds) if case.variable == variable]
        if not cases:
            return np.nan
        known = all(case in self.errors for case in cases)
        stages = self.pipeline.stages[variable]
        left = [self.errors[case] for case in cases] if known else errors_left(cases, stages)
        unit = self.pipeline.lowrank.units[variable]
        return float(np.mean(np.concatenate(left, dtype=np.float64) ** 2)) * unit**2
