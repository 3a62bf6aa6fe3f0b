"""Correct the EOF estimate by a weighted sum of krigings, each about another background.

Kriging the EOFs' own residuals keeps their fine structure. Kriging about the baseline, or about
a level field, is free of their errors, which are large on short records.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.solver import Covariance, fit_covariance, krige
from xeof.filling.rehearsal import Case
from xeof.filling.tile import Tile, expand

BACKGROUNDS = ("modes", "baseline", "level")
ITERATIONS, MORE, FEWER = 16, (30, 56), (6, 3)
WORTH = 0.004
"""The share by which more work must lower the error."""
RIDGE = 0.03
LEAST_EFFECT = 0.08
SUPPORT_STEPS, SUPPORT_CELLS, LEAST_SUPPORT = 6, 12, 0.005
BASIN_SHARE, BASIN_CELLS = 0.1, 16


@dataclass(frozen=True)
class Stage:
    """One kriging, and its weight in the sum."""

    background: str
    variances: Array
    stretch: float
    """These two are those of a `Covariance`."""
    iterations: int
    weight: float = 1.0


def correct(tile: Tile, stages: Sequence[Stage]) -> Array:
    """What to add to the EOF estimate at each value of a tile."""
    total = np.zeros_like(tile.residual)
    if not tile.seen.any():
        return total
    for stage in stages:
        for basin in _basins(tile.valid):
            seen = tile.seen * basin
            offset = _offset(tile, stage.background, basin)
            values = (tile.zeroed - offset) * seen
            covariance = Covariance(np.asarray(stage.variances), stage.stretch)
            change = krige(values, seen, tile.positions, covariance, stage.iterations)
            if stage.background != "modes":
                # Far from all data only the EOFs know anything, such as the season.
                density = tile.density(SUPPORT_STEPS, SUPPORT_CELLS)
                change = (change + offset) * (density / (density + LEAST_SUPPORT))
            total += change * (basin * np.float32(stage.weight))
    return total


def tune(cases: Sequence[Case]) -> tuple[list[Stage], list[Array]]:
    """The cheapest stages that predict the held-out values about best, and their errors."""
    if all(places is None for case in cases for places in case.tile.positions):
        return [], [case.truth for case in cases]
    truth = np.concatenate([case.truth for case in cases]).astype(np.float64)

    def covariance(background: str) -> Covariance:
        tiles = [case.tile for case in cases]
        return fit_covariance(
            [(t.residual - _offset(t, background, t.valid), t.positions) for t in tiles]
        )

    def predict(stages: Sequence[Stage]) -> Array:
        jobs = [(stage, case) for stage in stages for case in cases]
        parts = thread_map(lambda job: correct(job[1].tile, job[:1])[job[1].held], jobs)
        return np.concatenate(list(parts)).reshape(len(stages), -1).T

    # Unrelated cells have no common level: that of a tile would be arbitrary.
    in_space = any(places is not None for case in cases for places in case.tile.positions[1:])
    backgrounds = [name for name in BACKGROUNDS if in_space or name != "level"]
    fitted = zip(backgrounds, thread_map(covariance, backgrounds), strict=True)
    stages = [Stage(name, own.weights, own.stretch, ITERATIONS) for name, own in fitted]
    columns = predict(stages)
    stages, columns = _useful(stages, columns, truth)
    for counts, margin in ((MORE, -WORTH), (FEWER, WORTH)):
        # The stages change together, since one that converges alone hides the gain of another.
        for iterations in counts if stages and stages[0].iterations == ITERATIONS else ():
            others = [replace(stage, iterations=iterations) for stage in stages]
            trial = predict(others)
            if _weigh(trial, truth)[1] >= (1 + margin) * _weigh(columns, truth)[1]:
                break
            stages, columns = others, trial
    stages, columns = _useful(stages, columns, truth)
    weights = _weigh(columns, truth)[0]
    errors = np.split(
        truth - columns @ weights, np.cumsum([len(case.truth) for case in cases])[:-1]
    )
    weighted = zip(stages, weights.tolist(), strict=True)
    return [replace(stage, weight=weight) for stage, weight in weighted], errors


def _useful(stages: Sequence[Stage], columns: Array, truth: Array) -> tuple[list[Stage], Array]:
    """The stages whose share of the correction is not tiny against the error that is left."""
    weights, error = _weigh(columns, truth)
    kept = np.flatnonzero(weights * np.linalg.norm(columns, axis=0) > LEAST_EFFECT * error)
    return [stages[number] for number in kept.tolist()], columns[:, kept]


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
        return np.zeros((1, 1, 1), np.float32)
    maps = -tile.maps
    fixed = maps[..., : tile.n_fixed]
    fixed -= fixed[cells].mean(axis=0) if background == "level" else fixed
    return expand(tile.series, maps)


def _basins(valid: Array) -> Iterator[Array]:
    """The large bodies of valid cells that land divides, each with the small ones nearest to it."""
    from scipy import ndimage

    labels, count = ndimage.label(valid, np.ones((3, 3)))
    sizes = np.bincount(labels[valid], minlength=count + 1)
    large = sizes >= max(BASIN_SHARE * valid.sum(), BASIN_CELLS)
    if large.sum() < 2 or min(valid.shape) == 1:
        yield valid
        return
    nearest = ndimage.distance_transform_edt(~large[labels], None, False, True)
    for number in np.flatnonzero(large):
        yield valid & (labels[tuple(nearest)] == number)
