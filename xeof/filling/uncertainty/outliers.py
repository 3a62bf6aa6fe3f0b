"""A score for suspect observations, after Alvera-Azcarate et al. (2012)."""

from collections.abc import Iterator

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile, expand
from xeof.linalg.masked import split_gaps

MAD_TO_SIGMA = 1.4826
EDGE_BONUS = 1.0
SMALLEST_SPREAD = 1e-3
"""In typical anomalies. It keeps a flat neighbourhood from dividing by zero."""
PRIOR_COUNT = 10


def score(tile: Tile) -> Array:
    """The larger of two robust z-scores, plus `EDGE_BONUS` beside a gap.

    One is of the EOF residual. The other is of the anomaly's departure from the local median,
    which many modes cannot absorb. That median is over the midpoints of opposite neighbours, with
    their gaps filled, so that a front through the cell does not count.
    """
    modes = expand(tile.series[:, tile.n_fixed :], tile.maps[..., tile.n_fixed :])
    anomalies = np.where(tile.valid, modes + tile.zeroed, np.float32(np.nan))
    pairs = list(_opposites(anomalies, tile))
    scores = _z_score(tile.residual)
    if not pairs:
        return scores
    midpoints = np.sort(np.stack([(first + second) / 2 for first, second in pairs], axis=-1))
    found = (midpoints == midpoints).sum(axis=-1, keepdims=True)
    middle = [np.take_along_axis(midpoints, i, -1)[..., 0] for i in ((found - 1) // 2, found // 2)]
    local = _z_score(tile.residual + modes - (middle[0] + middle[1]) / 2)
    gaps = (1 - tile.seen) * tile.valid
    beside_gap = np.any([side == 1 for pair in _opposites(gaps, tile) for side in pair], axis=0)
    return np.maximum(scores, local) + np.float32(EDGE_BONUS) * beside_gap


def _opposites(values: Array, tile: Tile) -> Iterator[tuple[Array, Array]]:
    """Each value's neighbours on both sides, along every line in space, or else in time."""
    time, y, x = (places is not None for places in tile.positions)
    lines = {(0, 1, 0): y, (0, 0, 1): x, (0, 1, 1): y and x, (0, 1, -1): y and x}
    lines[1, 0, 0] = time and not (y or x)
    padded = np.pad(values, 1, constant_values=np.nan)

    def moved(line: tuple[int, ...], sign: int) -> Array:
        starts = (1 + sign * step for step in line)
        return padded[tuple(slice(s, s + n) for s, n in zip(starts, values.shape, strict=True))]

    return ((moved(line, 1), moved(line, -1)) for line, exists in lines.items() if exists)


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
