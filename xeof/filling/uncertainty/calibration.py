"""All that the rehearsals teach, for each variable, as plain values that can be saved."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.stage import Stage, correct, tune
from xeof.filling.rehearsal import Case, Study
from xeof.filling.uncertainty import variance as errors
from xeof.filling.uncertainty.correlation import fit_correlation

LESSONS = ("stages", "variance", "correlation", "image_noise", "image_stages", "image_variance")
FEW_IMAGES = 4
"""Variances rehearsed on T images are raised by this over T, as Student's t widens a band."""
DRIFT = 1.2
"""A later period differs from the record by more than the record's own images do."""


class Calibration(dict[str, Any]):
    """Each of `LESSONS` is worked out when it is first read. Most are lists by variable.

    Variables of one `group`, the components of a vector, are rehearsed together and treated alike.
    """

    def __init__(self, study: Study, groups: Sequence[int], local: bool) -> None:
        super().__init__(stages=[[] for _ in groups])
        self.study, self.groups, self.local = study, groups, local
        self._errors: dict[Case, Array] = {}

    def tune(self, cases: Sequence[Case] | None = None) -> list[tuple[float, float, int]]:
        """Choose the stages. Gives each variable's RMSE with and without them, and its count."""
        self["stages"], left = self._tune(cases or self.study.clouds)
        if not cases:
            cases = self.study.clouds
            self._errors = left
        scores = []
        for variable, unit in enumerate(self.study.units):
            own = [case for case in cases if case.variable == variable]
            count = sum(len(case.truth) for case in own)
            squares = [
                sum(float(e @ e) for e in errors)
                for errors in ([left[c] for c in own], [c.truth for c in own])
            ]
            with_stages, without = unit * np.sqrt(np.array(squares) / (count or np.nan))
            scores.append((float(with_stages), float(without), count))
        return scores

    def __missing__(self, lesson: str) -> Any:
        study = self.study
        if lesson == "variance":
            self[lesson] = self._fit_variance(study.clouds, study.blackouts, self["stages"], 1)
        elif lesson == "correlation":
            regimes = [
                self._by_group(self._fit_correlation, c) for c in (study.clouds, study.blackouts)
            ]
            self[lesson] = list(zip(*regimes, strict=True))
        elif lesson in LESSONS:
            self["image_noise"], cases = study.new_images()
            stages = self._tune(cases)[0] if self.local else self["stages"]
            self["image_stages"], self["image_variance"] = (
                stages,
                self._fit_variance(cases, [], stages, DRIFT),
            )
        else:
            raise KeyError(lesson)
        return self[lesson]

    def _by_group(self, work: Any, cases: Sequence[Case]) -> list[Any]:
        found = {
            group: work([case for case in cases if self.groups[case.variable] == group])
            for group in set(self.groups)
        }
        return [found[group] for group in self.groups]

    def _tune(self, cases: Sequence[Case]) -> tuple[list[Any], dict[Case, Array]]:
        left: dict[Case, Array] = {}

        def choose(own: list[Case]) -> list[dict[str, Any]]:
            stages, remaining = tune(own)
            left.update(zip(own, remaining, strict=True))
            return [asdict(stage) for stage in stages]

        return self._by_group(choose, cases), left

    def _fit_variance(
        self, clouds: list[Case], blackouts: list[Case], stages: Sequence[Any], margin: float
    ) -> list[Any]:
        def remaining(case: Case) -> Array:
            own = [Stage(**stage) for stage in stages[case.variable]]
            return case.truth - correct(case.tile, own)[case.held]

        def fit(own: list[Case]) -> errors.Model:
            left = [self._errors[case] for case in own]
            return errors.fit_variance(own, left, [case in clouds for case in own], margin)

        cases = clouds + blackouts
        margin *= 1 + FEW_IMAGES / len(self.study.values)
        fresh = [case for case in cases if case not in self._errors]
        self._errors.update(zip(fresh, thread_map(remaining, fresh), strict=True))
        return self._by_group(fit, cases)

    def _fit_correlation(self, cases: Sequence[Case]) -> Array:
        models, fields = self["variance"], []
        for case in cases:
            variance = errors.variance(case.tile, case.doubt, models[case.variable])
            standardized = np.full(case.held.shape, np.nan, np.float32)
            standardized[case.held] = self._errors[case] / np.sqrt(variance[case.held])
            fields.append((standardized.clip(-5, 5), case.tile.positions))
        return fit_correlation(fields)
