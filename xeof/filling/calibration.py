"""Fit the models of a fill's errors to its rehearsals. Each is fitted only if it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.rehearsal import Rehearsal
from xeof.filling.stages import HeldTile, Stages, by_group, correct, fit_stages
from xeof.filling.uncertainty.correlation import Correlation, Mixture, fit_mixture
from xeof.filling.uncertainty.variance import Variance
from xeof.records import Later

FEW_IMAGES = 4
"""Variances rehearsed on T images are raised by this over T, as Student's t widens a band."""
DRIFT = 1.2
"""A later period differs from the record by more than the record's own images do."""


@dataclass(frozen=True)
class SingleImages:
    """What `apply` has in place of the fit's own stages and errors."""

    noise: float
    """Of `image_series`."""
    stages: Stages
    variance: tuple[Variance, ...]


@dataclass(frozen=True)
class Calibration:
    rehearsal: Rehearsal
    groups: Sequence[int]
    stages: Stages
    errors: dict[HeldTile, Array]
    """What the stages leave at the hidden values, as far as it is known yet."""

    def variance(self) -> tuple[Variance, ...]:
        return self._variance(self.rehearsal.clouds, self.rehearsal.blackouts, self.stages, 1)

    def correlation(self, variance: Later[tuple[Variance, ...]]) -> tuple[Correlation, ...]:
        def fit(cases: Sequence[HeldTile]) -> Mixture:
            fields = []
            for case in cases:
                predicted = variance.value[case.variable].predict(case.tile, case.posterior)
                standardized = np.full(case.held.shape, np.nan, np.float32)
                standardized[case.held] = self.errors[case] / np.sqrt(predicted[case.held])
                fields.append((standardized.clip(-5, 5), case.tile.positions))
            return fit_mixture(fields)

        regimes = self.rehearsal.clouds, self.rehearsal.blackouts
        return tuple(map(Correlation, *(by_group(fit, cases, self.groups) for cases in regimes)))

    def single_images(self) -> SingleImages:
        noise, cases = self.rehearsal.new_images()
        stages = fit_stages(list(map(type, self.stages[0])), cases, self.groups)[0]
        return SingleImages(noise, stages, self._variance(cases, [], stages, DRIFT))

    def _variance(
        self, clouds: list[HeldTile], blackouts: list[HeldTile], stages: Stages, margin: float
    ) -> tuple[Variance, ...]:
        def left(case: HeldTile) -> Array:
            return case.truth - correct(case.tile, stages[case.variable])[case.held]

        def fit(own: list[HeldTile]) -> Variance:
            errors = [self.errors[case] for case in own]
            return Variance.fit(own, errors, [case in clouds for case in own], margin)

        margin *= 1 + FEW_IMAGES / len(self.rehearsal.values)
        fresh = [case for case in clouds + blackouts if case not in self.errors]
        self.errors.update(zip(fresh, thread_map(left, fresh), strict=True))
        return by_group(fit, clouds + blackouts, self.groups)
