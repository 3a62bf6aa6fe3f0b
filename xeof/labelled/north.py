"""North's rule of thumb, from a result's PCs alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xeof.blocks import Array

if TYPE_CHECKING:
    from xeof.labelled.result import Result

LONGEST_NEIGHBOUR_STEP = 1.5


def north_errors(result: Result) -> xr.DataArray:
    """The standard error of each eigenvalue: `variance * sqrt(2 / N*)` (North et al. 1982).

    N* is `effective_samples`. Multiply by `variance_fraction / variance` for that of the share.

    >>> import xeof
    >>> north_errors(xeof.datasets.beckers_rixen()["truth"].eof.pca(3)).dims
    ('mode',)
    """
    errors = abs(result.variance) * np.sqrt(2 / effective_samples(result))
    errors.attrs = result.variance.attrs | {"long_name": "standard error of the variance of mode"}
    return errors.astype(result.variance.dtype).rename("north_error")


def effective_samples(result: Result) -> xr.DataArray:
    """N* = N (1 - r^2) / (1 + r^2), for a PC with lag-one autocorrelation r.

    That many independent samples would fix its variance as well (Bretherton et al. 1999). Samples
    on either side of a break in the record, or in different members, count as independent.
    """
    pcs = result.layout.samples.sort(result.pcs)
    memory, pairs = persistence(pcs, result.layout.samples.steps)
    count = np.isfinite(pcs).sum(axis=0)
    effective = count * (1 - memory**2) / (1 + (2 * pairs / count - 1) * memory**2)
    attrs = {"long_name": "effective number of independent samples", "units": "1"}
    values = np.maximum(effective, 2)
    return xr.DataArray(values, result.variance.coords, "mode", "effective_samples", attrs)


def persistence(pcs: Array, steps: Array) -> tuple[Array, Array]:
    """Each column's correlation between neighbouring samples, and the number of such pairs."""
    pcs = pcs - np.nanmean(pcs, axis=0, dtype=np.float64)
    paired = (steps <= LONGEST_NEIGHBOUR_STEP)[:, None] & np.isfinite(pcs[1:] + pcs[:-1])
    earlier, later = np.where(paired, pcs[:-1], 0), np.where(paired, pcs[1:], 0)
    squares = (earlier**2 + later**2).sum(axis=0)
    return 2 * (earlier * later).sum(axis=0) / (squares + 1e-300), paired.sum(axis=0)
