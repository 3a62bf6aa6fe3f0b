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
    """The `n` largest eigenpairs, by sign, of the operator `multiply`.

    Block Lanczos with full orthogonalisation and thick restarts: the search space grows by the
    residuals A x - theta x of the leading Ritz pairs, until those of the first `n` are under
    `tol` times the largest eigenvalue. `start` has a few more than `n` columns, and each step
    costs one product with at most that many.
    """
    size, width = start.shape
    space = np.linalg.qr(start)[0]
    image = multiply(space)
    for _ in range(MAX_PRODUCTS):
        values, rotation = np.linalg.eigh(space.T @ image)
        values, rotation = values[::-1], rotation[:, ::-1]
        vectors = space @ rotation[:, :width]
        residuals = image @ rotation[:, :width] - vectors * values[:width]
        errors = np.linalg.norm(residuals, axis=0) / max(np.abs(values).max(), 1e-300)
        if errors[:n].max() <= tol or space.shape[1] == size:
            break
        if space.shape[1] >= BLOCKS_BEFORE_RESTART * width:
            space, image = space @ rotation[:, : 3 * width], image @ rotation[:, : 3 * width]
        fresh = residuals[:, errors > tol][:, : size - space.shape[1]]
        for _ in range(2):
            fresh = np.linalg.qr(fresh - space @ (space.T @ fresh))[0]
        space, image = np.hstack([space, fresh]), np.hstack([image, multiply(fresh)])
    else:
        warn_unconverged("The eigensolver", errors[:n].max(), tol, "Ask for fewer modes.")
    return values[:n], vectors[:, :n]
