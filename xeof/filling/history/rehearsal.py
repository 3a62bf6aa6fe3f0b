"""Rehearsals of `apply` with a history: images that the modes never saw, after those before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.random import Generator

from xeof.engine import Array, Blocks
from xeof.filling.hard_gaps import one_side
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.model import WithHistory
from xeof.filling.history.window import Memory, Windows, window_of
from xeof.filling.holdout import clouds_over_all
from xeof.filling.rehearsal import Refitted, Rehearsal
from xeof.filling.stages import HeldTile, Stage, errors_left, fit_stages
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.posterior import CellPosterior, ImagePosterior
from xeof.filling.uncertainty.variance import Missed, Variance

MEMORY = Memory()
NOISES = np.geomspace(1e-6, 0.1, 11)
POWERS = (2, 1, 0.5, 0.25)
"""Of the persistence."""
SIDE = 40
VALUES, IMAGES = 600_000, (24, 96)
"""How many values the windows under clouds hold, and the fewest and most windows."""
SHORT = (1, 3, 2, 1, 5)
"""The lengths of the histories that are cut short."""
OUTAGES = (2, 4, 1, 9)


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
        sides = np.minimum(shape, max(SIDE, SIDE**2 // shape.min()))
        middle = places[int(self.luck[number, 1] * len(places))]
        corner = (middle - sides // 2).clip(0, shape - sides)
        box = tuple(map(slice, corner, corner + sides, strict=True))
        cells, rows = patch.cells[box], np.arange(max(row - MEMORY.reach, 0), row + 1)
        along = zip(patch.geometry.positions(patch.windows[0])[1:], box, strict=True)
        record = Tile.of(
            own.values[rows].take(cells, axis=1),
            model.series[rows] * (np.arange(model.series.shape[1]) < model.n_fixed),
            np.where(cells[..., None] >= 0, model.maps[cells], np.nan),
            model.n_fixed,
            own.units[variable],
            (None, *(None if axis is None else axis[at] for axis, at in along)),
        )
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
    stages: Sequence[type[Stage]]
    images: ImagePosterior
    cells: Sequence[CellPosterior]
    margin: float

    def fit(self) -> WithHistory | None:
        """None if no image of the record follows another."""
        own, rng = self.rehearsal, np.random.default_rng([self.rehearsal.seed, 6])

        def clouds(rows: Array) -> Array:
            return clouds_over_all(own.seen, own.site, rows, rng)

        def sides(rows: Array) -> Array:
            return own.seen[rows] & one_side(own.places, len(rows), rng)

        largest = max((patch.cells.size for patch in own.patches), default=1)
        size = min(largest, SIDE**2) * (MEMORY.length + 1) * len(self.groups)
        count = int(np.clip(VALUES // size, *IMAGES))
        kinds = [
            self._trials(count, clouds, False, rng),
            self._trials(count, own.seen.__getitem__, True, rng),
            self._trials(count // 2, clouds, True, rng),
            self._trials(count // 2, sides, True, rng),
        ]
        if not kinds[0]:
            return None
        time_filter = self._best_filter(kinds)
        cases = [{trials: trials.cases(time_filter) for trials in kind} for kind in kinds]
        first = [case for each in cases[0].values() for case in each]
        stages, errors = fit_stages(self.stages, first, self.groups)
        model = WithHistory(MEMORY, time_filter, stages, None)
        missed = [
            [own for pair in kind.items() for own in self._missed(model, *pair, errors)]
            for kind in cases
        ]
        return replace(model, variances=variances_of(missed, self.groups, self.margin))

    def _trials(
        self, count: int, hide: Callable[[Array], Array], cut: bool, rng: Generator
    ) -> list[Trials]:
        """If `cut`, some histories are short, and some end in an outage."""
        own, found = self.rehearsal, []
        times = np.append(0, np.cumsum(np.minimum(own.problem.steps, 2 * MEMORY.reach)))
        shown, sampled = own.seen.any(axis=1), slice(own.n_sampled)
        for fold in own.blackouts:
            rows = np.flatnonzero(fold.held.any(axis=1))
            rows = rows[(MEMORY.windows(times, shown, rows).lags > 0).any(axis=1)]
            if not rows.size:
                continue
            rows = np.resize(rng.permutation(rows), count // len(own.blackouts))
            each = [
                MEMORY.windows(times, shown & _kept(len(times), row, number * cut), row[None])
                for number, row in enumerate(rows)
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
            found.append(Trials(own, fold, rows, hidden, windows, evidence, luck))
        return found

    def _best_filter(self, kinds: Sequence[Sequence[Trials]]) -> TimeFilter:
        own = self.rehearsal
        factors, coverage = own.whole.factors, own.coverage(own.whole.held)

        def best(options: Sequence[tuple[float, float]]) -> tuple[float, float]:
            filters = [TimeFilter.of(factors, coverage, *option) for option in options]
            squares = np.array(
                [[sum(t.errors(f).sum() for t in kind) for kind in kinds[:2]] for f in filters]
            )
            return options[np.argmin((squares / (squares.min(axis=0) + 1e-300)).sum(axis=1))]

        noise, _ = best(list(product(NOISES.tolist(), [1.0])))
        return TimeFilter.of(factors, coverage, *best(list(product([noise], POWERS))))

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
            mine = [case for case in cases if case.variable == variable]
            fresh = [case for case in mine if case not in errors]
            errors.update(zip(fresh, errors_left(fresh, model.stages[variable]), strict=True))
            for case in mine:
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


def _kept(size: int, row: int, number: int) -> Array:
    """Which rows a history has. Of every four, one is short and one ends in an outage."""
    back, (turn, kind) = row - np.arange(size), divmod(number, 4)
    if kind == 1:
        return back <= SHORT[turn % len(SHORT)]
    return back > OUTAGES[turn % len(OUTAGES)] * (kind == 3)
