"""Correct the EOF estimate by a weighted sum of krigings, each about another background.

Kriging the EOFs' own residuals keeps their fine structure. Kriging about the baseline, or about
a level field, is free of their errors, which are large on short records.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, beside, thread_map, to_host
from xeof.filling.kriging.covariance import Covariance, fit_covariance
from xeof.filling.kriging.solver import Schedule, krige
from xeof.filling.stages import HeldTile, Stage
from xeof.filling.tiles.tile import Tile, expand

BACKGROUNDS = ("modes", "baseline", "level")
ITERATIONS, MORE, FEWER = 16, (30, 56), (6, 3)
WORTH = 0.004
"""The share by which more work must lower the error."""
RIDGE = 0.03
LEAST_EFFECT = 0.08


@dataclass(frozen=True)
class Term:
    """One kriging, and its weight in the sum."""

    background: str
    covariance: Covariance
    schedule: Schedule
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Kriging(Stage):
    kind: ClassVar[str] = "kriging"
    terms: Sequence[Term]
    reach_steps: float = 6
    reach_cells: float = 12
    least_density: float = 0.005
    """Where fewer values than this are seen within reach, the fill returns to the EOFs."""
    basin_share: float = 0.1
    basin_cells: int = 16
    """A body of water is kriged on its own if it has this share of a tile, and this many cells."""

    @classmethod
    def fit(cls, cases: Sequence[HeldTile]) -> tuple[Self, list[Array]]:
        """The cheapest terms that predict the held-out values about best, and their errors."""
        if all(places is None for case in cases for places in case.tile.positions):
            return cls([]), [case.truth for case in cases]
        truth = np.concatenate([case.truth for case in cases]).astype(np.float64)

        def first_term(background: str) -> Term:
            tiles = [case.tile for case in cases]
            fields = [(t.residual - _offset(t, background, t.valid), t.positions) for t in tiles]
            return Term(background, fit_covariance(fields), Schedule(ITERATIONS))

        def predict(terms: Sequence[Term]) -> Array:
            jobs = [(cls([term]), case) for term in terms for case in cases]
            parts = thread_map(lambda job: job[0].predict(job[1].tile)[job[1].held], jobs)
            return np.concatenate(list(parts)).reshape(len(terms), -1).T

        # Unrelated cells have no common level: that of a tile would be arbitrary.
        in_space = any(places is not None for case in cases for places in case.tile.positions[1:])
        terms = list(thread_map(first_term, [b for b in BACKGROUNDS if in_space or b != "level"]))
        terms, columns = _useful(terms, predict(terms), truth)
        for counts, margin in ((MORE, -WORTH), (FEWER, WORTH)):
            # The terms change together, since one that converges alone hides the gain of another.
            for count in counts if terms and terms[0].schedule.iterations == ITERATIONS else ():
                others = [replace(term, schedule=Schedule(count)) for term in terms]
                trial = predict(others)
                if _weigh(trial, truth)[1] >= (1 + margin) * _weigh(columns, truth)[1]:
                    break
                terms, columns = others, trial
        terms, columns = _useful(terms, columns, truth)
        weights, ends = _weigh(columns, truth)[0], np.cumsum([len(case.truth) for case in cases])
        terms = [replace(term, weight=w) for term, w in zip(terms, weights.tolist(), strict=True)]
        return cls(terms), np.split(truth - columns @ weights, ends[:-1])

    def predict(self, tile: Tile) -> Array:
        total, basins = np.zeros_like(tile.residual), self._stacked_basins(tile.valid)
        for term in self.terms if tile.seen.any() else ():
            for basin in basins:
                seen, offset = tile.seen * basin, _offset(tile, term.background, basin)
                values = (tile.zeroed - offset) * seen
                change = krige(values, seen, tile.positions, term.covariance, term.schedule)
                if term.background != "modes":
                    # Far from all data only the EOFs know anything, such as the season.
                    density = tile.density(self.reach_steps, self.reach_cells)
                    change = (change + offset) * (density / (density + self.least_density))
                total += change * (basin * np.float32(term.weight))
        return total

    @property
    def is_kept(self) -> bool:
        return bool(self.terms)

    def describe(self) -> str:
        return ", ".join(f"{term.weight:.2f} about the {term.background}" for term in self.terms)

    def _stacked_basins(self, valid: Array) -> list[Array]:
        """The first basin of every tile of a stack, then the second of those that have one."""
        each = map(self._basins, to_host(valid).reshape(-1, *valid.shape[-2:]))
        ranks = zip_longest(*each, fillvalue=np.zeros(valid.shape[-2:], bool))
        return [beside(np.stack(rank).reshape(valid.shape), valid) for rank in ranks]

    def _basins(self, valid: Array) -> Iterator[Array]:
        """The large bodies of cells that land divides, each with the small ones nearest to it."""
        from scipy import ndimage

        if valid.all():
            yield valid
            return
        labels, count = ndimage.label(valid, np.ones((3, 3)))
        sizes = np.bincount(labels[valid], minlength=count + 1)
        large = sizes >= max(self.basin_share * valid.sum(), self.basin_cells)
        if large.sum() < 2 or min(valid.shape) == 1:
            yield valid
            return
        nearest = ndimage.distance_transform_edt(~large[labels], None, False, True)
        for number in np.flatnonzero(large):
            yield valid & (labels[tuple(nearest)] == number)


def _useful(terms: Sequence[Term], columns: Array, truth: Array) -> tuple[list[Term], Array]:
    """The terms whose share of the correction is not tiny against the error that is left."""
    weights, error = _weigh(columns, truth)
    kept = np.flatnonzero(weights * np.linalg.norm(columns, axis=0) > LEAST_EFFECT * error)
    return [terms[number] for number in kept.tolist()], columns[:, kept]


def _weigh(columns: Array, truth: Array) -> tuple[Array, float]:
    """Non-negative least-squares weights, and the norm of the errors that are left."""
    from scipy.optimize import nnls

    if not columns.size:
        return np.zeros(0), float(np.linalg.norm(truth))
    # Similar krigings share their weight, which a few clouds cannot divide reliably.
    ridge = np.diag(np.sqrt(RIDGE * (columns**2).sum(axis=0)))
    weights = nnls(np.vstack([columns, ridge]), np.append(truth, np.zeros(len(ridge))))[0]
    fitted = columns @ weights
    weights *= fitted @ truth / (fitted @ fitted + 1e-300)
    return weights, float(np.linalg.norm(truth - columns @ weights))


def _offset(tile: Tile, background: str, cells: Array) -> Array:
    """The background minus the EOF estimate."""
    if background == "modes":
        return np.zeros_like(tile.residual, shape=())
    maps = -tile.maps
    fixed = maps[..., : tile.n_fixed]
    if background == "level":
        share = cells / np.maximum(cells.sum(axis=(-2, -1), keepdims=True), 1)
        fixed -= (fixed * share[..., None]).sum(axis=(-3, -2), keepdims=True)
    else:
        fixed[...] = 0
    return expand(tile.series, maps)
