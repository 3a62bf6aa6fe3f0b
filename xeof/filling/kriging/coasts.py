"""Krige each side of a peninsula on its own.

In a large tile the two sides are one body of water, which joins round the tip. In a small one they
are apart. So this stage has small tiles, and works only on those that land divides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Cut, Tiles
from xeof.filling.kriging.stage import Kriging
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_of, weigh
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import Tile

FEWEST_POINTS, MOST_TRIED = 300, 12
WORTH = 0.03
"""The share by which it must lower the error in the tiles that it works on."""


@dataclass(frozen=True, eq=False)
class Coasts(Stage):
    kind: ClassVar[str] = "coasts"
    kriging: Kriging
    weight: float = 1.0
    side: int = 30
    overlap: int = 14
    span: int = 72
    reach: float = 8
    """In cells: how far from the water on the other side its effect fades."""

    @classmethod
    def fit(cls, cases: Sequence[HeldTile]) -> tuple[Self, list[Array]]:
        """Cost, if no land divides a tile: labelling the water of each."""
        idle = cls(Kriging([]))
        parts = [
            case.part(box)
            for case in cases
            if not case.tile.valid.all() and all(p is not None for p in case.tile.positions[1:])
            for box, _ in boxes_of(idle._tiles((1, *case.held.shape)))
            if len(list(idle.kriging.basins(case.tile.valid[box[1:]]))) > 1
        ]
        parts = [own for own in parts if own.held.any()]
        parts = parts[:: 1 + len(parts) // MOST_TRIED]
        if sum(len(own.truth) for own in parts) < FEWEST_POINTS:
            return idle, []
        stage = cls(
            Kriging.fit([replace(own, tile=replace(own.tile, added=None)) for own in parts])[0]
        )
        left = all_left(parts)
        (weight,), error = weigh(at_held(parts, Stage.rehearse(stage, parts))[:, None], left)
        if not stage.is_kept or error > (1 - WORTH) * np.linalg.norm(left):
            return idle, []
        stage = replace(stage, weight=float(weight))
        return stage, stage.rehearse(cases)

    def predict(self, tile: Tile) -> Array:
        from scipy.ndimage import distance_transform_edt

        basins = list(self.kriging.basins(tile.valid))
        if len(basins) < 2:
            return np.zeros_like(tile.residual)
        apart = sum(own * distance_transform_edt(own | ~tile.valid) for own in basins)
        share = (self.weight * np.exp(-((apart / self.reach) ** 2) / 2) * tile.valid).astype("f4")
        return (self.kriging.predict(tile) - (0 if tile.added is None else tile.added)) * share

    @property
    def is_kept(self) -> bool:
        return self.kriging.is_kept

    def describe(self) -> str:
        return f"{self.weight:.2f} from the same side of the land"

    def tiles(self, geometry: Geometry) -> Tiles:
        return self._tiles(geometry.shape)

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        return [self.blended(case.tile, self._tiles((1, *case.held.shape))) for case in cases]

    def _tiles(self, shape: Sequence[int]) -> Tiles:
        space = (Cut.of(size, self.side, self.overlap) for size in shape[2:])
        return Tiles((Cut.of(shape[0], 1), Cut.of(shape[1], self.span, self.span // 9), *space))
