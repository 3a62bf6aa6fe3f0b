"""Which values of a (layer, time, y, x) array are neighbours, and how it is cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Cut, Tiles, Window
from xeof.filling.tile import FAR, Positions

SIDE, SPAN, LONGEST_SPAN = 112, 72, 256
"""A tile's most cells along an axis, and its time steps if its images are full-sized or tiny."""
OVERLAP_CELLS = 24
UNRELATED_CELLS = 1024


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    steps: tuple[Array | None, ...]
    """Along time, y and x: from each point to the next, in typical steps. None if unrelated."""
    periodic: bool = False
    """Whether x closes on itself."""

    def with_times(self, size: int, steps: Array | None) -> "Geometry":
        """The same grid at `size` times, with `steps` between them."""
        ordered = steps is not None and np.isfinite(steps).any()
        own = np.append(np.minimum(steps, FAR), FAR) if steps is not None and ordered else None
        layers, _, ny, nx = self.shape
        return replace(self, shape=(layers, size, ny, nx), steps=(own, *self.steps[1:]))

    def tiles(self, side: int = SIDE, span: int = SPAN, overlap: bool = True) -> Tiles:
        space = [
            Cut.of(size, UNRELATED_CELLS)
            if steps is None
            else Cut.of(size, side, OVERLAP_CELLS * overlap, periodic and overlap)
            for size, steps, periodic in zip(
                self.shape[2:], self.steps[1:], (False, self.periodic), strict=True
            )
        ]
        plane = math.prod(len(cut.windows[0].taper) for cut in space)
        span = int(np.clip(span * SIDE**2 // (16 * plane), span, LONGEST_SPAN))
        shared = span // 9 * (overlap and self.steps[0] is not None)
        return Tiles((Cut.of(self.shape[0], 1), Cut.of(self.shape[1], span, shared), *space))

    def positions(self, windows: Sequence[Window]) -> Positions:
        return tuple(
            None
            if steps is None or len(window.taper) == 1
            else np.append(0, np.cumsum(steps[window.index[:-1]]))
            for steps, window in zip(self.steps, windows[1:], strict=True)
        )
