"""What the tests ask of a method: the modes of a small matrix, hundreds of times over."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xeof.engine import Array
from xeof.linalg.eigen import dense_eigenpairs


class Spectrum(NamedTuple):
    """The leading modes of one matrix. Those that it lacks are 0."""

    variance: Array
    total: float
    pcs: Array


Refit = Callable[[Array, Array, Array, int], Spectrum]
"""Takes centred (sample, cell) anomalies, the areas, the time steps and the number of modes."""


def exact(anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
    """`pca`, from the smaller of the two Gram matrices."""
    weighted = anomalies * np.sqrt(area, dtype=anomalies.dtype)
    tall, divisor = len(weighted) > len(area), len(weighted) - 1
    gram = weighted.T @ weighted if tall else weighted @ weighted.T
    squares, vectors = dense_eigenpairs(gram, min(n, len(gram)))
    series = weighted @ vectors if tall else vectors
    return spectrum_of(squares / divisor, float(np.trace(gram)) / divisor, series, n)


def spectrum_of(variance: Array, total: float, series: Array, n: int) -> Spectrum:
    """The first `n` modes, with their series scaled to variance 1."""
    padded, pcs = np.zeros(n), np.zeros((len(series), n))
    padded[: len(variance)] = np.maximum(variance, 0)
    size = np.sqrt(np.einsum("tk,tk->k", series, series) / (len(series) - 1))
    pcs[:, : len(variance)] = series / np.maximum(size, 1e-30)
    return Spectrum(padded, total, pcs)
