"""The record that a model was fitted to, read again for its lagged covariances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Layout, Part
from xeof.filling.history.recalled import Series, departures_of
from xeof.filling.lagged.stage import Lagged
from xeof.filling.pipeline import Pipeline
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile

MOST_VALUES = 2**24
"""Of one level, from the end of the record."""


@dataclass(frozen=True)
class Fitted:
    pipeline: Pipeline
    layout: Layout
    observed: Callable[[Part], xr.Variable]

    def levels(self, variable: int, like: Lagged) -> Iterator[Series]:
        """One at a time, so that a large field is never in memory."""
        part = self.layout.parts[variable]
        lattice, observed = Lattice.of(self.layout, part, self.pipeline.tiling), self.observed(part)
        work = partial(_departures, like.power)
        departures = self.pipeline.on_tiles(self.layout, part, observed, work)
        fields = lattice.field(departures, np.nan), lattice.field(observed, np.nan)
        (layers, _, ny, nx), steps = lattice.geometry.shape, lattice.geometry.steps[0]
        assert steps is not None
        rows = slice(-MOST_VALUES // (ny * nx), None)
        for layer in range(layers):
            values, given = (np.asarray(own[layer, rows]) for own in fields)
            seen = (given == given).astype(np.float32)
            valid = np.isfinite(values[0]) & seen.any(axis=0)
            yield Series(values, seen, valid, like.linked(steps[rows][:-1]))


def _departures(power: float, tile: Tile) -> Array:
    return np.where(tile.valid, departures_of(tile, power), np.float32(np.nan))
