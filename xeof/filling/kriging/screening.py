"""Leave out of a kriging the observations far from their neighbours, as under thin cloud."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile

WILD, WILD_SHARE = 4, 0.1
"""Departures beyond so many robust deviations are suspect if their excess holds this share of the
variance."""


def trusted(tile: Tile, values: Array, seen: Array, cap: float | None, width: float) -> Array:
    """`seen`, less the `values` over `cap` from the mean of the trusted ones round them."""
    kept = seen
    # An outlier drags the first mean, so that its neighbours are judged again without it.
    for limit in () if cap is None else (2 * cap, cap):
        kept = seen * (abs(_surprise(tile, values, kept, width)) < limit)
    return kept


def cap_for(tiles: Sequence[Tile], fields: Sequence[Array], width: float) -> float | None:
    """One that is worth trying, if the `fields` of these tiles have heavy tails."""
    each = (
        _surprise(tile, values, tile.seen, width)[tile.seen > 0]
        for tile, values in zip(tiles, fields, strict=True)
    )
    sizes = np.abs(np.concatenate(list(each)))
    cap = WILD * 1.4826 * float(np.median(sizes)) if sizes.size else 0
    excess = np.maximum(sizes - cap, 0)
    return cap if cap and excess @ excess > WILD_SHARE * (sizes @ sizes) else None


def _surprise(tile: Tile, values: Array, seen: Array, width: float) -> Array:
    """The neighbours are those in the image, or in time if cells have none."""
    steps = width * all(places is None for places in tile.positions[1:])
    total, count = (tile.smooth(own, steps, width) for own in (values * seen, seen))
    # A value with no trusted neighbour is not judged.
    return (values * count - total) / (count + np.float32(1e-3))
