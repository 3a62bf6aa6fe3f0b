"""A tile's values as departures from a background, perhaps on a scale that is less skewed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile, expand

ROOT = 0.5
SKEWED = 0.5
"""Values of one sign are skewed if their standard deviation is this share of their mean."""


@dataclass(frozen=True)
class Departures:
    """`of` takes residuals from the EOF estimate to departures, and `back` is its inverse."""

    offset: Array
    """The background minus the EOF estimate."""
    power: float
    estimate: Array

    @classmethod
    def about(
        cls, tile: Tile, background: str, power: float = 1, cells: Array | None = None
    ) -> Departures:
        """The "modes", the "baseline", or its "level": its mean over the `cells`."""
        nothing = np.zeros((), np.float32)
        estimate = nothing if power == 1 else expand(tile.series, tile.maps)
        if background == "modes":
            return cls(nothing, power, estimate)
        maps, cells = -tile.maps, tile.valid if cells is None else cells
        fixed = maps[..., : tile.n_fixed]
        if background == "level":
            share = cells / np.maximum(cells.sum(axis=(-2, -1), keepdims=True), 1)
            fixed -= (fixed * share[..., None]).sum(axis=(-3, -2), keepdims=True)
        else:
            fixed[...] = 0
        return cls(expand(tile.series, maps), power, estimate)

    def of(self, residuals: Array) -> Array:
        if self.power == 1:
            return residuals - self.offset
        return _raised(self.estimate + residuals, self.power) - self._background

    def back(self, departures: Array) -> Array:
        if self.power == 1:
            return departures + self.offset
        return _raised(self._background + departures, 1 / self.power) - self.estimate

    @property
    def _background(self) -> Array:
        return _raised(self.estimate + self.offset, self.power)


def powers_for(tiles: Sequence[Tile]) -> tuple[float, ...]:
    """Those worth trying: 1, and for skewed values such as rain, the square root."""
    each = ((own.residual + expand(own.series, own.maps))[own.seen > 0] for own in tiles)
    values = np.concatenate([np.zeros(0), *each])
    skewed = values.size and values.min() > -1e-3 and values.std() > SKEWED * values.mean()
    return (1, ROOT) if skewed else (1,)


def named(background: str, power: float) -> str:
    return f"about the {background}" + " in square roots" * (power == ROOT)


def _raised(values: Array, power: float) -> Array:
    # Rounding leaves a dry day near 0, where a root would magnify it.
    size = (np.abs(values) + np.float32(0.01) ** (1 if power < 1 else 1 / power)) ** power
    return np.sign(values) * (size - np.float32(0.01) ** (power if power < 1 else 1))
