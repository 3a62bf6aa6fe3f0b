"""The covariance of a function of correlated inputs."""

from collections.abc import Callable

import numpy as np

from xeof.engine import Array

Function = Callable[[Array], Array]


def covariance_root(cov: Array, single: bool) -> Array:
    """R with R R' = cov. Raises unless cov is symmetric and positive semi-definite.

    The tests are on the correlations, so that no input's units can hide a fault in another's.
    `single` says that cov was rounded to float32. Cost: O(n^3).
    """
    tolerance = 1e-5 if single else 1e-9
    spread = np.sqrt(np.abs(np.diag(cov)))
    scale = np.where(spread > 0, spread, np.finfo(np.float32).tiny)
    correlation = cov / scale / scale[:, None]
    if np.abs(correlation - correlation.T).max() > tolerance:
        raise ValueError("cov is not symmetric, as a covariance must be. Check its transpose.")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -tolerance * max(values[-1], 1):
        raise ValueError(
            f"cov is not positive semi-definite: as correlations it has the eigenvalue "
            f"{values[0]:.3g}. No variance may be negative, and no correlation beyond 1."
        )
    return spread[:, None] * vectors * np.sqrt(values.clip(0))


def first_order(f: Function, centre: Array, cov: Array, single: bool) -> tuple[Array, Array]:
    """f(x) and J cov J', with the Jacobian J by central differences. Cost: 2 n calls of f.

    `single` says that f rounds to float32, which would swamp the steps that suit float64.
    """
    value = f(centre)
    jacobian = np.zeros((len(value), len(centre)))
    spread = np.sqrt(np.diag(cov).clip(0))
    share, least = (0.1, 1e-4) if single else (1e-4, 1e-9)
    for index in np.flatnonzero(spread):
        size = abs(centre[index]) or spread[index]
        # Small against both the spread and the value, but well above the value's rounding.
        step = max(share * np.clip(size, 1e-3 * spread[index], spread[index]), least * size)
        above, below = centre.copy(), centre.copy()
        above[index] += step
        below[index] -= step
        jacobian[:, index] = (f(above) - f(below)) / (above[index] - below[index])
    return value, jacobian @ cov @ jacobian.T


def monte_carlo(
    f: Function, centre: Array, root: Array, size: int, seed: int
) -> tuple[Array, Array]:
    """The mean and covariance of f over Gaussian draws. Cost: `size` calls of f."""
    rng = np.random.default_rng(seed)
    results = np.array([f(centre + root @ rng.standard_normal(len(centre))) for _ in range(size)])
    return results.mean(axis=0), np.atleast_2d(np.cov(results, rowvar=False))
