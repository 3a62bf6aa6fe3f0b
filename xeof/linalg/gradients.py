"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952), for one system or a stack."""

from collections.abc import Callable

import numpy as np

from xeof.engine import Array

SOLVED = 1e-12


def conjugate_gradients(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    residual: Array,
    iterations: int,
    axis: int | None = None,
) -> Array:
    """Solve `multiply(x) = residual` from 0. With an `axis`, each line along it is a system."""

    def dot(first: Array, second: Array) -> Array:
        if axis is None:
            return np.asarray(np.vdot(first, second))
        return np.expand_dims(np.vecdot(first, second, axis=axis), axis)

    solution, direction = np.zeros_like(residual), np.zeros_like(residual)
    before = np.full((), np.inf, residual.dtype)
    for _ in range(iterations):
        turned = precondition(residual)
        size = dot(residual, turned)
        if not (going := size >= SOLVED).any():
            break
        direction, before = turned + size / before * direction, np.where(going, size, np.inf)
        image = multiply(direction)
        length = size / np.where(going, dot(direction, image), np.inf)
        solution += length * direction
        residual = residual - length * image
    return solution
