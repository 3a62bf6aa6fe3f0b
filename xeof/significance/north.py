"""North's rule of thumb, from a result's PCs alone."""

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.records import ModalFit

LONGEST_NEIGHBOUR_STEP = 1.5
LAGS_PER_DOUBLING = 8


def north_errors(fit: ModalFit) -> tuple[xr.Variable, xr.Variable]:
    """Each eigenvalue's standard error `variance * sqrt(2 / N*)` (North et al. 1982), and N*."""
    samples, variance = fit.layout.samples, fit.modes.variance
    count = effective_samples(samples.sort(fit.modes.pcs), samples.steps)
    errors = (np.abs(variance.values) * np.sqrt(2 / count)).astype(variance.dtype)
    name = {"long_name": "standard error of the variance of mode"}
    attrs = {"long_name": "effective number of independent samples", "units": "1"}
    return xr.Variable("mode", errors, variance.attrs | name), xr.Variable("mode", count, attrs)


def effective_samples(pcs: Array, steps: Array) -> Array:
    """N* = N / (1 + 2 sum (1 - k / N) r_k^2), for a PC with autocorrelation r_k at lag k.

    That many independent samples would fix its variance as well (Bretherton et al. 1999). The sum
    stops where r_k first reaches 0, and for red noise gives N (1 - r^2) / (1 + r^2). Samples on
    either side of a break in the record, or in different members, count as independent.
    """
    count = np.isfinite(pcs).sum(axis=0)
    linked, positive, lag = count.astype(np.float64), np.ones(len(count), dtype=bool), 1
    while positive.any() and lag < len(pcs):
        # Long lags are sampled, so that a slow PC of a long record costs little.
        stride = max(1, lag // LAGS_PER_DOUBLING)
        memory, pairs = persistence(pcs, steps, lag)
        positive &= memory > 0
        linked += 2 * stride * pairs * memory**2 * positive
        lag += stride
    return np.maximum(count**2.0 / linked, 2)


def persistence(pcs: Array, steps: Array, lag: int = 1) -> tuple[Array, Array]:
    """Each column's correlation at that lag within unbroken runs, and the number of such pairs."""
    pcs = pcs - np.nanmean(pcs, axis=0, dtype=np.float64)
    run = np.cumsum(np.append(False, steps > LONGEST_NEIGHBOUR_STEP))
    paired = (run[lag:] == run[:-lag])[:, None] & np.isfinite(pcs[lag:] + pcs[:-lag])
    earlier, later = np.where(paired, pcs[:-lag], 0), np.where(paired, pcs[lag:], 0)
    squares = (earlier**2 + later**2).sum(axis=0)
    return 2 * (earlier * later).sum(axis=0) / (squares + 1e-300), paired.sum(axis=0)
