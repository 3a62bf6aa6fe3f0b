"""Images that the modes never saw, each after a history and with some of its values hidden."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xeof.engine import Array, Blocks
from xeof.filling.hard_gaps import one_side
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.window import MEMORY, LevelTile, Windows, window_of
from xeof.filling.holdout import clouds_over_all
from xeof.filling.lowrank.series import Factors
from xeof.filling.patches import Patch
from xeof.filling.rehearsal import Refitted, Rehearsal
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile

SIDE = 40
"""Of the box of a window that is rehearsed."""
AHEAD = 2
"""Maps that have seen this many next images would know more than they ever can."""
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
        prior = self.fold.factors.variances
        return time_filter.smoothed(self.evidence, self.windows.ages, prior)[0]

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
        lags, ages = (each[number] for each in self.windows)

        def window(level: Array) -> tuple[Tile, Array, Array]:
            record = tile_of(
                own, replace(model, series=series), replace(patch, cells=level), box, rows
            )
            tile = window_of(record, len(rows) - 1, lags, ages, modes)
            held = np.zeros(tile.residual.shape, bool)
            held[-1] = hidden[level[box]]
            visible = np.where(held, np.float32(np.nan), tile.residual)
            return replace(tile, residual=visible), held, tile.residual[held]

        tile, held, truth = window(patch.cells)
        tile = replace(tile, levels=tuple(window(level)[0] for level in patch.levels))
        tile = LevelTile.at(
            tile, [p is patch for p in own.patches if p.variable == variable].index(True)
        )
        return HeldTile(tile, held, truth, variable, np.full(len(lags), row), cells, object())


def trials_of(rehearsal: Rehearsal, uncut: set[int]) -> list[list[Trials]]:
    """Four kinds: clouds; empty images; those after a short history; and harder gaps."""
    rng, seen = np.random.default_rng([rehearsal.seed, 6]), rehearsal.seen
    usable = [
        (fold, rows) for fold in rehearsal.blackouts if (rows := _usable(rehearsal, fold)).size
    ]

    def clouds(rows: Array) -> Array:
        return clouds_over_all(seen, rehearsal.site, rows, rng)

    def sides(rows: Array) -> Array:
        return seen[rows] & one_side(rehearsal.places, len(rows), rng)

    def drawn(count: int, hide: Callable[[Array], Array], ages: Sequence[Ages]) -> list[Trials]:
        found, total, turns = [], sum(len(rows) for _, rows in usable), cycle(ages)
        for fold, some in usable:
            rows = np.resize(rng.permutation(some), -(-count * len(some) // total))
            hidden, windows = hide(rows), _windows(rehearsal, rows, turns)
            evidence = _evidence(rehearsal, fold.factors, rows, hidden, windows)
            luck = rng.random((len(rows), 2))
            found.append(Trials(rehearsal, fold, rows, hidden, windows, evidence, luck, uncut))
        return found

    largest = max((patch.cells.size for patch in rehearsal.patches), default=1)
    size = min(largest, SIDE**2) * (MEMORY.length + 1) * len(rehearsal.units)
    count = int(np.clip(min(VALUES // size, len(seen) // 4), *IMAGES))
    return [
        drawn(count, clouds, WHOLE),
        drawn(count, seen.__getitem__, OUTAGES),
        drawn(count // 2, seen.__getitem__, SHORT),
        drawn(count // 2, clouds, SHORT) + drawn(count // 2, sides, OUTAGES),
    ]


def times_of(rehearsal: Rehearsal) -> Array:
    """In steps. Rows that are unrelated lie out of reach."""
    return np.append(0.0, np.cumsum(np.minimum(rehearsal.problem.steps, 2 * MEMORY.reach)))


def tile_of(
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


def _usable(rehearsal: Rehearsal, fold: Refitted) -> Array:
    """The rows that have a history, and that the fold never saw, nor those just after them."""
    shown = np.asarray(rehearsal.seen.any(axis=1))
    unseen = np.append(fold.held.any(axis=1) | ~shown, np.ones(AHEAD, bool))
    rows = np.flatnonzero(sliding_window_view(unseen, AHEAD + 1).all(axis=1) & shown)
    return rows[MEMORY.windows(times_of(rehearsal), shown, rows).have_history]


def _windows(rehearsal: Rehearsal, rows: Array, ages: Iterator[Ages]) -> Windows:
    times, shown, each = times_of(rehearsal), rehearsal.seen.any(axis=1), []
    for row, (least, greatest) in zip(rows, ages, strict=False):
        lags = row - np.arange(len(times))
        each.append(MEMORY.windows(times, shown & (lags >= least) & (lags <= greatest), row[None]))
    return Windows(*map(np.concatenate, zip(*each, strict=True)))


def _evidence(
    rehearsal: Rehearsal, model: Factors, rows: Array, hidden: Array, windows: Windows
) -> Evidence:
    sampled, weight = slice(rehearsal.n_sampled), rehearsal.weight
    values = np.where(np.isnan(model.maps[sampled, 0]), np.nan, rehearsal.values[:, sampled])
    fixed, maps = model.series[:, : model.n_fixed], np.nan_to_num(model.maps[sampled])
    evidence = Evidence.of(Blocks.split(values), fixed, maps, weight).in_slots(rows, windows)
    visible = Blocks.split(np.where(hidden[:, sampled], np.nan, values[rows]))
    evidence.normal[:, -1], evidence.rhs[:, -1] = Evidence.of(visible, fixed[rows], maps, weight)
    return evidence
