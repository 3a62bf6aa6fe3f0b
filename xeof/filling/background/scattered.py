"""Interpolation between places on the sphere that lie on no regular grid."""

from typing import Any

import numpy as np

from xeof.engine import Array

NEIGHBOURS = 8
REACH = 1.5
"""A place is covered if one of the known ones lies within so many of their spacings."""


def interpolation(known: Array, wanted: Array) -> tuple[Any, Any, Array]:
    """Two sparse (wanted, known) matrices, and which places are covered. Both are (2, n) degrees.

    The first matrix fits a plane to the neighbours, weighted by 1 / distance^3 (moving least
    squares: Lancaster and Salkauskas 1981). The second holds those weights alone.
    """
    from scipy.sparse import csr_array
    from scipy.spatial import KDTree

    points, targets = _on_sphere(known), np.nan_to_num(_on_sphere(wanted))
    usable = np.flatnonzero(np.isfinite(points).all(axis=1))
    tree, ranks = KDTree(points[usable]), list(range(1, min(NEIGHBOURS, len(usable)) + 1))
    distance, near = tree.query(targets, ranks)
    spacing = tree.query(tree.data, ranks[:5])[0][:, -1][near[:, 0], None] + 1e-12
    weights = 1 / (distance / spacing + 1e-3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = (tree.data[near] - targets[:, None]) / spacing[..., None]
    centre = np.einsum("pk,pkd->pd", weights, offsets)
    offsets -= centre[:, None]
    # The ridge leaves out the direction in which the neighbours hardly spread: the vertical.
    moments = np.einsum("pk,pkd,pke->pde", weights, offsets, offsets) + 3e-3 * np.eye(3)
    slopes = np.linalg.solve(moments, centre[..., None])
    planes = weights * (1 - (offsets @ slopes)[..., 0])
    index = usable[near].ravel(), np.arange(len(near) + 1) * len(ranks)
    first, second = (
        csr_array((own.ravel(), *index), (len(near), len(points))) for own in (planes, weights)
    )
    return first, second, distance[:, 0] <= REACH * spacing[:, 0]


def interpolated(images: Array, planes: Any, weights: Any, axes: int, shape: Any) -> Array:
    """(..., *shape) from images whose last `axes` hold the known places, some perhaps NaN."""
    lead = images.shape[: images.ndim - axes]
    values = images.reshape(-1, planes.shape[1]).T
    found, known = planes @ values, np.isfinite(values)
    if not known.all():
        with np.errstate(invalid="ignore"):
            mean = (weights @ np.where(known, values, 0)) / (weights @ known.astype(np.float64))
        found = np.where(np.isfinite(found), found, mean)
    return found.T.reshape(*lead, *shape)


def _on_sphere(degrees: Array) -> Array:
    lat, lon = np.deg2rad(degrees.astype(np.float64))
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
