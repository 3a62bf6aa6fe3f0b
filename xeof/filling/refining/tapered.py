"""The conditional mean of each image under a sample covariance that fades with distance."""

from functools import lru_cache

import numpy as np

from xeof.engine import Array
from xeof.linalg.gradients import conjugate_gradients


@lru_cache(8)
def taper_of(y: tuple[float, ...], x: tuple[float, ...]) -> Array:
    """(cell, cell): Matérn's correlation (1 + d) exp(-d), on the grid of these places."""
    down, across = (np.subtract.outer(own, own).astype(np.float32) ** 2 for own in (y, x))
    distance = np.sqrt(down[:, None, :, None] + across[:, None]).reshape(len(y) * len(x), -1)
    return (1 + distance) * np.exp(-np.minimum(distance, 30))


def towards_mean(
    values: Array, seen: Array, examples: Array, taper: Array, nugget: float, iterations: int
) -> Array:
    """The step from a guess in the gaps of (row, cell) `values` towards their conditional mean.

    The covariance C is the product of the `examples`' own and the `taper`, which gives it full rank
    however few they are (Houtekamer and Mitchell 2001). Conjugate gradients lower x' C^-1 x in each
    row's gaps, with C as the preconditioner. Cost, for n cells: n^3, and 2 n for each value and
    iteration.
    """
    from scipy.linalg import inv

    # In float32, the inverse would magnify rounding until the storage order showed in the fill.
    examples = examples.astype(np.float64)
    covariance = examples.T @ examples * taper
    if not (size := covariance.trace() / len(taper)) > 1e-20:
        return np.zeros_like(values)
    covariance /= size
    covariance[np.diag_indices_from(covariance)] += nugget
    precision = inv(covariance, check_finite=False, assume_a="pos").astype(values.dtype)
    covariance, free = covariance.astype(values.dtype), 1 - seen
    return conjugate_gradients(
        lambda step: step @ precision * free,
        lambda residual: residual @ covariance * free,
        -values @ precision * free,
        iterations,
        axis=1,
    )
