"""Which values of a (layer, time, y, x) array are neighbours, and how it is cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Cut, Tiles, Window
from xeof.filling.tiles.tile import FAR, Positions


@dataclass(frozen=True)
class Tiling:
    """How a field is cut. Answers depend a little on it, so a model keeps its own."""

    side: int = 112
    """A tile's most cells along an axis that has neighbours."""
    unrelated_cells: int = 1024
    """The same along one that has none."""
    span: int = 72
    longest_span: int = 256
    """A tile's time steps, if its images are full-sized and if they are tiny."""
    overlap: int = 24
    even_within: float = 0.1
    """Steps in space that differ from the typical one by a smaller share count as even."""
    fewest_places: int = 16
    most_nodes: float = 4
    """A list of at least so many places is put on a grid, with at most so many nodes for each."""


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    steps: tuple[Array | None, ...]
    """Along time, y and x: from each point to the next, in typical steps. None if unrelated."""
    periodic: bool
    """Whether x closes on itself."""
    tiling: Tiling

    def with_times(self, size: int, steps: Array | None) -> Geometry:
        """The same grid at `size` times, with `steps` between them."""
        ordered = steps is not None and np.isfinite(steps).any()
        own = np.append(np.minimum(steps, FAR), FAR) if steps is not None and ordered else None
        layers, _, ny, nx = self.shape
        return replace(self, shape=(layers, size, ny, nx), steps=(own, *self.steps[1:]))

    def tiles(self, side: int = 0, span: int = 0, overlap: bool = True) -> Tiles:
        """By default of the tiling's own `side` and `span`."""
        tiling = self.tiling
        side, span = side or tiling.side, span or tiling.span
        space = [
            Cut.of(size, tiling.unrelated_cells)
            if steps is None
            else Cut.of(size, side, tiling.overlap * overlap, periodic and overlap)
            for size, steps, periodic in zip(
                self.shape[2:], self.steps[1:], (False, self.periodic), strict=True
            )
        ]
        plane = math.prod(len(cut.windows[0].taper) for cut in space)
        span = int(np.clip(span * tiling.side**2 // (16 * plane), span, tiling.longest_span))
        shared = span // 9 * (overlap and self.steps[0] is not None)
        return Tiles((Cut.of(self.shape[0], 1), Cut.of(self.shape[1], span, shared), *space))

    def positions(self, windows: Sequence[Window]) -> Positions:
        return tuple(
            None
            if steps is None or len(window.taper) == 1
            else np.append(0, np.cumsum(steps[window.index[:-1]]))
            for steps, window in zip(self.steps, windows[1:], strict=True)
        )
