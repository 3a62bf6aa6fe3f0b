"""Leading eigenpairs of a symmetric matrix, held whole or known only by its products."""

from collections.abc import Callable

import numpy as np

from xeof.engine import Array
from xeof.messages import warn_unconverged

MAX_PRODUCTS = 300
BLOCKS_BEFORE_RESTART = 8


def dense_eigenpairs(matrix: Array, n: int) -> tuple[Array, Array]:
    """The `n` largest eigenvalues, by sign, and their vectors. Cost: O(size^3)."""
    from scipy.linalg import eigh

    size = len(matrix)
    values, vectors = eigh(matrix, subset_by_index=(size - n, size - 1), check_finite=False)
    return values[::-1], vectors[:, ::-1]


def iterative_eigenpairs(
    multiply: Callable[[Array], Array], start: Array, n: int, tol: float
) -> tuple[Array, Array]:
    """The `n` largest eigenpairs, by sign, of the operator `multiply`."""
    found = lanczos(multiply, start, n, tol)
    assert found is not None  # There is no budget to pass.
    return found[0][:n], found[1]


def lanczos(
    multiply: Callable[[Array], Array],
    start: Array,
    n: int,
    tol: float,
    own_tol: float = 0,
    budget: int | None = None,
) -> tuple[Array, Array] | None:
    """The falling Ritz values and `n` vectors, or None if they take over a `budget` of steps.

    Block Lanczos with full orthogonalisation and thick restarts: the search space grows by the
    residuals A x - theta x of the leading Ritz pairs, until those of the first `n` are under `tol`
    times the largest eigenvalue, or `own_tol` times their own. `start` has a few more than `n`
    columns, and each step costs one product with up to that many.
    """
    if budget == 0:
        return None
    size, width = start.shape
    room = min(size, (BLOCKS_BEFORE_RESTART + 1) * width)
    # One vector in each row, of which the first `known` are in use.
    space, image, projected = np.empty((room, size)), np.empty((room, size)), np.empty((room, room))
    fresh, known = _orthonormal(start.T), 0
    for _ in range(budget or MAX_PRODUCTS):
        new = slice(known, known := known + len(fresh))
        space[new], image[new] = fresh, multiply(fresh.T).T
        projected[:known, new] = image[:known] @ fresh.T
        projected[new, : new.start] = image[new] @ space[: new.start].T
        values, rotation = np.linalg.eigh(projected[:known, :known], "U")
        values, rotation = values[::-1], rotation.T[::-1].copy()
        # Only what lies outside the space counts: rounded products are not quite symmetric.
        residuals = rotation[:width] @ image[:known]
        residuals -= rotation[:width] @ projected[:known, :known] @ space[:known]
        limits = np.maximum(tol * np.abs(values).max(), own_tol * np.abs(values[:width]))
        excess = np.sqrt(np.vecdot(residuals, residuals)) / np.maximum(limits, 1e-300)
        if excess[:n].max() <= 1 or known == size:
            break
        if known >= BLOCKS_BEFORE_RESTART * width:
            kept, before, known = rotation[: 3 * width], slice(known), 3 * width
            space[:known], image[:known] = kept @ space[before], kept @ image[before]
            projected[:known, :known] = kept @ projected[before, before] @ kept.T
            rotation = np.eye(known)
        fresh = _orthonormal(residuals[excess > 1][: size - known])
        fresh = _orthonormal(fresh - fresh @ space[:known].T @ space[:known])
    else:
        if budget:
            return None
        warn_unconverged("The eigensolver", excess[:n].max() * tol, tol, "Ask for fewer modes.")
    return values, (rotation[:n] @ space[:known]).T


def _orthonormal(rows: Array) -> Array:
    return np.linalg.qr(rows.T)[0].T
