"""Let the levels above and below say what the kriging of a gap misses.

If a level is b times its neighbour plus something unrelated, cokriging is its own kriging plus b
times the error that the same kriging, with the same gaps, makes on the neighbour.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array
from xeof.filling.kriging.stage import Kriging, kriging_among
from xeof.filling.stages import HeldTile, Stage, if_worthwhile
from xeof.filling.tiles.departures import Departures
from xeof.filling.tiles.tile import Tile

LEAST_SHOWN = 0.05
"""The stage is tried if another level shows this share of the hidden values."""
WORTH = 0.01


@dataclass(frozen=True, eq=False)
class Levels(Stage):
    kind: ClassVar[str] = "levels"
    needs_levels: ClassVar[bool] = True
    kriging: Kriging
    weight: float = 1.0
    reach_cells: float = 2
    least_density: float = 0.05
    """A level counts where it shows more of the gaps within reach than this."""
    prior_values: float = 30
    """Slopes are drawn towards 0 as if by so many values."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost: four krigings, or none if the levels have the same gaps."""
        stage = cls(kriging_among(earlier))
        shown = sum(own.seen[case.held].sum() for case in cases for own in case.tile.levels)
        is_tried = stage.is_kept and shown > LEAST_SHOWN * sum(len(case.truth) for case in cases)
        if not is_tried or (found := if_worthwhile(stage, cases, WORTH)) is None:
            return cls(Kriging([])), []
        weight, corrections = found
        return replace(stage, weight=weight), corrections

    def predict(self, tile: Tile) -> Array:
        """With correlations r and s, two levels that both show a place share it: 1 / (1 + r s)."""
        total, shared = np.zeros_like(tile.residual), np.float32(len(tile.levels) > 1)
        own = Departures.about(tile, "baseline").of(tile.zeroed) * tile.seen
        for level in tile.levels:
            whole = replace(level, added=self.kriging.predict(level)).completed
            hidden = np.where(tile.seen * level.valid > 0, whole, np.float32(np.nan))
            error = whole - self.kriging.predict(replace(level, residual=hidden))
            other = Departures.about(level, "baseline").of(whole) * tile.seen * level.valid
            slope, correlation = self._regression(tile, own, other)
            more = tile.smooth(level.seen * (1 - tile.seen), 0, self.reach_cells)
            more /= more + np.float32(self.least_density)
            total += slope * error * more * level.valid
            shared = shared * abs(correlation) * more
        return total / (1 + shared) * (1 - tile.seen) * tile.valid * np.float32(self.weight)

    @property
    def is_kept(self) -> bool:
        return self.kriging.is_kept

    def describe(self) -> str:
        return f"{self.weight:.2f} from those above and below"

    def _regression(self, tile: Tile, own: Array, other: Array) -> tuple[Array, Array]:
        """The slope and the correlation at the observations, for each image if unrelated."""
        xx, xy, yy, count = (
            tile.mean_in_time(values.sum(axis=(1, 2), keepdims=True))
            for values in (other * other, other * own, own * own, tile.seen)
        )
        count *= len(own) / len(count)
        # A level that hardly varies here must not be magnified.
        xx += (xx + yy) * self.prior_values / (count + 1) + 1e-12
        return xy / xx, xy / np.sqrt(xx * yy + 1e-12)
