"""Rehearsals of `apply`: images that the modes never saw, each filled on its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xeof.engine import Array, Blocks
from xeof.filling.hard_gaps import one_side
from xeof.filling.holdout import clouds_over_all
from xeof.filling.lowrank.series import image_series
from xeof.filling.rehearsal import Refitted, Rehearsal

IMAGE_NOISES = np.geomspace(1e-8, 0.1, 22)
NOISE_TIE = 1.05
LARGE_GAPS = 0.25
"""How much they count in the choice of the noise, beside clouds."""


def rehearse_new_images(rehearsal: Rehearsal) -> tuple[float, list[Refitted], list[Refitted]]:
    """The best noise for `image_series`, and fits with it under clouds and under large gaps.

    The second kind hides most of an image from one side, whether or not the record ever did.
    """
    rng, seen = np.random.default_rng([rehearsal.seed, 3]), rehearsal.seen
    folds = [fold for fold in rehearsal.blackouts if fold.held.any()] * rehearsal.n_folds
    clouds, large = [], []
    for number, fold in enumerate(folds):
        rows = np.flatnonzero(fold.held.any(axis=1))
        clouds.append(
            _Trial(rehearsal, fold, rows, clouds_over_all(seen, rehearsal.site, rows, rng))
        )
        if number < max(2, len(folds) // 2):
            hidden = seen[rows] & one_side(rehearsal.places, len(rows), rng)
            large.append(_Trial(rehearsal, fold, rows, hidden))
    squares = _relative(clouds) + LARGE_GAPS * _relative(large)
    # Of near ties the largest noise wins, since it is safer in sparse images.
    best = int(np.flatnonzero(squares <= NOISE_TIE * squares.min())[-1])
    clouded, halved = ([trial.fit(best) for trial in kind] for kind in (clouds, large))
    return float(IMAGE_NOISES[best]), clouded, halved


class _Trial:
    """Some `rows` that a fit never saw, with their series found for each of the noises."""

    def __init__(self, rehearsal: Rehearsal, fold: Refitted, rows: Array, hidden: Array) -> None:
        self.rehearsal, self.fold, self.rows, self.hidden = rehearsal, fold, rows, hidden
        sampled, weight, model = slice(rehearsal.n_sampled), rehearsal.weight, fold.factors
        values, maps = rehearsal.values[rows, sampled], np.nan_to_num(model.maps[sampled])
        values = np.where(np.isnan(model.maps[sampled, 0]), np.nan, values)
        visible = Blocks.split(np.where(hidden[:, sampled], np.nan, values))
        fixed = model.series[rows, : model.n_fixed]
        self.options = image_series(visible, fixed, maps, weight, model.variances, IMAGE_NOISES)
        errors = ((series @ maps.T - values) * hidden[:, sampled] for series in self.options)
        self.squares = [np.nansum(error**2 * weight) for error in errors]

    def fit(self, option: int) -> Refitted:
        held, series = np.zeros_like(self.fold.held), self.fold.factors.series.copy()
        held[self.rows], series[self.rows] = self.hidden, self.options[option]
        factors = replace(self.fold.factors, series=series)
        return self.rehearsal.with_cases(Refitted(held, factors), alone=True)


def _relative(trials: Sequence[_Trial]) -> Array:
    squares = sum((np.array(trial.squares) for trial in trials), np.full(len(IMAGE_NOISES), 1e-300))
    return squares / squares.min()
