"""Give each scale of the estimate its right size.

The EOFs' maps carry the noise of the few images that each cell shows, and a sum of krigings is too
smooth at one scale and too rough at another. A short linear filter of each mends both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.scoring.weights import lowers_error, reliability
from xeof.filling.stages import HeldTile, Stage, all_left, needed_gain
from xeof.filling.tiles.tile import Tile, expand

RIDGE, FOLDS = 0.05, 8
FEWEST_POINTS, FEWEST_IMAGES = 1000, 10
"""The errors within an image are too alike for a few images to settle ten weights."""
WORTH = 0.002
"""The share by which it must lower the error in images that its weights were not fitted to."""
WORK, MOST_GAIN = 0.7, 0.04


@dataclass(frozen=True, eq=False)
class Rescaling(Stage):
    kind: ClassVar[str] = "scales"
    weights: Sequence[Sequence[float]] = ()
    """For each of the `widths`: those of the modes, and of what was added to them."""
    widths: Sequence[Sequence[float]] = ((0, 0), (0, 1), (0, 3), (1, 0), (3, 0))
    """In steps and cells. Each takes what is finer than it, and the first takes all."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """By ridge regression. Cost: eight smoothings.

        The corrections are at the hidden values alone, each by weights from other images, so that
        the errors which they leave are not too small.
        """
        stage, worth = cls(), needed_gain(cases, WORTH, WORK)
        each_row = (case.rows[np.nonzero(case.held)[0]] for case in cases)
        rows = np.concatenate([np.zeros(0, np.intp), *each_row])
        _, image, counts = np.unique(rows, return_inverse=True, return_counts=True)
        too_few = len(rows) < FEWEST_POINTS or len(rows) ** 2 < FEWEST_IMAGES * (counts @ counts)
        if too_few or worth > MOST_GAIN:
            return stage, []
        columns = np.hstack(list(thread_map(stage._columns, cases)))
        left, scale, fold = all_left(cases), reliability(cases), image % FOLDS
        table = np.vstack([columns, left]) * scale
        each = np.array([own @ own.T for own in (table[:, fold == n] for n in range(FOLDS))])
        whole = each.sum(axis=0)
        found = np.vecdot(np.array([_regression(whole - own) for own in each])[fold], columns.T)
        corrections = [np.zeros_like(case.tile.residual) for case in cases]
        ends = np.cumsum([len(case.truth) for case in cases])
        for case, field, own in zip(cases, corrections, np.split(found, ends[:-1]), strict=True):
            field[case.held] = own
        helps = np.linalg.norm((left - found) * scale) < (1 - worth) * np.linalg.norm(left * scale)
        if not helps or not lowers_error(cases, corrections):
            return stage, []
        return replace(stage, weights=_regression(whole).reshape(-1, 2).tolist()), corrections

    def predict(self, tile: Tile) -> Array:
        total, modes = np.zeros_like(tile.residual), _modes(tile)
        for width, (first, second) in zip(self.widths, self.weights, strict=True):
            total += _finer(tile, first * modes + second * tile.completed, *width)
        return total * tile.valid

    @property
    def is_kept(self) -> bool:
        return bool(self.weights)

    def describe(self) -> str:
        modes, rest = 1 + np.sum(self.weights, axis=0)
        return f"the finest {modes:.2f} times in the modes, and {rest:.2f} in the rest"

    def _columns(self, case: HeldTile) -> Array:
        tile, rows = case.tile, case.held.any(axis=(1, 2))
        fields, columns = (_modes(tile), tile.completed), []
        for steps, cells in self.widths:
            at = slice(None) if steps else rows
            columns += [_finer(tile, own[at], steps, cells)[case.held[at]] for own in fields]
        return np.array(columns)


def _modes(tile: Tile) -> Array:
    return expand(tile.series[:, tile.n_fixed :], tile.maps[..., tile.n_fixed :])


def _finer(tile: Tile, values: Array, steps: float, cells: float) -> Array:
    """`values` less their mean at the valid cells nearby, or all of them if there is no width."""
    if not steps and not cells:
        return values
    if all(own is None for own in (tile.positions[:1] if steps else tile.positions[1:])):
        return np.zeros_like(values)
    return values - tile.smooth(values * tile.valid, steps, cells) / (tile.sea(cells) + 1e-6)


def _regression(products: Array) -> Array:
    """Of the last column on the others, from the products of them all."""
    normal = products[:-1, :-1]
    ridge = RIDGE * np.diag(normal) + 1e-6 * products[-1, -1] + 1e-300
    return np.linalg.solve(normal + np.diag(ridge), products[:-1, -1])
