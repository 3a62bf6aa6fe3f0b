"""The PCs of new data, and the field that PCs stand for."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.anomalies import Removal, design_of
from xeof.fields.labels import Maps, numbering, refuse_taken
from xeof.fields.layout import Layout
from xeof.fields.loading import Images
from xeof.fields.matching import Matched, with_sample_dim
from xeof.fields.samples import Samples
from xeof.messages import Advice, InputError, Option
from xeof.modes.converting import match_within
from xeof.modes.fit import ModesFit
from xeof.modes.least_squares import explained, own_anomalies

HALF_A_MONTH = 0.05
"""In years: how far two records may differ in where they put the same time step."""


def project(fit: ModesFit, other: xr.DataArray | xr.Dataset, center: str) -> xr.DataArray:
    """`Result.project`."""
    matched, anomalies = _new_anomalies(fit, other, center)
    pcs = matched.layout.series(fit.project(anomalies), ["mode"], fit.modes.pcs.attrs)
    labelled = matched.restore(0, pcs).transpose(..., "mode")
    return labelled.assign_coords(numbering("mode", fit.modes.n)).rename("pcs")


def explained_fraction(fit: ModesFit, other: Any, center: str) -> xr.DataArray:
    """`Result.explained_fraction`."""
    matched, anomalies = _new_anomalies(fit, other, center)
    sums = explained(anomalies, fit.area, fit.weighted_patterns(), fit.project(anomalies))
    samples = matched.layout.samples
    pooled = [dim for dim in samples.dims if dim in (*fit.layout.samples.dims, samples.dims[-1])]
    total, drop = (
        xr.Variable(
            (*samples.dims, "mode")[: len(samples.dims) + own.ndim - 1], samples.unsort(own)
        ).sum(pooled)
        for own in sums
    )
    shares = (drop / total.where(total > 0)).astype(fit.layout.dtype)
    shares.attrs = {"long_name": "share of the variance of the new data", "units": "1"}
    labelled = matched.restore(0, shares).transpose(..., "mode")
    return labelled.assign_coords(numbering("mode", fit.modes.n)).rename("explained_fraction")


def _new_anomalies(fit: ModesFit, other: Any, center: str) -> tuple[Matched, Blocks]:
    if isinstance(other, xr.DataArray | xr.Dataset):
        refuse_taken(["mode"], other.dims)
        other = other.drop_vars("mode", errors="ignore")
    matched = match_within(fit, other)
    return matched, fit.anomalies(matched) if center == "fit" else _own_anomalies(fit, matched)


def expand(fit: ModesFit, onto: Layout, pcs: Array, modes: Any, undo_log: bool) -> Maps:
    """The baseline plus (row, mode) `pcs` times the patterns at the positions `modes`."""
    samples, baseline = onto.samples, fit.removed.baseline(fit.layout, onto.samples)
    patterns = fit.layout.columns(tuple(own.isel(mode=modes) for own in fit.modes.patterns))
    series = samples.unsort(np.hstack([baseline.design, pcs]))
    maps = np.hstack([baseline.coefficients, patterns])
    return tuple(
        part.expand(samples.dims, series.astype(part.dtype), part.scatter(maps), undo_log)
        for part in onto.parts
    )


def reconstruct(fit: ModesFit, pcs: xr.DataArray) -> Any:
    """`Result.reconstruct`, from all of `pcs`."""
    layout, series = fit.layout, with_sample_dim(pcs, ["mode"], fit.layout.samples)
    samples = Samples.of(
        series, [dim for dim in series.dims if dim != "mode"], layout.samples.infers_dates
    )
    onto, modes = replace(layout, samples=samples), pcs["mode"].values.astype(int) - 1
    single = [dim for dim in series.dims if dim not in pcs.dims]
    fields = [own.squeeze(single) for own in expand(fit, onto, samples.sort(series), modes, True)]
    for part, field in zip(layout.parts, fields, strict=True):
        field.attrs = dict(part.attrs)
    fitted = layout.array(fit.modes.pcs, None, fresh=True)
    own, known = (each.coords.to_dataset().drop_dims("mode") for each in (pcs, fitted))
    if not own.equals(known) or set(pcs.dims) != set(fitted.dims):
        layout = layout.with_coords(own.coords, layout.samples.dims)
    return layout.wrap(tuple(fields), fresh=True)


def _own_anomalies(fit: ModesFit, images: Images) -> Blocks:
    """Less a baseline of each record's own. Only dimensions that the fit pooled are pooled."""
    samples, fitted = images.layout.samples, fit.layout.samples
    place = np.unravel_index(samples.order, samples.shape)
    record = np.zeros(samples.size, dtype=np.intp)
    for dim, size, along in zip(samples.dims[:-1], samples.shape, place, strict=False):
        if dim not in fitted.dims:
            record = record * size + along
    records = [np.flatnonzero(record == number) for number in range(record.max() + 1)]
    removals = [own_removal(removal, samples, fitted) for removal in fit.removed.removals]
    design = design_of(images.layout, removals)
    for part, removal in zip(fit.layout.parts, removals, strict=True):
        terms = design.terms[design.choice[part.start]].at(records[0])
        if len(records[0]) <= terms.count(np.ones(len(records[0]))):
            raise InputError(
                Option("center", "own"),
                " would leave nothing: the new data have too few samples in each "
                f"{removal.anomaly or 'record'} to take their own baseline from. Use the fit's, "
                "as in ",
                Advice("center", "fit", "project(other, center='fit')"),
                ".",
            )
    departures = own_anomalies(images.values, design, records)
    return fit.removed.anomalies(fit.layout, images.layout, departures)


def own_removal(removal: Removal, samples: Samples, fitted: Samples) -> Removal:
    """The same terms about the new samples' time, over the base period only if they cover it."""
    period = removal.base_period if samples.dates is not None else None
    if period is not None:
        base, times = fitted.need_times()[fitted.within(period)], samples.need_times()
        if times.min() > base.min() + HALF_A_MONTH or times.max() < base.max() - HALF_A_MONTH:
            period = None
    origin = None if removal.trend_origin is None else float(samples.need_times().mean())
    return replace(removal, base_period=period, trend_origin=origin)
