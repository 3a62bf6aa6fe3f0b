"""The Hilbert transform in time, as a linear operator, and the EOFs of the analytic signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from xeof.engine import Array
from xeof.linalg.eigen import dense_eigenpairs
from xeof.linalg.svd import DENSE_SIZE

MOST_ORDER = 30
DECAY = 0.2
"""The e-folding time of the padding "exp", as a share of the record."""


@dataclass(frozen=True)
class Hilbert:
    """The transform of one unbroken run of samples, with its mean removed.

    The padding is linear in the run x: `tails @ (features @ x)` follows it round a circle three
    times as long. So the transform is K x + K tails features x, where K is the antisymmetric
    transform of the FFT, and its transpose is as cheap. Cost: O(T log T) for each series.
    """

    tails: Array
    """(padding, feature)."""
    features: Array
    """(feature, sample)."""

    @classmethod
    def of(cls, size: int, padding: str | None, memory: Array) -> Self:
        """`memory` holds the coefficients of an autoregression, the latest sample's first."""
        from scipy.linalg import block_diag

        if padding is None or size < max(2, len(memory)):
            return cls(np.zeros((0 if padding is None else 2 * size, 0)), np.zeros((0, size)))
        if padding == "predict":
            forecast, first = _forecast(memory, size), np.eye(len(memory), size)
            return cls(block_diag(forecast, forecast[::-1]), np.vstack([first[:, ::-1], first]))
        # Each end's departure from a straight line decays towards that line.
        time = np.concatenate([np.arange(2 * size), np.arange(-size, 0)])
        line, decay = np.vander(time / size, 2), np.exp(-time[:size, None] / (DECAY * size))
        fitted, first = np.linalg.pinv(line[:size]), np.eye(1, size)
        ends = np.vstack([first[:, ::-1], first]) - line[[size - 1, 0]] @ fitted
        tails = np.hstack([line[size:], block_diag(decay, decay[::-1])])
        return cls(tails, np.vstack([fitted, ends]))

    def __call__(self, series: Array) -> Array:
        found = self._circular(series) + self._from_tails @ (self.features @ series)
        return found - found.mean(axis=0)

    def transposed(self, series: Array) -> Array:
        series = series - series.mean(axis=0)
        return self.features.T @ (self._from_tails.T @ series) - self._circular(series)

    @cached_property
    def _from_tails(self) -> Array:
        return self._circular(np.vstack([0 * self.features.T, self.tails]))

    def _circular(self, series: Array) -> Array:
        from scipy.fft import irfft, rfft

        size = self.features.shape[1]
        length = size + len(self.tails)
        # The inverse drops the imaginary parts at zero and at the Nyquist frequency, as it should.
        return irfft(-1j * rfft(series.T, length), length).T[:size]


@dataclass(frozen=True)
class Analytic:
    """A = I + i H, for series that are broken into runs. Nothing reaches from run to run."""

    runs: Sequence[tuple[slice, Hilbert]]

    @classmethod
    def of(cls, series: Array, runs: Sequence[slice], padding: str | None = "predict") -> Self:
        """The operator that suits (sample, column) `series`. All columns share one predictor."""
        sizes = [run.stop - run.start for run in runs]
        order = min(MOST_ORDER, int(np.median(sizes)) // 3) if padding == "predict" else 0
        memory = _yule_walker([series[run] for run in runs], order)
        own = {size: Hilbert.of(size, padding, memory) for size in set(sizes)}
        return cls([(run, own[size]) for run, size in zip(runs, sizes, strict=True)])

    def __call__(self, series: Array) -> Array:
        return series + 1j * np.vstack([hilbert(series[run]) for run, hilbert in self.runs])

    def adjoint(self, series: Array) -> Array:
        parts = np.ascontiguousarray(series).view(np.float64)
        turned = np.vstack([hilbert.transposed(parts[run]) for run, hilbert in self.runs])
        return series - 1j * np.ascontiguousarray(turned).view(np.complex128)


def left_vectors(signal: Array, n: int) -> Array:
    """The leading left singular vectors of a complex matrix (Horel 1984).

    They come from the Gram matrix of its shorter side m, at O(m^3), or by Lanczos if m is large.
    """
    from scipy.linalg.blas import zherk
    from scipy.sparse.linalg import svds

    if min(signal.shape) > max(DENSE_SIZE, 20 * n):
        vectors, singular, _ = svds(signal, n, rng=0)
        return vectors[:, np.argsort(-singular)]
    if signal.shape[1] < 0.8 * len(signal):
        return np.linalg.qr(signal @ dense_eigenpairs(zherk(1, signal, trans=2, lower=1), n)[1])[0]
    return dense_eigenpairs(zherk(1, signal, lower=1), n)[1]


def median_frequency(series: Array, runs: Sequence[slice]) -> Array:
    """In cycles per step: that which halves the power of each real series' periodogram.

    Noise and tails would drag a mean away from the peak, and the peak itself is erratic.
    """
    length = 8 * max(run.stop - run.start for run in runs)
    power = sum(np.abs(np.fft.rfft(series[run], length, axis=0)) ** 2 for run in runs)
    below, frequency = np.cumsum(power, axis=0) - power / 2, np.fft.rfftfreq(length)
    return np.array([np.interp(own[-1] / 2, own, frequency) for own in below.T])


def _yule_walker(runs: Sequence[Array], order: int) -> Array:
    """The autoregression that fits all columns together. The biased covariance keeps it stable."""
    from scipy.linalg import solve_toeplitz

    if not order:
        return np.zeros(0)
    lagged = np.array(
        [sum(np.vdot(x[lag:], x[: -lag or None]) for x in runs) for lag in range(order + 1)]
    )
    return solve_toeplitz(lagged[:-1], lagged[1:]) if lagged[0] else np.zeros(0)


def _forecast(memory: Array, size: int) -> Array:
    """(step ahead, known sample): how the forecast depends on the last samples, latest first."""
    order = len(memory)
    values = np.vstack([np.eye(order)[::-1], np.zeros((size, order))])
    for step in range(size):
        values[order + step] = memory[::-1] @ values[step : order + step]
    return values[order:]
