"""Shear a tile, so that features that run diagonally lie along an axis.

The covariances of `kriging` stretch along y or x only. A shear by whole cells turns them, and
interpolates nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile

ALONG = 0.85
"""Features run along a diagonal if a step along it changes the values by under this share of what
the rougher axis does, in variance."""


@dataclass(frozen=True)
class Shear:
    axis: int = 1
    """That which is to follow the diagonal: 1 for y, or 2 for x."""
    slope: int = 0

    @classmethod
    def of(cls, tiles: Sequence[Tile]) -> Shear:
        """The one that makes the rougher axis smoothest."""
        steps = [np.diff(own) for tile in tiles for own in tile.positions[1:] if own is not None]
        if len(steps) < 2 * len(tiles) or any((own != 1).any() for own in steps):
            return cls()
        axis = max((1, 2), key=lambda own: cls(own)._roughness(tiles))
        best = min((cls(axis, -1), cls(axis, 1)), key=lambda own: own._roughness(tiles))
        return best if best._roughness(tiles) < ALONG * cls(axis)._roughness(tiles) else cls()

    def tile(self, tile: Tile) -> Tile:
        if not self.slope:
            return tile
        (y, x), (ny, nx) = self._places(tile.valid.shape), self._shape(tile.valid.shape)
        residual = np.full((len(tile.residual), ny, nx), np.nan, np.float32)
        maps, valid = np.zeros((ny, nx, tile.maps.shape[-1]), np.float32), np.zeros((ny, nx), bool)
        residual[:, y, x], maps[y, x], valid[y, x] = tile.residual, tile.maps, tile.valid
        positions = tile.positions[0], np.arange(float(ny)), np.arange(float(nx))
        return replace(tile, residual=residual, maps=maps, valid=valid, positions=positions)

    def undone(self, values: Array, shape: tuple[int, ...]) -> Array:
        """The values of a sheared tile, whose images had that `shape`."""
        y, x = self._places(shape)
        return values[:, y, x]

    def _places(self, shape: tuple[int, ...]) -> list[Array]:
        places = list(np.indices(shape))
        shift = self.slope * places[self.axis - 1]
        places[2 - self.axis] += shift - shift.min()
        return places

    def _shape(self, shape: tuple[int, ...]) -> list[int]:
        return [int(own.max()) + 1 for own in self._places(shape)]

    def _roughness(self, tiles: Sequence[Tile]) -> float:
        changes = [np.diff(self.tile(tile).residual, axis=self.axis) for tile in tiles]
        count = sum(np.count_nonzero(own == own) for own in changes)
        return sum(float(np.nansum(own**2)) for own in changes) / count if count else np.inf
