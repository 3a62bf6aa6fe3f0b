"""Rehearsals of a fill on a few patches of the field, with values hidden from every stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from xeof.engine import Array, Blocks, thread_map
from xeof.engine.tiles import Window
from xeof.fields.baseline import Baseline, Terms, fit_tile
from xeof.filling import holdout
from xeof.filling.geometry import SIDE, Geometry
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import doubts, image_series, join_terms
from xeof.filling.tile import Tile

GATHERED_VALUES = 2**22
REHEARSED_VALUES = 800_000
PATCH_VALUES, PATCH_SPAN, SMALLEST_SIDE = 200_000, 48, 68
MOST_FOLDS = 4
IMAGE_NOISES = np.geomspace(1e-8, 0.1, 22)
NOISE_TIE = 1.05


@dataclass(frozen=True, eq=False)
class Case:
    """A tile with some observations hidden, and their departures from its EOF estimate."""

    tile: Tile
    doubt: Array
    held: Array
    truth: Array
    variable: int


@dataclass(frozen=True)
class Patch:
    """A part of one variable's grid, and the periods in which it is rehearsed."""

    variable: int
    cells: Array
    """(y, x) columns of the matrix, or -1."""
    geometry: Geometry
    windows: list[tuple[Window, ...]]


@dataclass(frozen=True)
class Fold:
    """A fit that never saw the values `held`, as series and maps of the gathered cells."""

    held: Array
    series: Array
    maps: Array


def choose_patches(variable: int, cells: Array, geometry: Geometry, weight: Array) -> list[Patch]:
    """Patches spread evenly through the `weight` of a (layer, y, x) array of columns."""
    n_samples = geometry.shape[1]
    side = int(np.clip((PATCH_VALUES / min(n_samples, PATCH_SPAN)) ** 0.5, SMALLEST_SIDE, SIDE))
    layers, periods, rows, columns = geometry.tiles(side, PATCH_SPAN, overlap=False).cuts
    places = list(product(layers.windows, rows.windows, columns.windows))
    own = [cells[layer.start][np.ix_(y.index, x.index)] for layer, y, x in places]
    totals = np.cumsum([weight[patch[patch >= 0]].sum() for patch in own])
    if not totals[-1]:
        return []
    size = own[0].size * len(periods.windows[0].taper)
    wanted = max(1, round(REHEARSED_VALUES / size))
    count = min(wanted, max(1, GATHERED_VALUES // (own[0].size * n_samples)))
    if count >= len(places):
        chosen = np.flatnonzero(np.diff(totals, prepend=0))
    else:
        chosen = np.unique(np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1]))
    # The patches take turns through the record, and the first ends with it.
    total = len(chosen) * min(len(periods.windows), max(1, round(wanted / len(chosen))))
    turns = len(periods.windows) - 1 - np.arange(total) * len(periods.windows) // total
    return [
        Patch(
            variable,
            own[place],
            geometry,
            [
                (places[place][0], periods.windows[t], *places[place][1:])
                for t in turns[i :: len(chosen)]
            ],
        )
        for i, place in enumerate(chosen)
    ]


