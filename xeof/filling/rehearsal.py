"""Rehearsals of a fill on a few patches of the field, with values hidden from every stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, thread_map
from xeof.fields.baseline import Baseline, Design
from xeof.fields.loading import Field
from xeof.fields.sampling import sample_areas
from xeof.filling.holdout import Clouds, Holdout, clouds_over_all, runs
from xeof.filling.lowrank.fitting import Request, Solution
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import image_series, join_terms
from xeof.filling.patches import REHEARSED_VALUES, Patch, choose_patches
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.posterior import KALMAN

MOST_FOLDS = 4
IMAGE_NOISES = np.geomspace(1e-8, 0.1, 22)
NOISE_TIE = 1.05


@dataclass(frozen=True)
class Refitted:
    """A fit that never saw the values `held`, as series and maps of the gathered cells."""

    held: Array
    series: Array
    maps: Array


@dataclass(frozen=True)
class Rehearsal:
    """The values of the sampled cells and then of the patches, and all that a refit needs."""

    values: Array
    cells: Array
    """The field's columns that those are."""
    n_sampled: int
    patches: Sequence[Patch]
    """Their `cells` are columns of `values`."""
    problem: Problem
    baseline: Baseline
    design: Design
    scale: Array
    site: Array
    refit: Callable[[Problem, Problem], tuple[Array, Array]]
    n_fixed: int
    units: Sequence[float]
    seed: int

    @classmethod
    def of(cls, field: Field, solution: Solution, request: Request, tiling: Tiling) -> "Rehearsal":
        """Gather the patches, in one read of the field's blocks."""
        layout, sampled = field.layout, solution.sample.cells
        varies = np.count_nonzero(solution.maps[:, solution.n_fixed :], axis=1) > 0
        columns = np.where(varies, np.arange(len(varies)), -1)
        wanted = request.holdout.points(len(varies))
        weight = wanted + 1e-6 * field.count if wanted.any() else field.count
        patches = []
        for part in layout.parts:
            lattice = Lattice.of(layout, part, tiling)
            own = lattice.maps(xr.Variable(list(part.space), part.scatter(columns, -1, np.intp)))
            patches += choose_patches(part.number, own, lattice.geometry, weight)
        inside = np.concatenate([[-1], *(patch.cells.ravel() for patch in patches)])
        extra = np.setdiff1d(inside, [-1, *sampled])
        cells = np.concatenate([sampled, extra[np.argsort(field.site[extra], kind="stable")]])
        local = np.full(len(varies) + 1, -1)
        local[cells] = np.arange(len(cells))
        area = sample_areas(solution.problem.area, field.grid, sampled)
        values = field.values.take(cells)
        return cls(
            values=values,
            cells=cells,
            n_sampled=len(sampled),
            patches=[replace(patch, cells=local[patch.cells]) for patch in patches],
            # The field's own blocks are let go, since a rehearsal may outlive the fit.
            problem=solution.problem.part(cells, values, np.append(area, np.zeros(len(extra)))),
            baseline=solution.baseline.of_cells(cells),
            design=solution.design.of_cells(cells),
            scale=solution.scale[cells],
            site=field.site[cells],
            refit=solution.fit.refit,
            n_fixed=solution.n_fixed,
            units=solution.units,
            seed=request.seed,
        )

    @cached_property
    def seen(self) -> Array:
        return self.values == self.values

    @cached_property
    def n_folds(self) -> int:
        """A small record holds few clouds, so one holdout would be a noisy judge."""
        sizes = [p.cells.size * len(w[1].taper) for p in self.patches for w in p.windows]
        return int(np.clip(round(1.5 * REHEARSED_VALUES / max(sum(sizes), 1) - 0.5), 1, MOST_FOLDS))

    @cached_property
    def clouds(self) -> list[HeldTile]:
        """Tiles with other images' gaps laid over the observations."""
        return self._hiding(Clouds(), np.random.default_rng([self.seed, 1]))

    @cached_property
    def blackouts(self) -> list[HeldTile]:
        """Tiles with whole images hidden, alone and in runs."""
        return [case for fold in self._blackout_folds for case in self._cases(fold)]

    def under(self, holdout: Holdout) -> list[HeldTile]:
        """Tiles with that holdout hidden, or else clouds if it misses every patch."""
        rng = np.random.default_rng(self.seed)
        return ([] if isinstance(holdout, Clouds) else self._hiding(holdout, rng)) or self.clouds

    def _hiding(self, holdout: Holdout, rng: np.random.Generator) -> list[HeldTile]:
        holdouts = holdout.draw(self.seen, self.cells, self.site, self.n_folds, rng)
        return [case for fold in thread_map(self._fit, holdouts) for case in self._cases(fold)]

    def new_images(self) -> tuple[float, list[HeldTile]]:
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
            held[rows] = clouds_over_all(self.seen, self.site, rows, rng)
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
            cases += self._cases(Refitted(held, series, fold.maps), alone=True)
        return float(IMAGE_NOISES[best]), cases

    @cached_property
    def _blackout_folds(self) -> list[Refitted]:
        periods = {w[1].start: w[1].index for patch in self.patches for w in patch.windows}
        rng = np.random.default_rng([self.seed, 2])
        holdouts = []
        for number in range(min(self.n_folds, 2)):
            rows = np.zeros(len(self.values), dtype=bool)
            for _, period in sorted(periods.items()):
                rows[period] = runs(len(period), number == 0, rng)
            holdouts.append(self.seen & rows[:, None])
        return list(thread_map(self._fit, holdouts))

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
        series, maps = join_terms(baseline, basis, coefficients * self.scale[:, None])
        maps[~known] = np.nan
        return Refitted(held, series, maps)

    def _cases(self, fold: Refitted, alone: bool = False) -> list[HeldTile]:
        """If `alone`, only images with hidden values are kept, and none is another's neighbour."""
        coverage = (self.seen & ~fold.held).mean(axis=1)
        steps = None if alone else self.problem.steps
        posterior = KALMAN.posterior(fold.series[:, self.n_fixed :], coverage, steps)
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
                        HeldTile(hidden, held, tile.residual[held], patch.variable, posterior[rows])
                    )
        return cases
