"""The parts of a field on which its fill is rehearsed."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from xeof.engine import Array
from xeof.engine.resources import affordable
from xeof.engine.tiles import Window
from xeof.filling.tiles.geometry import Geometry

GATHERED_VALUES = 2**22
REHEARSED_VALUES = 800_000
PATCH_VALUES, PATCH_SPAN, SMALLEST_SIDE = 200_000, 48, 68


@dataclass(frozen=True)
class Patch:
    """A part of one variable's grid, and the periods in which it is rehearsed."""

    variable: int
    cells: Array
    """(y, x) columns of the matrix, or -1."""
    geometry: Geometry
    windows: list[tuple[Window, ...]]
    levels: Array
    """(level, y, x): the same for the levels next to it."""

    def renumbered(self, columns: Array) -> Patch:
        return replace(self, cells=columns[self.cells], levels=columns[self.levels])


def choose_patches(variable: int, cells: Array, geometry: Geometry, weight: Array) -> list[Patch]:
    """Patches spread evenly through the `weight` of a (layer, y, x) array of columns."""
    n_samples = geometry.shape[1]
    side = int(
        np.clip(
            (PATCH_VALUES / min(n_samples, PATCH_SPAN)) ** 0.5, SMALLEST_SIDE, geometry.tiling.side
        )
    )
    depth = min(len(cells), 3)  # A patch comes with the levels next to it.
    if (room := affordable(size := depth * min(side**2, cells[0].size), n_samples)) < size:
        side = max(2, int((room / depth) ** 0.5))
    layers, periods, rows, columns = geometry.tiles(side, PATCH_SPAN, overlap=False).cuts
    places = list(product(layers.windows, rows.windows, columns.windows))
    own = [cells[layer.start][np.ix_(y.index, x.index)] for layer, y, x in places]
    totals = np.cumsum([weight[patch[patch >= 0]].sum() for patch in own])
    if not totals[-1]:
        return []
    size = own[0].size * len(periods.windows[0].taper)
    wanted = max(1, round(REHEARSED_VALUES / size))
    count = min(wanted, max(1, GATHERED_VALUES // (own[0].size * n_samples)))
    if count >= len(places):
        chosen = np.flatnonzero(np.diff(totals, prepend=0))
    else:
        chosen = np.unique(np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1]))
    # The patches take turns through the record, and the first ends with it.
    total = len(chosen) * min(len(periods.windows), max(1, round(wanted / len(chosen))))
    turns = len(periods.windows) - 1 - np.arange(total) * len(periods.windows) // total
    return [
        Patch(
            variable,
            own[place],
            geometry,
            [
                (places[place][0], periods.windows[t], *places[place][1:])
                for t in turns[i :: len(chosen)]
            ],
            _levels_beside(cells, *places[place]),
        )
        for i, place in enumerate(chosen)
    ]


def _levels_beside(cells: Array, layer: Window, y: Window, x: Window) -> Array:
    others = [own for own in (layer.start - 1, layer.start + 1) if 0 <= own < len(cells)]
    return cells[np.ix_(np.array(others, np.intp), y.index, x.index)]


def choose_columns(cells: Array, n_samples: int) -> Array:
    """(layer, place): some of a (layer, y, x) array of columns, if it has several layers."""
    columns = cells.reshape(len(cells), -1)
    deep = np.flatnonzero((columns >= 0).sum(axis=0) > 1)
    count = min(len(deep), int(np.clip(REHEARSED_VALUES // (n_samples * len(cells)), 8, 200)))
    return columns[:, deep[(2 * np.arange(count) + 1) * len(deep) // max(2 * count, 1)]]
