"""The PCs of new data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.baseline import Baseline, Terms
from xeof.fields.matching import Matched, match
from xeof.fields.samples import Samples
from xeof.modes.least_squares import least_squares_pcs, own_anomalies
from xeof.modes.pairwise.solver import gappy_scores
from xeof.modes.rotation import unrotated_loadings

if TYPE_CHECKING:
    from xeof.modes.result import Result

PAIRWISE = ("lseof", "rseof")
HALF_A_MONTH = 0.05
"""In years: how far two records may differ in where they put the same time step."""


def project(result: Result, other: xr.DataArray | xr.Dataset, center: str) -> xr.DataArray:
    """`Result.project`."""
    if not isinstance(center, str) or center not in ("fit", "own"):
        raise ValueError(
            f"center={center!r} must be 'fit' or 'own', as in project(da, center='own')."
        )
    if isinstance(other, xr.DataArray | xr.Dataset) and "mode" not in other.dims:
        other = other.drop_vars("mode", errors="ignore")
    matched = match(result, other, masked=True)
    samples = matched.layout.samples
    if "mode" in samples.dims:
        raise ValueError(
            "The PCs use the name 'mode', which the new data already have. Rename it, as in "
            "other.rename(mode='pattern')."
        )
    if center == "fit":
        anomalies = anomalies_of(result, matched)
    else:
        scale = result.layout.columns(result.state, "cell_scale")
        anomalies = own_anomalies(matched.values, _own_terms(result, samples), scale)
    pcs = matched.layout.series(pcs_of(result, anomalies), ["mode"], result.pcs.attrs)
    labelled = matched.restore(0, pcs).transpose(..., "mode")
    return labelled.assign_coords(mode=result.state["mode"].variable).rename("pcs")


def anomalies_of(result: Result, matched: Matched) -> Blocks:
    """A view of new data less the fit's baseline, over the fit's scale."""
    design, coefficients = result.baseline_at(matched.layout.samples)
    scale = result.layout.columns(result.state, "cell_scale")
    return Baseline(design, coefficients, scale).anomalies(matched.values, scale)


def pcs_of(result: Result, anomalies: Blocks) -> Array:
    """(row, mode) PCs by the rule of the result's method, applied before any rotation."""
    method, area = result.settings["method"], result.layout.columns(result.state, "cell_weight")
    loadings, rotation = unrotated_loadings(result)
    variance = np.einsum("sk,sk->k", loadings, loadings)
    root = np.where(variance > 0, np.sqrt(variance), np.inf)
    if method in PAIRWISE:
        pcs = gappy_scores(anomalies, area, loadings / root, deflate=method == "rseof") / root
    else:
        # New data hold more than the fitted modes even where the training data did not.
        residual = max(result.settings["total_variance"] - variance.sum(), variance.min())
        pcs = least_squares_pcs(anomalies, area, loadings / root, variance, residual)
    return pcs @ np.linalg.inv(rotation).T


def _own_terms(result: Result, samples: Samples) -> list[tuple[Array, Terms]]:
    """The rows and terms of each record. Only dimensions that the fit pooled are pooled."""
    settings, fitted = result.settings, result.layout.samples
    place = np.unravel_index(samples.order, samples.shape)
    record = np.zeros(samples.size, dtype=np.intp)
    for dim, size, along in zip(samples.dims[:-1], samples.shape, place, strict=False):
        if dim not in fitted.dims:
            record = record * size + along
    records = [np.flatnonzero(record == number) for number in range(record.max() + 1)]
    origin = None if settings["trend_origin"] is None else float(samples.need_times().mean())
    period = settings["base_period"] if _covers_base_period(result, samples) else None
    terms = samples.terms(settings["anomaly"], period, origin, settings["center"])
    if np.bincount(terms.season[records[0]]).max() < 2 + (origin is not None):
        unit = settings["anomaly"] or "record"
        raise ValueError(
            f"center='own' would leave nothing: the new data have too few samples in each {unit} "
            "to take their own baseline from. Use the fit's, as in project(other, center='fit')."
        )
    return [(rows, terms.at(rows)) for rows in records]


def _covers_base_period(result: Result, samples: Samples) -> bool:
    period, fitted = result.settings["base_period"], result.layout.samples
    if period is None or samples.dates is None:
        return False
    base, times = fitted.need_times()[fitted.within(period)], samples.need_times()
    return times.min() <= base.min() + HALF_A_MONTH and times.max() >= base.max() - HALF_A_MONTH