@dataclass(frozen=True)
class Study:
    """The values of the sampled cells and then of the patches, and all that a refit needs."""

    values: Array
    n_sampled: int
    patches: Sequence[Patch]
    """Their `cells` are columns of `values`."""
    problem: Problem
    baseline: Baseline
    terms: Terms
    scale: Array
    site: Array
    refit: Callable[[Problem, Problem], tuple[Array, Array]]
    n_fixed: int
    units: Sequence[float]
    seed: int

    @cached_property
    def seen(self) -> Array:
        return self.values == self.values

    @cached_property
    def n_folds(self) -> int:
        """A small record holds few clouds, so one holdout would be a noisy judge."""
        sizes = [p.cells.size * len(w[1].taper) for p in self.patches for w in p.windows]
        return int(np.clip(round(1.5 * REHEARSED_VALUES / max(sum(sizes), 1) - 0.5), 1, MOST_FOLDS))

    @cached_property
    def clouds(self) -> list[Case]:
        """Cases with other images' gaps laid over the observations."""
        rng = np.random.default_rng([self.seed, 1])
        return self.hiding(holdout.clouds(self.seen, self.site, self.n_folds, rng))

    @cached_property
    def blackouts(self) -> list[Case]:
        """Cases with whole images hidden, alone and in runs."""
        return [case for fold in self._blackout_folds for case in self._cases(fold)]

    def hiding(self, holdouts: Sequence[Array]) -> list[Case]:
        return [case for fold in thread_map(self._fit, holdouts) for case in self._cases(fold)]

    def new_images(self) -> tuple[float, list[Case]]:
        """The best noise for `image_series`, and cases of images that the modes never saw."""
        rng = np.random.default_rng([self.seed, 3])
        sampled = slice(self.n_sampled)
        weight = (self.problem.area / self.scale**2 / self.problem.area[sampled].sum())[sampled]
        trials, squares = [], np.zeros(len(IMAGE_NOISES))
        for fold in self._blackout_folds * self.n_folds:
            rows = np.flatnonzero(fold.held.any(axis=1))
            if not rows.size:
                continue
            held = np.zeros_like(fold.held)
            held[rows] = holdout.clouds_over_all(self.seen, self.site, rows, rng)
            values, maps = self.values[rows, sampled], np.nan_to_num(fold.maps[sampled])
            values = np.where(np.isnan(fold.maps[sampled, 0]), np.nan, values)
            visible = Blocks.split(np.where(held[rows, sampled], np.nan, values))
            fixed = fold.series[rows, : self.n_fixed]
            options = image_series(visible, fixed, maps, weight, IMAGE_NOISES)
            errors = [(series @ maps.T - values) * held[rows, sampled] for series in options]
            squares += [np.nansum(error**2 * weight) for error in errors]
            trials.append((fold, held, rows, options))
        # Of near ties the largest noise wins, since it is safer in sparse images.
        best, cases = np.flatnonzero(squares <= NOISE_TIE * squares.min())[-1], []
        for fold, held, rows, options in trials:
            series = fold.series.copy()
            series[rows] = options[best]
            cases += self._cases(Fold(held, series, fold.maps), alone=True)
        return float(IMAGE_NOISES[best]), cases

    @cached_property
    def _blackout_folds(self) -> list[Fold]:
        periods = {w[1].start: w[1].index for patch in self.patches for w in patch.windows}
        rng = np.random.default_rng([self.seed, 2])
        holdouts = []
        for number in range(min(self.n_folds, 2)):
            rows = np.zeros(len(self.values), dtype=bool)
            for _, period in sorted(periods.items()):
                rows[period] = holdout.runs(len(period), number == 0, rng)
            holdouts.append(self.seen & rows[:, None])
        return list(thread_map(self._fit, holdouts))

    def _fit(self, held: Array) -> Fold:
        training = np.where(held, np.nan, self.values)
        known, baseline = (self.seen & ~held).any(axis=0), self.baseline
        if not self.terms.is_mean and known.any():
            coefficients = baseline.coefficients.copy()
            coefficients[known] = fit_tile(training[:, known], self.terms, baseline.design).cells[0]
            baseline = replace(baseline, coefficients=coefficients)
        whole = replace(
            self.problem,
            anomalies=baseline.anomalies(Blocks.split(training), self.scale, np.float32),
        )
        sampled = slice(self.n_sampled)
        few = Baseline(baseline.design, baseline.coefficients[sampled], baseline.spread[sampled])
        anomalies = few.anomalies(
            Blocks.split(training[:, sampled]), self.scale[sampled], np.float32
        )
        basis, coefficients = self.refit(whole.part(sampled, anomalies, whole.area[sampled]), whole)
        series, maps = join_terms(baseline, basis, coefficients * self.scale[:, None])
        maps[~known] = np.nan
        return Fold(held, series, maps)

    def _cases(self, fold: Fold, alone: bool = False) -> list[Case]:
        """If `alone`, only images with hidden values are kept, and none is another's neighbour."""
        coverage = (self.seen & ~fold.held).mean(axis=1)
        steps = None if alone else self.problem.steps
        doubt = doubts(fold.series[:, self.n_fixed :], coverage, steps)
        cases = []
        for patch in self.patches:
            maps = np.where(patch.cells[..., None] >= 0, fold.maps[patch.cells], np.nan)
            for windows in patch.windows:
                rows, positions = windows[1].index, patch.geometry.positions(windows)
                if alone:
                    rows, positions = rows[fold.held[rows].any(axis=1)], (None, *positions[1:])
                values, held = (a[rows].take(patch.cells, axis=1) for a in (self.values, fold.held))
                unit = self.units[patch.variable]
                tile = Tile.of(values, fold.series[rows], maps, self.n_fixed, unit, positions)
                held &= tile.valid
                if held.any():
                    hidden = replace(
                        tile, residual=np.where(held, np.float32(np.nan), tile.residual)
                    )
                    cases.append(
                        Case(hidden, doubt[rows], held, tile.residual[held], patch.variable)
                    )
        return cases
