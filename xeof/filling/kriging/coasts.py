"""Krige each side of a peninsula on its own.

In a whole tile the two sides are one body of water, which joins round the tip. In a small box they
are apart. So this stage kriges again the boxes that land divides.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.stage import Kriging
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_in, weigh
from xeof.filling.tiles.tile import Tile

FEWEST_POINTS, MOST_TRIED = 300, 12
WORTH = 0.03
"""The share by which it must lower the error in the boxes that it works on."""


@dataclass(frozen=True, eq=False)
class Coasts(Stage):
    kind: ClassVar[str] = "coasts"
    kriging: Kriging
    weight: float = 1.0
    side: int = 30
    overlap: int = 14
    reach: float = 8
    """In cells: how far from the water on the other side its effect fades."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if land divides no box: labelling the water of each."""
        idle = cls(Kriging([]))
        parts = [case.part(box) for case in cases for box, _ in idle._divided(case.tile)]
        parts = [own for own in parts if own.held.any()]
        parts = parts[:: 1 + len(parts) // MOST_TRIED]
        if sum(len(own.truth) for own in parts) < FEWEST_POINTS:
            return idle, []
        afresh = [replace(own, tile=replace(own.tile, added=None)) for own in parts]
        stage, left = cls(Kriging.fit(afresh)[0]), all_left(parts)
        changes = list(thread_map(stage._change, [own.tile for own in parts]))
        (weight,), error = weigh(at_held(parts, changes)[:, None], left)
        if not stage.is_kept or error > (1 - WORTH) * np.linalg.norm(left):
            return idle, []
        stage = replace(stage, weight=min(float(weight), 1.0))
        return stage, stage.rehearse(cases)

    def predict(self, tile: Tile) -> Array:
        total = np.zeros_like(tile.residual)
        for box, taper in self._divided(tile):
            total[box] += self._change(tile.part(box)) * taper()
        return total

    @property
    def is_kept(self) -> bool:
        return self.kriging.is_kept

    def describe(self) -> str:
        return f"{self.weight:.2f} from the same side of the land"

    def _divided(self, tile: Tile) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
        if tile.valid.all() or any(places is None for places in tile.positions[1:]):
            return
        for box, taper in boxes_in(tile, self.side, self.overlap):
            if len(list(self.kriging.basins(tile.valid[box[1:]]))) > 1:
                yield box, taper

    def _change(self, box: Tile) -> Array:
        from scipy.ndimage import distance_transform_edt

        basins = self.kriging.basins(box.valid)
        apart = sum(own * distance_transform_edt(own | ~box.valid) for own in basins)
        share = (self.weight * np.exp(-((apart / self.reach) ** 2) / 2) * box.valid).astype("f4")
        return (self.kriging.predict(box) - (0 if box.added is None else box.added)) * share
