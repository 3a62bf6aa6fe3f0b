"""Rehearsals of `apply` with a history: images that the modes never saw, after those before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from xeof.engine import Array
from xeof.filling.flow.stage import Flow, LatestFlow
from xeof.filling.history.filter import TimeFilter
from xeof.filling.history.fitted import Fitted
from xeof.filling.history.forecast import Forecast
from xeof.filling.history.kriging import kriging_like
from xeof.filling.history.model import WithHistory
from xeof.filling.history.recalled import MOST_CELLS, MOST_NODES, RecalledLevels, Series
from xeof.filling.history.trials import Trials, tile_of, times_of, trials_of
from xeof.filling.history.window import MEMORY
from xeof.filling.kriging.regions import LatestRegions, Regions
from xeof.filling.kriging.stage import Kriging
from xeof.filling.lagged.stage import Lagged
from xeof.filling.patches import Patch
from xeof.filling.refining.patterns import LatestPatterns, LocalPatterns
from xeof.filling.rehearsal import Rehearsal
from xeof.filling.stages import HeldTile, Stage, Stages, after, errors_left
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.posterior import CellPosterior, ImagePosterior
from xeof.filling.uncertainty.variance import Missed, Variance

NOISES = np.geomspace(1e-5, 0.1, 7)
POWERS = (1, 2, 0.4)
"""Of the persistence."""
MORE_NOISE, NOISE_TIE = (1, 8, 64, 512), 1.02
MOST_TRIED = 24
"""Windows, in the choice among those."""
IN_WINDOWS: dict[type[Stage], type[Stage]] = {
    Flow: LatestFlow,
    Regions: LatestRegions,
    LocalPatterns: LatestPatterns,
}


@dataclass(frozen=True)
class HistoryRehearsal:
    rehearsal: Rehearsal
    groups: Sequence[int]
    stages: Stages
    """Those of the fit."""
    images: ImagePosterior
    cells: Sequence[CellPosterior]
    margin: float
    fitted: Fitted

    def fit(self) -> WithHistory | None:
        """None if no image of the record follows another. It costs up to twice what the fit did."""
        kinds = trials_of(self.rehearsal, {*self._lagged})
        if not kinds[0]:
            return None
        time_filter = self._before_kriging(self._best_filter(kinds[:2]), kinds[0])
        cases = [{trials: trials.cases(time_filter) for trials in kind} for kind in kinds]
        clouded = {case for each in cases[0].values() for case in each}
        every = [case for kind in cases for each in kind.values() for case in each]
        final, errors = [], dict[HeldTile, Array]()
        for variable in range(len(self.stages)):
            mine = [case for case in every if case.variable == variable]
            stages, left = self._stages(variable, mine, len(clouded.intersection(mine)))
            final.append(stages)
            errors.update(zip(mine, left, strict=True))
        model = WithHistory(MEMORY, time_filter, tuple(final), None)
        missed = [
            [own for pair in kind.items() for own in self._missed(model, *pair, errors)]
            for kind in cases
        ]
        # An empty image after an ordinary day is the common case, which outages would outweigh.
        missed.append([own for own in missed[1] if own.case.tile.seen[-2].any()])
        return replace(model, variances=variances_of(missed, self.groups, self.margin))

    def _stages(
        self, variable: int, cases: Sequence[HeldTile], n_clouded: int
    ) -> tuple[list[Stage], list[Array]]:
        """Those that the fit kept, weighed on the first cases, and the errors that they leave."""
        fitted = [stage for stage in self.stages[variable] if stage.is_kept]
        terms = [term for own in fitted if isinstance(own, Kriging) for term in own.terms]
        stages: list[Stage] = [kriging_like(terms, cases[:n_clouded])[0]]
        cases = after(cases, stages)
        for kind in (type(own) for own in fitted if not isinstance(own, Kriging | Lagged)):
            if n_clouded:
                stages.append(IN_WINDOWS.get(kind, kind).fit(cases[:n_clouded], stages)[0])
                cases = after(cases, stages[-1:])
        recalled, cases = self._recalled(variable, cases)
        forecast = Forecast.fit(cases)[0]
        return [*stages, *recalled, forecast], errors_left(cases, [forecast])

    @cached_property
    def _lagged(self) -> dict[int, Lagged]:
        """By variable: the fit's stage, if it was kept and its coefficients are few enough."""
        return {
            patch.variable: stage
            for patch in self.rehearsal.patches
            if math.prod(patch.geometry.shape[2:]) <= MOST_NODES
            if len(self.fitted.layout.parts[patch.variable].valid) <= MOST_CELLS
            for stage in self.stages[patch.variable]
            if isinstance(stage, Lagged) and stage.is_kept
        }

    def _recalled(
        self, variable: int, cases: Sequence[HeldTile]
    ) -> tuple[list[Stage], Sequence[HeldTile]]:
        """Any lagged covariances, and the cases after those of the images not rehearsed."""
        if variable not in self._lagged or not cases:
            return [], cases
        own, like = self.rehearsal, self._lagged[variable]
        rows = np.flatnonzero(~np.any([fold.held.any(axis=1) for fold in own.blackouts], axis=0))

        def series(patch: Patch) -> Series:
            tile = tile_of(own, own.whole.factors, patch, np.s_[:, :], rows)
            return Series.of(replace(tile, positions=(times_of(own)[rows], None, None)), like)

        records = (series(patch) for patch in own.patches if patch.variable == variable)
        if (stage := RecalledLevels.learned(like, records).tried(cases)) is None:
            return [], cases
        whole = RecalledLevels.learned(like, self.fitted.levels(variable, like))
        return [replace(whole, weights=stage.weights, gain=stage.gain)], after(cases, [stage])

    def _best_filter(self, kinds: Sequence[Sequence[Trials]]) -> TimeFilter:
        own = self.rehearsal
        factors, coverage = own.whole.factors, own.coverage(own.whole.held)

        def best(options: Sequence[tuple[float, float]]) -> tuple[float, float]:
            filters = [TimeFilter.of(factors, coverage, *option) for option in options]
            squares = np.array(
                [[sum(t.errors(f).sum() for t in kind) for kind in kinds] for f in filters]
            )
            return options[np.argmin((squares / (squares.min(axis=0) + 1e-300)).sum(axis=1))]

        noise, _ = best(list(product(NOISES.tolist(), [1.0])))
        return TimeFilter.of(factors, coverage, *best(list(product([noise], POWERS))))

    def _before_kriging(self, alone: TimeFilter, kind: Sequence[Trials]) -> TimeFilter:
        """Weak modes are better left to kriging, which cannot undo what they put into a hole."""
        best, least = alone, np.inf
        for factor in (own for own in MORE_NOISE if own * alone.noise <= 2 * NOISES[-1]):
            option = replace(alone, noise=alone.noise * factor)
            cases = [case for trials in kind for case in trials.cases(option)]
            each = ([c for c in cases if c.variable == n] for n in range(len(self.stages)))
            error = math.hypot(
                *(kriging_like([], own[:: 1 + len(own) // MOST_TRIED])[1] for own in each)
            )
            if error > NOISE_TIE * least:
                break
            best, least = option, min(error, least)
        return best

    def _missed(
        self,
        model: WithHistory,
        trials: Trials,
        cases: dict[HeldTile, int],
        errors: dict[HeldTile, Array],
    ) -> list[Missed]:
        own, factors, found = self.rehearsal, trials.fold.factors, []
        modes = model.unknown(trials.evidence, trials.windows.ages, factors.variances, self.images)
        waves = factors.series[trials.rows, factors.n_fixed - factors.cycles.size : factors.n_fixed]
        cycles = factors.cycles.unknown(waves, self.images.n_modes).astype(np.float32)
        coverage = (own.seen[trials.rows] & ~trials.hidden)[:, : own.n_sampled].mean(axis=1)
        visible = own.visible(trials.fold.held, slice(None))
        for variable, posterior in enumerate(self.cells):
            covariances = posterior.covariance(visible, factors.series)
            for case in (case for case in cases if case.variable == variable):
                slots = np.full(len(case.rows), cases[case])
                rows = coverage[slots], modes[slots], cycles[slots]
                unknown = Unknown(*rows, covariances[case.cells], posterior.terms)
                found.append(Missed(case, unknown, errors[case]))
        return found


def variances_of(
    kinds: Sequence[Sequence[Missed]], groups: Sequence[int], margin: float
) -> tuple[Variance, ...]:
    """For each variable, the model of the errors of its group."""
    found = {
        group: Variance.fit(
            [[own for own in kind if groups[own.case.variable] == group] for kind in kinds], margin
        )
        for group in set(groups)
    }
    return tuple(found[group] for group in groups)
