"""The guesses that a variable's helpers could give, among which rehearsals then choose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial
from xeof.fields.labels import unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field
from xeof.filling.background.guide import ByCell, Guide, as_field, probed, sampled, summed
from xeof.filling.background.helper import Helper
from xeof.filling.background.regression import (
    Contrast,
    cell_equations,
    centred,
    choose_ridge,
    leading_pcs,
    regress,
    unexplained,
    whitened,
)
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.linalg.masked import solve_ridge
from xeof.messages import InputWarning, warn

SAMPLED_VALUES, SAMPLED_CELLS, PROBES, TRIED_CELLS = 200_000, (150, 20_000), 400, 150
FEWEST_BY_CELL = 80
"""With fewer observations of each cell, its own regression adds more noise than it explains."""
COARSEST = 16
APART = 3
"""In cells: about how far the values in a cloud lie from its edge."""
LEAST_SHARE, LEAST_SHARE_OF_MEANS, LEAST_SHARE_BY_CELL = 0.01, 0.1, 0.05
"""What a regression must explain, if it is to be tried."""
LEAST_LEFT = 1e-3
"""The share of the field that a guess must leave, so that the stages have something to fit."""
EXACT = (
    "The background repeats the observations. If it was made from them, as an earlier fill is, "
    "nothing shows how wrong it is in the gaps, and the errors are too narrow."
)


@dataclass(frozen=True)
class Learner:
    """Of one variable. It works on some cells, each with a neighbour, at all times."""

    field: Field
    part: Part
    helpers: Sequence[Helper]
    seed: int
    extends: bool
    """Whether cells that were never observed are filled too."""
    dependent: Sequence[int]
    """The helpers that were made from the observations. They are read as static maps."""

    def guides(self) -> dict[str, Guide | None]:
        """By name. The first uses the helpers only as maps of the mean, if at all."""
        maps = self._guide(0 * self._weights["fine"])
        # No rehearsal shows what a map does for cells that are never observed.
        found = {"none": maps if self.extends else None}
        static = {n for n, own in enumerate(self.helpers) if not own.reading.steps}
        if maps and not self.extends and static - {*self.dependent}:
            found["maps"] = maps
        tried: list[Array] = []
        for name, weights in self._weights.items():
            if weights.any() and not any(self._alike(weights, own) for own in tried):
                found[name] = self._guide(weights)
                tried.append(weights)
        return found

    @cached_property
    def _weights(self) -> dict[str, Array]:
        """Those of the views that fit the finest scales best, the coarsest, and as they are."""
        values, views = self._anomalies
        sizes, found = self._sizes(values, views), {}
        # A coarse helper has fewer values than the field, and more luck in fitting it.
        coarseness = max(len(self.part.valid) / max(own.n_cells for own in self.helpers), 1)
        for name, method in (("fine", whitened), ("coarse", regress)):
            weights, share = method(values, views, sizes, self._plain, min(coarseness, COARSEST))
            found[name] = weights * (share > LEAST_SHARE)
        # A helper that is the field itself may simply be subtracted.
        for start in (start for start in self._starts if 0.6 < found["fine"][start] < 1.4):
            found["whole"] = np.eye(len(sizes))[start]
        least = LEAST_LEFT**2 * np.nansum(values**2)
        exact = [k for k, own in found.items() if np.nansum((values - views @ own) ** 2) < least]
        if exact:
            warn(InputWarning(EXACT))
        return found | {name: found[name] * (1 - LEAST_LEFT) for name in exact}

    @property
    def _plain(self) -> Contrast:
        return Contrast(self._layout.samples.steps < 2)

    @property
    def _layout(self) -> Layout:
        return self.field.layout

    @cached_property
    def _cells(self) -> Array:
        """(2, cell) among the variable's: some cells in no order, and a neighbour of each or -1."""
        part, rng = self.part, np.random.default_rng(self.seed)
        lattice = Lattice.of(self._layout, part, Tiling())
        numbers = replace(part, start=0).scatter(np.arange(len(part.valid)), -1, np.intp)
        grid = lattice.maps(xr.Variable(list(part.space), numbers))
        count = np.clip(SAMPLED_VALUES // self._layout.samples.size, *SAMPLED_CELLS)
        at = np.array(np.nonzero(grid >= 0))[:, rng.permutation(len(part.valid))[:count]]
        axes = [axis for axis in (1, 2) if lattice.geometry.steps[axis] is not None]
        beside = at.copy()
        for turn, axis in enumerate(axes):
            own, size = beside[axis, turn :: len(axes)], grid.shape[axis]
            apart = int(np.clip(size // 8, 1, APART))
            own += np.where(own + apart < size, apart, -apart)
        return np.stack([grid[tuple(at)], grid[tuple(beside)] if axes else -np.ones_like(at[0])])

    @cached_property
    def _values(self) -> Array:
        """(2, row, cell)."""
        cells, back = np.unique(self._cells.clip(0), return_inverse=True)
        values = self.field.values.take(cells + self.part.start).astype(np.float64)
        return np.where(self._cells[:, None] < 0, np.nan, values[:, back].transpose(1, 0, 2))

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(own.n_views for own in self.helpers)])[:-1]

    @cached_property
    def _views(self) -> Array:
        """(2, row, cell, view): each helper's first view, and how its others differ from that."""
        cells = self.part.valid[self._cells.clip(0)].ravel()
        each = [sampled(own, cells, _differences(own), self._layout) for own in self.helpers]
        views = np.concatenate(each, axis=-1)
        return views.reshape(len(views), 2, -1, views.shape[-1]).transpose(1, 0, 2, 3)

    @cached_property
    def _anomalies(self) -> tuple[Array, Array]:
        seen = np.isfinite(self._values)
        moves = np.repeat(
            *zip(*((bool(h.reading.steps), h.n_views) for h in self.helpers), strict=True)
        )
        return centred(self._values[..., None], seen)[0][..., 0], centred(self._views, seen)[
            0
        ] * moves

    @cached_property
    def _varies(self) -> xr.Variable:
        """A constant cell, such as one under ice, must stay so."""
        observed, dims = self.field.sources[self.part.number].observed, self._layout.samples.dims
        constant = (observed.max(dims) == observed.min(dims)) & (observed.count(dims) > 3)
        return ~constant.compute()

    def _sizes(self, values: Array, views: Array) -> Array:
        spread = np.sqrt(np.mean(views[0][..., self._starts] ** 2, axis=(0, 1)))
        sizes = np.sqrt(np.nanmean(values[0] ** 2)) / np.where(spread > 0, spread, np.inf)
        return np.repeat(sizes, [own.n_views for own in self.helpers])

    def _alike(self, one: Array, other: Array) -> bool:
        """Whether two guesses differ by far less than either does from the field, at all scales."""
        values, views = self._anomalies
        left, change = values - views @ one, views @ (one - other) + 0 * values
        contrasts = self._plain, self._plain.whitening(left)
        return all(np.nansum(f(change) ** 2) < 0.01 * np.nansum(f(left) ** 2) for f in contrasts)

    def _each(self, weights: Array) -> list[Array]:
        """Weights of `_views` as those of each helper's own views."""
        pairs = zip(self.helpers, np.split(weights, self._starts[1:]), strict=True)
        return [_differences(helper) @ own for helper, own in pairs]

    def _mean(self, weights: Array) -> xr.Variable:
        """The map of the mean of that sum of views."""
        pairs = zip(self.helpers, self._each(weights), strict=True)
        first, *rest = (summed(helper, own, self.part, mean=True) for helper, own in pairs)
        return sum(rest, first).compute()

    def _level(self, weights: Array) -> Array:
        """The weights of the helpers' mean maps, by which they follow the field's."""
        means, seen = self._views.mean(axis=1, keepdims=True), np.isfinite(self._values)
        left = self._values - (self._views - means) @ weights
        level = centred(left[..., None], seen)[1][..., 0]
        level = np.where(seen.any(axis=1, keepdims=True), level, np.nan)
        level, means = level - np.nanmean(level[0]), means - means[0].mean(axis=(0, 1))
        usable = [self.extends or n not in self.dependent for n in range(len(self.helpers))]
        means = means * np.repeat(usable, [own.n_views for own in self.helpers])
        plain = Contrast(np.zeros(0, bool))
        found, share = whitened(level, means, self._sizes(level, means), plain, 1)
        # A coarse map of noise has few values, and may well resemble the field's by chance.
        chance = min(2 * len(found) / sum(own.n_cells for own in self.helpers), 0.5)
        return found * (share > LEAST_SHARE_OF_MEANS + chance)

    def _guide(self, weights: Array) -> Guide | None:
        level = self._level(weights)
        if not weights.any() and not level.any():
            return None
        slope = self._varies.astype(np.float64)
        offset = self._mean(level) - slope * self._mean(weights)
        readings = [own.reading for own in self.helpers]
        return Guide(readings, self._each(weights), *self._described(slope, offset))

    def _described(
        self, slope: xr.Variable, offset: xr.Variable
    ) -> tuple[xr.Variable, xr.Variable]:
        names = "factor on the helpers of {}", "offset of the guess of {}"
        slope, offset = (
            xr.Variable(own.dims, own.values, self.part.described(name, None))
            for own, name in zip((slope, offset), names, strict=True)
        )
        return slope, offset

    def by_cell(self, series: Array) -> Guide | None:
        """A guess with a slope of each cell's own, and its regression on the helpers' PCs.

        `series` are the (row, mode) ones of a fill. What the PCs leave of them is regressed on too,
        and then dropped. Otherwise it would enter each cell's estimate by that cell's own gaps, as
        speckle, which no neighbour can predict.
        """
        weights = self._weights["fine" if self._weights["fine"].any() else "coarse"]
        layout, part = self._layout, self.part
        moving = [own for own in self.helpers if own.reading.steps]
        count = float(np.median(self.field.count[part.cells]))
        if not moving or count < FEWEST_BY_CELL:
            return None
        probes = part.valid[self._cells[0, :PROBES]]
        views = probed(moving, probes, layout)
        mean = views.mean(axis=0)
        spread = (views - mean).reshape(len(views), len(moving), -1).std(axis=(0, 2))
        scale = np.repeat(1 / np.where(spread > 0, spread, np.inf), len(probes))
        projection, variances = leading_pcs((views - mean) * scale, count)
        projection *= scale[:, None]
        pcs, tried = (views - mean) @ projection, self._views[0, :, :TRIED_CELLS] @ weights
        values = self._values[0, :, :TRIED_CELLS]
        values = values - centred(values[None, ..., None], np.isfinite(values)[None])[1][0, ..., 0]
        ridge, share, optimism = choose_ridge(values, tried - tried.mean(axis=0), pcs, variances)
        if share > 1 - LEAST_SHARE_BY_CELL or not len(variances):
            return None

        pairs = zip(self.helpers, self._each(weights), strict=True)
        centre = self._mean(weights)
        guess = as_field(sum(summed(h, own, part) for h, own in pairs) - centre, layout, part)
        fields = self.field.sources[part.number].observed, guess
        arrays = [own.transpose(*layout.samples.dims, *part.space).data for own in fields]
        others = unexplained(series[:, : int(count // FEWEST_BY_CELL)], pcs, self.field.per_sample)
        both, ridge = np.hstack([pcs, others]), np.append(ridge, np.ones(others.shape[1]))
        stored = layout.samples.unsort(both).reshape(both.shape)
        kernel = partial(_regress_cells, stored, ridge, part.log)
        (found,) = Blocks.load(kernel, arrays, len(layout.samples.dims))[1].cells
        dims = [
            unused(f"{name}{size}", layout.taken)
            for name, size in zip(("probe", "helper_pc"), projection.shape, strict=True)
        ]
        terms = xr.Variable(
            [*part.space, dims[1]], found[:, : 2 + len(variances)].reshape(*part.space.values(), -1)
        )
        slope = (1 + terms[..., 0]) * self._varies
        maps = (terms[..., 2:] * self._varies).transpose(dims[1], ...).astype(part.dtype)
        maps.attrs = part.described("regression of {} on the PCs of its helpers")
        own = ByCell(probes, xr.Variable(dims[0], mean), xr.Variable(dims, projection), maps)
        offset = self._mean(self._level(weights)) - slope * centre
        readings = [own.reading for own in self.helpers]
        return Guide(readings, self._each(weights), *self._described(slope, offset), own, optimism)


def _differences(helper: Helper) -> Array:
    """(view, view): the first, and each of the others less the first."""
    matrix = np.eye(helper.n_views)
    matrix[0, 1:] = -1
    return matrix


def _regress_cells(
    pcs: Array, ridge: Array, log: bool, values: Array, guess: Array
) -> tuple[Array, Partial]:
    values = np.log(values) if log else values
    values = centred(values[None, ..., None], np.isfinite(values)[None])[0][0, ..., 0]
    normal, rhs = cell_equations(values, guess, pcs)
    return values[:, :0], Partial(cells=(solve_ridge(normal, ridge, rhs).T,))
