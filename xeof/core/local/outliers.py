"""A score for suspect observations, after Alvera-Azcarate et al. (2012)."""

import numpy as np

from xeof.blocks import Array
from xeof.core.linalg import split_gaps
from xeof.core.local.tile import Tile

MAD_TO_SIGMA = 1.4826
EDGE_BONUS = 0.5
SMALLEST_SPREAD = 1e-3
"""In typical anomalies. It keeps a flat neighbourhood from dividing by zero."""
PRIOR_COUNT = 10


def score(tile: Tile) -> Array:
    """The mean of two robust z-scores, plus `EDGE_BONUS` beside a gap.

    One is of the EOF residual, and the other of its departure from the median of its neighbours:
    the eight around it, or else the two on each side in time.
    """
    residual = tile.residual
    around = _neighbours(residual, tile)
    found = (around == around).sum(axis=-1, keepdims=True)
    around.sort(axis=-1)
    middle = [
        np.take_along_axis(around, rank, -1)[..., 0] for rank in ((found - 1) // 2, found // 2)
    ]
    local = residual - np.nan_to_num((middle[0] + middle[1]) / 2)
    sea = np.broadcast_to(np.where(tile.valid, np.float32(0), np.nan), residual.shape)
    beside_gap = found[..., 0] < (_neighbours(sea, tile) == 0).sum(axis=-1)
    return np.nan_to_num((_z_score(residual) + _z_score(local)) / 2 + EDGE_BONUS * beside_gap)


def _neighbours(values: Array, tile: Tile) -> Array:
    time, y, x = (places is not None for places in tile.positions)
    reach = (0, 1, 1) if y and x else (0, 2 * y, 2 * x) if y or x else (2 * time, 0, 0)
    padded = np.pad(values, [(r, r) for r in reach], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, [2 * r + 1 for r in reach])
    around = windows.reshape(*values.shape, -1).copy()
    around[..., around.shape[-1] // 2] = np.nan
    return around


def _z_score(values: Array) -> Array:
    """Sizes against a spread that varies by cell and by image, from clipped mean sizes."""
    size, seen = split_gaps(np.abs(values))
    if not seen.any():
        return size
    spread = max(MAD_TO_SIGMA * float(np.median(size[seen > 0])), SMALLEST_SPREAD)
    ratio = np.minimum(size / spread, 4) * np.float32(np.sqrt(np.pi / 2))
    factor = np.ones((1, 1, 1), np.float32)
    for axes in ((1, 2), 0):
        total = (ratio / factor).sum(axis=axes, keepdims=True)
        factor = factor * (total + PRIOR_COUNT) / (seen.sum(axis=axes, keepdims=True) + PRIOR_COUNT)
    return size / np.maximum(spread * factor, SMALLEST_SPREAD)
