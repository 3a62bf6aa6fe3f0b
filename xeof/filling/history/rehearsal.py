"""Rehearsals of `apply` with a history: images that the modes never saw, after those before."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from xeof.engine import Array, Blocks
from xeof.filling.flow.stage import Flow, LatestFlow
from xeof.filling.hard_gaps import one_side
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.forecast import Forecast
from xeof.filling.history.kriging import kriging_like
from xeof.filling.history.model import WithHistory
from xeof.filling.history.window import Memory, Windows, window_of
from xeof.filling.holdout import clouds_over_all
from xeof.filling.kriging.stage import Kriging
from xeof.filling.lagged.recalled import MOST_CELLS, Recalled
from xeof.filling.lagged.stage import Lagged
from xeof.filling.lowrank.series import Factors
from xeof.filling.patches import Patch
from xeof.filling.rehearsal import Refitted, Rehearsal
from xeof.filling.stages import HeldTile, Stage, Stages, errors_left
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.posterior import CellPosterior, ImagePosterior
from xeof.filling.uncertainty.variance import Missed, Variance

MEMORY = Memory()
NOISES = np.geomspace(1e-5, 0.1, 7)
POWERS = (1, 2, 0.4)
"""Of the persistence."""
MORE_NOISE, NOISE_TIE = (1, 8, 64, 512), 1.02
LEAST_NOISE = 1e-3
MOST_TRIED = 24
SIDE, AHEAD = 40, 2
VALUES, IMAGES = 350_000, (16, 64)
"""How many values the windows under clouds hold, and the fewest and most windows."""
Ages = tuple[float, float]
"""The least and the greatest lag that a history has."""
WHOLE: Sequence[Ages] = [(1, np.inf)]
SHORT: Sequence[Ages] = [(1, 1), (1, 3), (1, 1), (1, 2)]
OUTAGES: Sequence[Ages] = [(1, np.inf), (3, np.inf), (1, np.inf), (2, np.inf), (8, np.inf)]


@dataclass(frozen=True, eq=False)
class Trials:
    """Some images that one fit never saw, each with a history and with some values hidden."""

    rehearsal: Rehearsal
    fold: Refitted
    rows: Array
    hidden: Array
    """(image, cell)."""
    windows: Windows
    evidence: Evidence
    luck: Array
    """(image, 2), from 0 to 1: it chooses the box that is rehearsed."""
    uncut: set[int]
    """The variables whose box is the whole patch."""

    def errors(self, time_filter: TimeFilter) -> Array:
        """Each image's sum of squares at the sampled cells, if the modes alone fill it."""
        own, model = self.rehearsal, self.fold.factors
        sampled, series = slice(own.n_sampled), model.series[self.rows].copy()
        series[:, model.n_fixed :] = self._modes(time_filter)[:, -1]
        missed = series @ model.maps[sampled].T - own.values[self.rows, sampled]
        return np.nansum((missed * self.hidden[:, sampled]) ** 2 * own.weight, axis=1)

    def cases(self, time_filter: TimeFilter) -> dict[HeldTile, int]:
        """A box of each variable in each window, and the number of its image."""
        found, patches = {}, self.rehearsal.patches
        for number, modes in enumerate(self._modes(time_filter)):
            for variable in sorted({patch.variable for patch in patches}):
                if case := self._case(number, variable, modes):
                    found[case] = number
        return found

    def _modes(self, time_filter: TimeFilter) -> Array:
        return time_filter.smoothed(self.evidence, self.windows.ages, self.fold.factors.variances)[
            0
        ]

    def _case(self, number: int, variable: int, modes: Array) -> HeldTile | None:
        """Its box lies around one of the hidden values."""
        own, model, row = self.rehearsal, self.fold.factors, self.rows[number]
        hidden = np.append(self.hidden[number] & ~np.isnan(model.maps[:, 0]), False)
        patches = [p for p in own.patches if p.variable == variable and hidden[p.cells].any()]
        if not patches:
            return None
        patch = patches[int(self.luck[number, 0] * len(patches))]
        places = np.argwhere(hidden[patch.cells])
        shape = np.array(patch.cells.shape)
        longest = shape if variable in self.uncut else max(SIDE, SIDE**2 // shape.min())
        sides = np.minimum(shape, longest)
        middle = places[int(self.luck[number, 1] * len(places))]
        corner = (middle - sides // 2).clip(0, shape - sides)
        box = tuple(map(slice, corner, corner + sides, strict=True))
        cells, rows = patch.cells[box], np.arange(max(row - MEMORY.reach, 0), row + 1)
        series = model.series * (np.arange(model.series.shape[1]) < model.n_fixed)
        record = _tile(own, replace(model, series=series), patch, box, rows)
        lags, ages = (each[number] for each in self.windows)
        tile = window_of(record, len(rows) - 1, lags, ages, modes)
        held = np.zeros(tile.residual.shape, bool)
        held[-1] = hidden[cells]
        visible = replace(tile, residual=np.where(held, np.float32(np.nan), tile.residual))
        slots = np.arange(len(lags))
        return HeldTile(visible, held, tile.residual[held], variable, slots, cells, object())


@dataclass(frozen=True)
class HistoryRehearsal:
    rehearsal: Rehearsal
    groups: Sequence[int]
    stages: Stages
    """Those of the fit."""
    images: ImagePosterior
    cells: Sequence[CellPosterior]
    margin: float

    def fit(self) -> WithHistory | None:
        """None if no image of the record follows another. Cost: about that of the fit itself."""
        own, rng = self.rehearsal, np.random.default_rng([self.rehearsal.seed, 6])

        def clouds(rows: Array) -> Array:
            return clouds_over_all(own.seen, own.site, rows, rng)

        def sides(rows: Array) -> Array:
            return own.seen[rows] & one_side(own.places, len(rows), rng)

        largest = max((patch.cells.size for patch in own.patches), default=1)
        size = min(largest, SIDE**2) * (MEMORY.length + 1) * len(self.groups)
        count = int(np.clip(min(VALUES // size, len(own.values) // 4), *IMAGES))
        kinds = [
            self._trials(count, clouds, WHOLE, rng),
            self._trials(count, own.seen.__getitem__, OUTAGES, rng),
            self._trials(count // 2, own.seen.__getitem__, SHORT, rng),
            self._trials(count // 2, clouds, SHORT, rng)
            + self._trials(count // 2, sides, OUTAGES, rng),
        ]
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
                stages.append((LatestFlow if kind is Flow else kind).fit(cases[:n_clouded])[0])
                cases = after(cases, stages[-1:])
        recalled, cases = self._recalled(variable, cases)
        forecast = Forecast.fit(cases)[0]
        return [*stages, *recalled, forecast], errors_left(cases, [forecast])

    @cached_property
    def _lagged(self) -> dict[int, tuple[Lagged, Patch]]:
        """By variable: the fit's stage, if it was kept and a small patch is the whole field."""
        return {
            patch.variable: (stage, patch)
            for patch in self.rehearsal.patches
            if patch.geometry.shape[0] == 1 and patch.cells.shape == patch.geometry.shape[2:]
            if np.count_nonzero(patch.cells >= 0) <= MOST_CELLS
            for stage in self.stages[patch.variable]
            if isinstance(stage, Lagged) and stage.is_kept
        }

    def _recalled(
        self, variable: int, cases: Sequence[HeldTile]
    ) -> tuple[list[Stage], Sequence[HeldTile]]:
        """Any lagged covariances, and the cases after those of the images not rehearsed."""
        if variable not in self._lagged or not cases:
            return [], cases
        own, (like, patch) = self.rehearsal, self._lagged[variable]
        unseen = np.any([fold.held.any(axis=1) for fold in own.blackouts], axis=0)
        record = _tile(own, own.whole.factors, patch, np.s_[:, :], np.arange(len(unseen)))
        record = replace(record, positions=(self._times, *record.positions[1:]))
        stage = Recalled.learned(like, record.part(np.s_[~unseen, :, :])).tried(cases)
        if stage is None:
            return [], cases
        whole = replace(Recalled.learned(like, record), weights=stage.weights, gain=stage.gain)
        return [whole], after(cases, [stage])

    @property
    def _times(self) -> Array:
        return np.append(0, np.cumsum(np.minimum(self.rehearsal.problem.steps, 2 * MEMORY.reach)))

    def _trials(
        self, count: int, hide: Callable[[Array], Array], ages: Sequence[Ages], rng: Generator
    ) -> list[Trials]:
        """The histories take turns through the `ages`."""
        own, found, times, turns = self.rehearsal, [], self._times, cycle(ages)
        shown, sampled = own.seen.any(axis=1), slice(own.n_sampled)
        usable = []
        for fold in own.blackouts:
            # Maps that have seen the next images would know more than they ever can.
            unseen = np.append(fold.held.any(axis=1) | ~shown, np.ones(AHEAD, bool))
            before_more = sliding_window_view(unseen, AHEAD + 1).all(axis=1)
            rows = np.flatnonzero(before_more & shown)
            rows = rows[(MEMORY.windows(times, shown, rows).lags > 0).any(axis=1)]
            usable += [(fold, rows)] if rows.size else []
        total = sum(len(rows) for _, rows in usable)
        for fold, some in usable:
            rows = np.resize(rng.permutation(some), -(-count * len(some) // total))
            each = [
                MEMORY.windows(times, shown & _within(len(times), row, *next(turns)), row[None])
                for row in rows
            ]
            windows, hidden = Windows(*map(np.concatenate, zip(*each, strict=True))), hide(rows)
            model = fold.factors
            values = np.where(np.isnan(model.maps[sampled, 0]), np.nan, own.values[:, sampled])
            fixed, maps = model.series[:, : model.n_fixed], np.nan_to_num(model.maps[sampled])
            evidence = Evidence.of(Blocks.split(values), fixed, maps, own.weight)
            evidence = evidence.in_slots(rows, windows)
            visible = Blocks.split(np.where(hidden[:, sampled], np.nan, values[rows]))
            last = Evidence.of(visible, fixed[rows], maps, own.weight)
            evidence.normal[:, -1], evidence.rhs[:, -1] = last
            luck = rng.random((len(rows), 2))
            found.append(Trials(own, fold, rows, hidden, windows, evidence, luck, {*self._lagged}))
        return found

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


def unrehearsed(factors: Factors, coverage: Array, noise: float, stages: Stages) -> WithHistory:
    """From the fit's own filter and stages, where no rehearsal can be had.

    The residuals of images that the modes never saw are larger than those that the kriging was
    weighed on, so its weights may sum to 1 at most.
    """

    def adapted(stage: Stage) -> Stage:
        if not isinstance(stage, Kriging):
            return LatestFlow(**vars(stage))
        total = max(1, sum(term.weight for term in stage.terms))
        return replace(stage, terms=[replace(t, weight=t.weight / total) for t in stage.terms])

    own = tuple([adapted(s) for s in each if type(s) in (Kriging, Flow)] for each in stages)
    least = LEAST_NOISE if any(stage.is_kept for each in own for stage in each) else 0
    return WithHistory(MEMORY, TimeFilter.of(factors, coverage, max(noise, least)), own, None)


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


def _tile(
    rehearsal: Rehearsal, model: Factors, patch: Patch, box: tuple[slice, ...], rows: Array
) -> Tile:
    """A (y, x) box of a patch, with no times yet."""
    cells, along = patch.cells[box], patch.geometry.positions(patch.windows[0])[1:]
    return Tile.of(
        rehearsal.values[rows].take(cells, axis=1),
        model.series[rows],
        np.where(cells[..., None] >= 0, model.maps[cells], np.nan),
        model.n_fixed,
        rehearsal.units[patch.variable],
        (None, *(None if own is None else own[at] for own, at in zip(along, box, strict=True))),
    )


def _within(size: int, row: int, least: float, greatest: float) -> Array:
    lags = row - np.arange(size)
    return (lags >= least) & (lags <= greatest)


def after(cases: Sequence[HeldTile], stages: Sequence[Stage]) -> Sequence[HeldTile]:
    for stage in (stage for stage in stages if stage.is_kept):
        cases = list(map(HeldTile.after, cases, stage.rehearse(cases), strict=True))
    return cases
