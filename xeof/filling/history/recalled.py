"""Lagged covariances that are learned once and saved, for windows too short to learn them from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, thread_map
from xeof.engine.tiles import Cut, Tiles
from xeof.filling.history.window import LevelTile
from xeof.filling.lagged.autoregression import Autoregression, conditional
from xeof.filling.lagged.stage import WORTH, Lagged
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_of
from xeof.filling.tiles.departures import Departures
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import Tile

MOST_CELLS, MOST_NODES = 20_000, 40_000
"""Of all levels, since each takes up to 4 kB, and of the grid of one, which is a single tile."""
RIDGES = {"baseline": 0.005, "modes": 0.05}
"""By the background that the fit chose. That of the modes is a sign of too short a record."""
WORTH_OF_MANY = 0.05


class Series(NamedTuple):
    """A long record of one level, as (time, y, x) departures with a guess in the gaps."""

    values: Array
    seen: Array
    valid: Array
    linked: Array

    @classmethod
    def of(cls, record: Tile, like: Lagged) -> Series:
        values = departures_of(record, like.power)
        return cls(values, record.seen, record.valid, like.linked(record.steps))


def departures_of(tile: Tile, power: float) -> Array:
    """From the baseline, which no new image changes."""
    return Departures.about(tile, "baseline", power).of(tile.completed)


@dataclass(frozen=True, eq=False)
class Saved(Lagged):
    """Its tile is a whole image."""

    def tiles(self, geometry: Geometry) -> Tiles:
        layers, *sizes = geometry.shape
        return Tiles((Cut.of(layers, 1), *(Cut.of(size, size) for size in sizes)))

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        return Stage.rehearse(self, cases)


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalled(Saved):
    """Those of one level."""

    kind: ClassVar[str] = "saved lagged covariances"
    cells: Sequence[int]
    """Those of the flattened image that have a series."""
    counts: Sequence[int]
    """How many matrices each box has."""
    coefficients: xr.Variable
    """Those matrices, end to end."""
    iterations: int = 40

    def __post_init__(self) -> None:
        # A kernel must not read the model's file.
        self.coefficients.load()

    @classmethod
    def learned(cls, like: Lagged, record: Series) -> Self:
        """With the boxes and the power of the fit."""
        # The first guess is the EOFs' alone, which takes more draws to forget than the fit's.
        model = Autoregression(RIDGES[like.background], draws=3)
        cells, nothing = np.flatnonzero(record.valid).tolist(), xr.Variable((), 0)
        stage = cls(
            model, "baseline", like.power, like.sides, cells=cells, counts=[], coefficients=nothing
        )

        def filters(own: Array) -> list[Array]:
            return model.filters(record.values[:, own], record.seen[:, own], record.linked)

        found = list(thread_map(filters, [own for own, _ in stage._boxes(record.valid.shape)]))
        flat = np.concatenate([np.zeros(0, "f4"), *(m.ravel() for own in found for m in own)])
        coefficients = xr.Variable(f"coefficient{flat.size}", flat, {"long_name": cls.kind})
        return replace(stage, counts=list(map(len, found)), coefficients=coefficients)

    def _change(self, tile: Tile) -> Array:
        view, start = Departures.about(tile, self.background, self.power), 0
        values, total = view.of(tile.completed), np.zeros_like(tile.residual)
        for (own, share), count in zip(self._boxes(tile.valid.shape), self.counts, strict=True):
            flat = self.coefficients.values[start : start + count * own.sum() ** 2]
            filters, start = list(flat.reshape(count, own.sum(), own.sum())), start + len(flat)
            given = values[:, own], tile.seen[:, own], self.linked(tile.steps)
            total[:, own] += (conditional(*given, filters, self.iterations) - given[0]) * share
        return (view.back(values + total) - tile.completed) * tile.valid

    def _boxes(self, shape: tuple[int, ...]) -> Iterator[tuple[Array, Array]]:
        """Flags for the cells of each box, and their shares in the blend."""
        cells = np.zeros(shape, bool)
        cells.flat[list(self.cells)] = True
        for (_, *box), taper in boxes_of(self._tiles((1, 1, *cells.shape))):
            own = np.zeros_like(cells)
            own[*box] = cells[*box]
            if own.any():
                yield own, taper()[0][cells[*box]]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecalledLevels(Saved):
    """Those of each level, or in a rehearsal of each patch, with weights that they share."""

    kind: ClassVar[str] = "saved lagged covariances of each level"
    levels: Sequence[Recalled]

    @classmethod
    def learned(cls, like: Lagged, records: Iterator[Series]) -> Self:
        levels = [Recalled.learned(like, own) for own in records]
        return cls(levels[0].model, "baseline", like.power, levels=levels)

    def tried(self, cases: Sequence[HeldTile]) -> Self | None:
        """With the best weights for the `cases`, if it lowers their errors.

        Levels of many boxes must gain much, since they make the file large and each image slow.
        """
        changes = list(thread_map(self._changes, [case.tile for case in cases]))
        stage, before = self._weighed(cases, changes)[0], all_left(cases)
        left = before - at_held(cases, changes) @ stage.weights
        gain = float(1 - np.linalg.norm(left) / (np.linalg.norm(before) + 1e-300))
        worth = WORTH_OF_MANY if any(len(own.counts) > 1 for own in self.levels) else WORTH
        return replace(stage, gain=gain) if gain > worth else None

    def _change(self, tile: Tile) -> Array:
        assert isinstance(tile, LevelTile)
        return self.levels[tile.level]._change(tile)
