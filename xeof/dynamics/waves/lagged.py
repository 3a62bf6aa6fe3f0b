"""The mathematics of extended EOFs and of POPs, which both relate samples to later ones."""

import numpy as np

from xeof.engine import Array
from xeof.linalg.eigen import dense_eigenpairs, iterative_eigenpairs
from xeof.linalg.svd import DENSE_SIZE, SPARE_VECTORS

MOST_STEPS, TOLERANCE = 50, 1e-4
QUADRATURE = 0.8
"""The correlation of one PC with the Hilbert transform of the next that makes them a pair."""


def window_vectors(scores: Array, starts: Array, lags: Array, n: int) -> tuple[Array, float]:
    """The left singular vectors of the centred [Z(t), Z(t + lag), ...], and its sum of squares.

    These are the series of extended EOFs (Weare and Nasstrom 1982). The matrix is never formed: its
    Gram matrix is the sum of shifted diagonal blocks of Z Z', centred again. Cost: O(T^3) for a
    short record, or else O(T r lags n) for each step of Lanczos, where Z has r columns.
    """
    size = len(starts)
    if len(scores) <= max(DENSE_SIZE, 20 * n):
        gram, summed = scores @ scores.T, np.zeros((size, size))
        for lag in lags:
            summed += gram[starts + lag].take(starts + lag, axis=1)
        summed = _centred(_centred(summed).T)
        return dense_eigenpairs(summed, n)[1], float(np.trace(summed))

    def multiply(series: Array) -> Array:
        windows = (scores[starts + lag] for lag in lags)
        return _centred(np.sum([own @ (own.T @ _centred(series)) for own in windows], axis=0))

    start = np.random.default_rng(0).standard_normal((size, min(size, n + SPARE_VECTORS)))
    total = sum(scores[starts + lag].var(axis=0).sum() for lag in lags) * size
    return iterative_eigenpairs(multiply, start, n, 1e-12)[1], float(total)


def shifted(series: Array, starts: Array, lags: Array, size: int) -> Array:
    """(sample, lag, column): each window's value at the sample that lies `lag` into it, or 0."""
    placed = np.zeros((size, len(lags), series.shape[1]))
    placed[starts[:, None] + lags, np.arange(len(lags))] = series[:, None]
    return placed


def quadrature_pairs(signal: Array) -> list[int]:
    """The first of each two neighbouring analytic series that are a quarter of a cycle apart."""
    unit = signal / np.maximum(np.linalg.norm(signal, axis=0), 1e-300)
    strength, firsts = np.abs((unit[:, :-1] * unit[:, 1:].conj()).sum(axis=0).imag), list[int]()
    for first in np.argsort(-strength, kind="stable"):
        if strength[first] > QUADRATURE and not {first - 1, first + 1} & set(firsts):
            firsts.append(int(first))
    return sorted(firsts)


def pair_moments(overlap: Array, seen: Array, starts: Array, noise: float, start: Array) -> Array:
    """The mean of y y' for y = [a(t), a(t + 1)], where the scores a are seen only through gaps.

    With V the unit EOFs and M an image's mask, `overlap` is O = V' M V and `seen` is V' M x. That
    is O a plus an error of covariance `noise` (O - O^2), if the rest of the field is white. The
    moments of filled PCs would take this error for damping. These maximise the likelihood of the
    pairs, by EM from `start`. Cost: O(T k^3) a step.
    """
    size = overlap.shape[-1]
    both, seen = np.zeros((len(starts), 2 * size, 2 * size)), np.hstack(pairs_of(seen, starts))
    both[:, :size, :size], both[:, size:, size:] = pairs_of(overlap, starts)
    error = noise * (both - both @ both) + 1e-10 * np.diag(np.diag(start))
    moments, unit = start, np.sqrt(np.outer(np.diag(start), np.diag(start)))
    for _ in range(MOST_STEPS):
        cross = both @ moments
        gain = np.linalg.solve(cross @ both + error, cross)
        mean = np.einsum("tij,ti->tj", gain, seen)
        change = (mean.T @ mean - np.tensordot(gain, cross, ((0, 1), (0, 1)))) / len(starts)
        moments = moments + (change + change.T) / 2
        if np.abs(change / unit).max() < TOLERANCE:
            break
    return moments


def pairs_of(series: Array, starts: Array) -> tuple[Array, Array]:
    return series[starts], series[starts + 1]


def oscillations(moments: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues, patterns and adjoint patterns of A in x(t + 1) = A x(t) + noise.

    A is the least-squares fit, from the `moments` of [x(t), x(t + 1)] (Hasselmann 1988; von Storch
    et al. 1995). Of each conjugate pair, the one that turns forwards is kept, least damped first.
    Its part of the PCs is Re(z p^H), with z = `pcs @ adjoint`. Cost: O(k^3) for k PCs.
    """
    now, later = np.hsplit(moments[: len(moments) // 2], 2)
    values, patterns = np.linalg.eig(np.linalg.lstsq(now, later)[0].T)
    order = np.argsort(-np.abs(values), kind="stable")
    kept = order[values.imag[order] > 0]
    return values[kept], 2 * patterns[:, kept].conj(), np.linalg.pinv(patterns).T[:, kept]


def _centred(series: Array) -> Array:
    return series - series.mean(axis=0)
