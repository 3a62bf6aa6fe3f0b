"""Images on a regular grid, read at any points: interpolated, and smoothed at several scales.

A weighted sum of these views can sharpen a coarse helper, or take the noise out of a fine one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xeof.engine import Array

PAD = 4
"""Cells beyond each edge, into which an image is continued as a straight line."""
POINTS = 2**16
NEAR, MOST_FAR = 2.5, 0.1
"""An image may leave this share of the field further than so many cells from any of its values."""


def views_at(
    images: Array, positions: Array, sizes: Array, widths: Sequence[float], weights: Array
) -> Array:
    """(..., point, sum): the sums of the views of (..., *axes) images by (view, sum) `weights`.

    The views are the linear interpolation, the cubic one of Keys (1981), and that of the images
    smoothed by a Gaussian of each of the `widths`. Those count cells of the `sizes` along each
    axis. `positions` are (axis, point), in cells. Cost: 4^axes multiply-adds a value and sum.
    """
    from scipy.ndimage import gaussian_filter

    lead = images.shape[: images.ndim - len(sizes)]
    stack = images.reshape(-1, *images.shape[len(lead) :]).astype(np.float64)
    stack = np.pad(stack, [(0, 0), *[(PAD, PAD)] * len(sizes)], "reflect", reflect_type="odd")
    cubic = stack[..., None] * weights[1]
    for width, own in zip(widths, weights[2:], strict=True):
        if own.any():
            cubic += gaussian_filter(stack, [0, *width * sizes], mode="nearest")[..., None] * own
    by_cell = [
        np.moveaxis(own, 0, -2).reshape(stack[0].size, -1) for own in (stack[..., None], cubic)
    ]
    found = np.empty((positions.shape[1], len(stack), weights.shape[1]))
    for start in range(0, len(found), POINTS):
        at = positions[:, start : start + POINTS] + PAD
        linear, rest = (
            _matrix(at, stack.shape[1:], taps) @ own
            for taps, own in zip((2, 4), by_cell, strict=True)
        )
        found[start : start + POINTS] = linear[..., None] * weights[0]
        found[start : start + POINTS] += rest.reshape(-1, *found.shape[1:])
    return found.transpose(1, 0, 2).reshape(*lead, len(found), weights.shape[1])


def _matrix(positions: Array, shape: tuple[int, ...], taps: int) -> Any:
    """(point, cell): the interpolation with 2 or 4 `taps` along each axis."""
    from scipy.sparse import csr_array

    count = positions.shape[1]
    cells, weights = np.zeros((count, 1), np.intp), np.ones((count, 1))
    for along, size in zip(positions, shape, strict=True):
        offsets = np.arange(taps) - taps // 2 + 1 if (along % 1).any() else np.zeros(1, np.intp)
        near = np.floor(along).astype(np.intp)[:, None] + offsets
        d = np.abs(near - along[:, None])
        keys = np.where(d < 1, (1.5 * d - 2.5) * d**2 + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
        cells = (cells[..., None] * size + near[:, None]).reshape(count, -1)
        weights = (weights[..., None] * (1 - d if taps == 2 else keys)[:, None]).reshape(count, -1)
    rows = np.arange(count + 1) * cells.shape[1]
    return csr_array((weights.ravel(), cells.ravel(), rows), (count, int(np.prod(shape))))


def mended(images: Array, need: Array, sizes: Array) -> Array:
    """Images with the nearest value in each gap, as along a coarse coast, or else wholly NaN.

    `need` is the share of the field that lies in each cell.
    """
    stack, last = images.reshape(-1, *need.shape).copy(), None
    for number in np.flatnonzero(~np.isfinite(stack.reshape(len(stack), -1)).all(axis=1)):
        gaps = ~np.isfinite(stack[number])
        if last is None or (gaps != last).any():
            last, (far, nearest) = gaps, nearest_values(gaps, sizes)
        stack[number] = np.nan if need[far].sum() > MOST_FAR else stack[number][nearest]
    return stack.reshape(images.shape)


def nearest_values(gaps: Array, sizes: Array) -> Any:
    """Which cells lie far from any value, and the index of the nearest value to each."""
    from scipy.ndimage import distance_transform_edt

    if gaps.all():
        return gaps, None
    # Along an axis of unrelated cells, none is near another.
    distance, nearest = distance_transform_edt(gaps, 1 / np.maximum(sizes, 1e-3), True, True)
    return distance > NEAR, tuple(nearest)
