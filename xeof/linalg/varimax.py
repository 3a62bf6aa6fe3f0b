"""Rotations of loadings towards simple structure."""

from collections.abc import Callable

import numpy as np

from xeof.engine import Array, Blocks, Partial, single_threaded_blas
from xeof.linalg.masked import pair_products, triangle, unpack
from xeof.messages import warn_unconverged

TOLERANCE = 1e-10
MAX_STEPS = 50_000
MOST_MODES_BY_MOMENTS = 48


def varimax(loadings: Array) -> Array:
    """The orthogonal R that maximises the summed variances of the columns of (A R)^2.

    A is (cell, mode), and is not normalised here. The criterion is Kaiser's (1958). From R = I,
    each step takes the orthogonal factor of the gradient A' (B^3 - B mean(B^2)), with B = A R.
    Columns are neither sorted nor signed. Cost for S cells and k modes: S k^4 / 8 once and k^5 / 4
    a step, or 2 S k^2 a step where that is less.

    >>> mixed = np.array([[0.8, 0.6], [0.8, 0.6], [-0.6, 0.8], [-0.6, 0.8]])
    >>> abs(mixed @ varimax(mixed)).round(6).tolist()
    [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]
    """
    loadings = np.asarray(loadings, np.float64)
    n_cells, n_modes = loadings.shape
    rotation, last_step, damping = np.eye(n_modes), np.zeros((n_modes, n_modes)), 0.0
    if n_modes < 2 or not loadings.any():
        return rotation
    loadings = loadings / np.abs(loadings).max()
    with single_threaded_blas():
        cubes, gram = _cubes(loadings), loadings.T @ loadings
        for _ in range(MAX_STEPS):
            linear = gram @ rotation
            gradient = cubes(rotation) - linear * ((rotation * linear).sum(axis=0) / n_cells)
            left, singular, right = np.linalg.svd(gradient + damping * rotation)
            step = left @ right - rotation
            rotation = rotation + step
            if np.abs(step).max() <= TOLERANCE:
                return rotation
            # Near perfectly simple structure the plain step overshoots, and swings for ever.
            swings = np.vdot(step, last_step) < -0.9 * np.vdot(last_step, last_step)
            # A mode with no variance leaves its column of the orthogonal factor undecided.
            if swings or singular[-1] < 1e-6 * singular[0]:
                damping += singular.mean() * (1 if swings else 1e-3)
            last_step = step
    warn_unconverged("varimax", np.abs(step).max(), TOLERANCE, "Rotate fewer modes.")
    return rotation


def promax(loadings: Array, power: float) -> Array:
    """The oblique T that brings A T closest to the varimax loadings raised to `power`.

    Hendrickson and White (1964). The columns are scaled so that the series, which turn by the
    inverse of T', keep unit variance. `power=1` is varimax.
    """
    rotation = varimax(loadings)
    simple = loadings @ rotation
    target = simple / np.abs(simple).max(axis=0)
    oblique = np.linalg.solve(simple.T @ simple, simple.T @ (target * abs(target) ** (power - 1)))
    return rotation @ oblique * np.linalg.norm(np.linalg.inv(oblique), axis=1)


def kaiser_normalized(loadings: Array) -> Array:
    """Rows scaled to length 1. Those that are only rounding have no direction, and are left out."""
    length = np.sqrt(np.einsum("sk,sk->s", loadings, loadings))
    kept = length > 1e-12 * length.max()
    return loadings[kept] / length[kept, None]


def _cubes(loadings: Array) -> Callable[[Array], Array]:
    """The map from R to A' (A R)^3, which depends on A only through its fourth moments."""
    n_cells, n_modes = loadings.shape

    def directly(rotation: Array) -> Array:
        rotated = loadings @ rotation
        return loadings.T @ (rotated * rotated * rotated)

    if n_modes > MOST_MODES_BY_MOMENTS or n_modes**3 > 16 * n_cells:
        return directly
    first, second = triangle(n_modes)
    moments = Blocks.split(loadings.T).map(_fourth_moments).sums[0] * (2 - (first == second))

    def by_moments(rotation: Array) -> Array:
        matrices = unpack(moments @ (rotation[first] * rotation[second]), n_modes)
        return np.einsum("jab,bj->aj", matrices, rotation)

    return by_moments


def _fourth_moments(block: Array) -> Partial:
    pairs = pair_products(block)
    return Partial((pairs @ pairs.T,))
