"""Lagged covariances that are learned once and saved, for windows too short to learn them from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.engine.tiles import Cut, Tiles
from xeof.filling.lagged.autoregression import Autoregression, conditional
from xeof.filling.lagged.stage import WORTH, Lagged
from xeof.filling.stages import HeldTile, Stage, all_left, boxes_of
from xeof.filling.tiles.departures import Departures
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import Tile

MOST_CELLS = 2000
"""The coefficients take up to 4 kB for each."""
RIDGES = {"baseline": 0.005, "modes": 0.05}
"""By the background that the fit chose. That of the modes is a sign of too short a record."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalled(Lagged):
    """Its tile is a whole image, and it works about the baseline, which no new image changes."""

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
    def learned(cls, like: Lagged, record: Tile) -> Self:
        """From a long `record` of the whole image, with the boxes and the power of the fit."""
        model = Autoregression(RIDGES[like.background])
        cells, nothing = np.flatnonzero(record.valid).tolist(), xr.Variable((), 0)
        stage = cls(
            model, "baseline", like.power, like.sides, cells=cells, counts=[], coefficients=nothing
        )
        values = Departures.about(record, stage.background, stage.power).of(record.completed)
        found = [
            model.filters(values[:, own], record.seen[:, own], stage.linked(record))
            for own, _ in stage._boxes(record)
        ]
        flat = np.concatenate([np.zeros(0, "f4"), *(m.ravel() for own in found for m in own)])
        coefficients = xr.Variable(f"coefficient{flat.size}", flat, {"long_name": cls.kind})
        return replace(stage, counts=list(map(len, found)), coefficients=coefficients)

    def tried(self, cases: Sequence[HeldTile]) -> Self | None:
        """With the best weights for the `cases`, if it lowers their errors."""
        (stage, error), before = self._weighed(cases), float(np.linalg.norm(all_left(cases)))
        return replace(stage, gain=1 - error / before) if error < (1 - WORTH) * before else None

    def tiles(self, geometry: Geometry) -> Tiles:
        return Tiles(tuple(Cut.of(size, size) for size in geometry.shape))

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        return Stage.rehearse(self, cases)

    def _change(self, tile: Tile) -> Array:
        view, start = Departures.about(tile, self.background, self.power), 0
        values, total = view.of(tile.completed), np.zeros_like(tile.residual)
        for (own, share), count in zip(self._boxes(tile), self.counts, strict=True):
            flat = self.coefficients.values[start : start + count * own.sum() ** 2]
            filters, start = list(flat.reshape(count, own.sum(), own.sum())), start + len(flat)
            given = values[:, own], tile.seen[:, own], self.linked(tile)
            total[:, own] += conditional(*given, filters, self.iterations) * share
        return (view.back(total) - tile.completed) * tile.valid

    def _boxes(self, tile: Tile) -> Iterator[tuple[Array, Array]]:
        """Flags for the cells of each box, and their shares in the blend."""
        cells = np.zeros(tile.valid.shape, bool)
        cells.flat[list(self.cells)] = True
        for (_, *box), taper in boxes_of(self._tiles((1, 1, *cells.shape))):
            own = np.zeros_like(cells)
            own[*box] = cells[*box]
            if own.any():
                yield own, taper()[0][cells[*box]]
