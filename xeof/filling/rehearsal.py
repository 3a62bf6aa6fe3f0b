"""Rehearsals of a fill on a few patches of the field, with values hidden from every stage."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, thread_map
from xeof.fields.baseline import Baseline, Design
from xeof.fields.loading import Field
from xeof.fields.sampling import sample_areas
from xeof.filling.hard_gaps import HardGaps
from xeof.filling.holdout import Clouds, Holdout, runs
from xeof.filling.lowrank.cycles import Seasons
from xeof.filling.lowrank.fitting import Request, Solution
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import Factors
from xeof.filling.patches import REHEARSED_VALUES, Patch, choose_columns, choose_patches
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Positions, Tile

MOST_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Refitted:
    """A fit that never saw the values `held`, at the gathered cells."""

    held: Array
    factors: Factors
    cases: Sequence[HeldTile] = ()


@dataclass(frozen=True)
class Rehearsal:
    """The values of the sampled cells and then of the patches, and all that a refit needs."""

    values: Array
    cells: Array
    """The field's columns that those are."""
    n_sampled: int
    patches: Sequence[Patch]
    """Their `cells` are columns of `values`."""
    stacks: Sequence[Array]
    """For each variable, the (layer, place) columns of some places at all its levels."""
    problem: Problem
    baseline: Baseline
    design: Design
    scale: Array
    site: Array
    refit: Callable[[Problem, Problem], tuple[Array, Array]]
    n_constant: int
    seasons: Seasons | None
    units: Sequence[float]
    seed: int
    whole: Refitted
    """The fit itself, with nothing hidden."""
    places: Array
    """(cell, 2): where each lies along y and x, from 0 to 1."""

    @classmethod
    def of(cls, field: Field, solution: Solution, request: Request, tiling: Tiling) -> Rehearsal:
        """Gather the patches, in one read of the field's blocks."""
        layout, sampled, factors = field.layout, solution.sample.cells, solution.factors
        varies = factors.maps[:, factors.n_fixed :].any(axis=1)
        columns = np.where(varies, np.arange(len(varies)), -1)
        wanted = request.holdout.points(len(varies))
        weight = wanted + 1e-6 * field.count if wanted.any() else field.count
        patches, stacks, places = [], [], np.zeros((2, len(varies) + 1), np.float32)
        for part in layout.parts:
            lattice = Lattice.of(layout, part, tiling)
            own = lattice.maps(xr.Variable(list(part.space), part.scatter(columns, -1, np.intp)))
            patches += choose_patches(part.number, own, lattice.geometry, weight)
            for axis, along in enumerate(np.indices(own.shape[1:], sparse=True)):
                places[axis, own] = (along + 0.5) / along.size
            stacks.append(choose_columns(own, layout.samples.size))
        wholes = (own for patch in patches for own in (patch.cells, patch.levels))
        inside = np.concatenate([-1, *wholes, *stacks], axis=None)
        extra = np.setdiff1d(inside, [-1, *sampled])
        cells = np.concatenate([sampled, extra[np.argsort(field.site[extra], kind="stable")]])
        local = np.full(len(varies) + 1, -1)
        local[cells] = np.arange(len(cells))
        area = sample_areas(solution.problem.area, field.grid, sampled)
        values, maps = field.values.take(cells), factors.maps[cells].astype(np.float64)
        return cls(
            values=values,
            cells=cells,
            n_sampled=len(sampled),
            patches=[patch.renumbered(local) for patch in patches],
            stacks=[local[stack] for stack in stacks],
            # The field's own blocks are let go, since a rehearsal may outlive the fit.
            problem=solution.problem.part(cells, values, np.append(area, np.zeros(len(extra)))),
            baseline=solution.baseline.of_cells(cells),
            design=solution.design.of_cells(cells),
            scale=solution.scale[cells],
            site=field.site[cells],
            refit=solution.fit.refit,
            n_constant=request.algorithm.constant_terms,
            seasons=solution.fit.seasons,
            units=solution.units,
            seed=request.seed,
            whole=Refitted(np.zeros((1, 1), bool), replace(factors, maps=maps)),
            places=places[:, cells].T,
        )

    @cached_property
    def seen(self) -> Array:
        return self.values == self.values

    @cached_property
    def n_folds(self) -> int:
        """A small record holds few clouds, so one holdout would be a noisy judge."""
        sizes = [p.cells.size * len(w[1].taper) for p in self.patches for w in p.windows]
        return int(np.clip(round(1.5 * REHEARSED_VALUES / max(sum(sizes), 1) - 0.5), 1, MOST_FOLDS))

    @property
    def weight(self) -> Array:
        """Of each sampled cell, in the fit of an image's series."""
        area = self.problem.area[: self.n_sampled]
        return area / area.sum() / self.scale[: self.n_sampled] ** 2

    def visible(self, held: Array, cells: Array | slice) -> Blocks:
        held = np.broadcast_to(held, self.values.shape)[:, cells]
        return Blocks.split(np.where(held, np.nan, self.values[:, cells]))

    def coverage(self, held: Array) -> Array:
        return (self.seen & ~held)[:, : self.n_sampled].mean(axis=1)

    def misses(self, folds: Sequence[Refitted]) -> Array:
        """(row, cell + 1): the low-rank stage's errors at what the folds hid, and elsewhere NaN."""
        found = [np.empty((0, len(self.cells)), np.float32)]
        for fold in folds:
            rows = fold.held.any(axis=1)
            missed = (
                self.values[rows] - fold.factors.series[rows] @ fold.factors.maps.T
            ) / self.scale
            found.append(np.where(fold.held[rows], missed, np.nan).astype(np.float32))
        return np.pad(np.concatenate(found), [(0, 0), (0, 1)], constant_values=np.nan)

    @cached_property
    def hard_gaps(self) -> HardGaps:
        return HardGaps.of(self.seen)

    @cached_property
    def clouds(self) -> list[Refitted]:
        """Fits with other images' gaps laid over the observations."""
        return self._hiding(Clouds(), np.random.default_rng([self.seed, 1]))

    @cached_property
    def blackouts(self) -> list[Refitted]:
        """Fits with whole images hidden, alone and in runs."""
        periods = {w[1].start: w[1].index for patch in self.patches for w in patch.windows}
        rng = np.random.default_rng([self.seed, 2])
        holdouts = []
        for number in range(min(self.n_folds, 2)):
            rows = np.zeros(len(self.values), dtype=bool)
            for _, period in sorted(periods.items()):
                rows[period] = runs(len(period), number == 0, rng)
            # The end of the record stands for a later period, and for a long run.
            rows[len(rows) - len(rows) // 5 :] |= number == 0
            holdouts.append(self.seen & rows[:, None])
        return self._fits(holdouts)

    @cached_property
    def long_gaps(self) -> list[Refitted]:
        """Fits with the record's own long gaps widened, if it has any."""
        rng = np.random.default_rng([self.seed, 4])
        holdouts = [self.hard_gaps.widened(forward, rng) for forward in (True, False)]
        return self._fits([held for held in holdouts if held.any()])

    @cached_property
    def scarce_cells(self) -> list[list[Refitted]]:
        """For each kind of scarce cell, a fit in which others are seen as seldom, if it has any."""
        hard, rng = self.hard_gaps, np.random.default_rng([self.seed, 5])
        holdouts = (hard.thinned(like, self.site, rng) for like in hard.scarce)
        return [self._fits([held] if held.any() else []) for held in holdouts]

    def under(self, holdout: Holdout) -> list[HeldTile]:
        """Tiles with that holdout hidden, or else clouds if it misses every patch."""
        rng = np.random.default_rng(self.seed)
        own = [] if isinstance(holdout, Clouds) else self._hiding(holdout, rng)
        return cases_of(own) or cases_of(self.clouds)

    def _hiding(self, holdout: Holdout, rng: np.random.Generator) -> list[Refitted]:
        return self._fits(holdout.draw(self.seen, self.cells, self.site, self.n_folds, rng))

    def _fits(self, holdouts: Sequence[Array]) -> list[Refitted]:
        return list(map(self.with_cases, thread_map(self._fit, holdouts)))

    def _fit(self, held: Array) -> Refitted:
        training = np.where(held, np.nan, self.values)
        known, baseline = np.asarray((self.seen & ~held).any(axis=0)), self.baseline
        if not self.design.is_mean.all() and known.any():
            coefficients = baseline.coefficients.copy()
            coefficients[known] = self.design.of_cells(known).coefficients(training[:, known])
            baseline = replace(baseline, coefficients=coefficients)
        whole = replace(
            self.problem,
            anomalies=baseline.anomalies(Blocks.split(training), self.scale, np.float32),
        )
        sampled = slice(self.n_sampled)
        anomalies = baseline.of_cells(sampled).anomalies(
            Blocks.split(training[:, sampled]), self.scale[sampled], np.float32
        )
        basis, coefficients = self.refit(whole.part(sampled, anomalies, whole.area[sampled]), whole)
        factors = Factors.of(
            baseline,
            basis,
            coefficients,
            self.scale,
            self.n_constant,
            self.seasons,
            self.coverage(held),
        )
        factors.maps[~known] = np.nan
        return Refitted(held, factors)

    def with_cases(self, fold: Refitted, alone: bool = False) -> Refitted:
        """If `alone`, only images with hidden values are kept, and none is another's neighbour."""
        cases = []
        for patch in self.patches:
            record, size = object(), math.prod(patch.geometry.shape)
            for windows in patch.windows:
                rows, positions = windows[1].index, patch.geometry.positions(windows)
                if alone:
                    rows, positions = rows[fold.held[rows].any(axis=1)], (None, *positions[1:])
                at = partial(self._hidden, fold, rows, positions, self.units[patch.variable])
                hidden, held, truth = at(patch.cells)
                if held.any():
                    hidden = replace(hidden, levels=tuple(at(own)[0] for own in patch.levels))
                    where = patch.variable, rows, patch.cells
                    cases.append(HeldTile(hidden, held, truth, *where, record, size))
        return replace(fold, cases=cases)

    def _hidden(
        self, fold: Refitted, rows: Array, positions: Positions, unit: float, cells: Array
    ) -> tuple[Tile, Array, Array]:
        """The tile of some (y, x) `cells`, where the fold hides values in it, and those values."""
        factors = fold.factors
        maps = np.where(cells[..., None] >= 0, factors.maps[cells], np.nan)
        values, held = (own[rows].take(cells, axis=1) for own in (self.values, fold.held))
        tile = Tile.of(values, factors.series[rows], maps, factors.n_fixed, unit, positions)
        held &= tile.valid
        hidden = replace(tile, residual=np.where(held, np.float32(np.nan), tile.residual))
        return hidden, held, tile.residual[held]


def cases_of(folds: Sequence[Refitted]) -> list[HeldTile]:
    return [case for fold in folds for case in fold.cases]
