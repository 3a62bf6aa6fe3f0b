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

    def missed(self) -> list[Array]:
        """Each variable's errors under clouds, and then in whole images that were hidden."""
        kinds = self.rehearsal.clouds, self.rehearsal.blackouts
        return [self._missed(own, part.number) for part in self.field.layout.parts for own in kinds]

    def _missed(self, folds: Sequence[Refitted], variable: int) -> Array:
        cases = [case for case in cases_of(folds) if case.variable == variable]
        known = all(case in self.errors for case in cases)
        stages = self.pipeline.stages[variable]
        left = [self.errors[case] for case in cases] if known else errors_left(cases, stages)
        return np.concatenate([np.zeros(0), *left]) * self.pipeline.lowrank.units[variable]
