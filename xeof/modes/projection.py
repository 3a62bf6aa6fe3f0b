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
from xeof.fields.matching import match, with_sample_dim
from xeof.fields.samples import Samples
from xeof.messages import Advice, InputError, Option
from xeof.modes.fit import ModesFit
from xeof.modes.least_squares import own_anomalies

HALF_A_MONTH = 0.05
"""In years: how far two records may differ in where they put the same time step."""


def project(fit: ModesFit, other: xr.DataArray | xr.Dataset, center: str) -> xr.DataArray:
    """`Result.project`."""
    if isinstance(other, xr.DataArray | xr.Dataset):
        refuse_taken(["mode"], other.dims)
        other = other.drop_vars("mode", errors="ignore")
    matched = match(fit.layout, other, hidden=fit.analysis_mask)
    anomalies = fit.anomalies(matched) if center == "fit" else _own_anomalies(fit, matched)
    pcs = matched.layout.series(fit.project(anomalies), ["mode"], fit.modes.pcs.attrs)
    labelled = matched.restore(0, pcs).transpose(..., "mode")
    return labelled.assign_coords(numbering("mode", fit.modes.n)).rename("pcs")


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
    removals = [_own_removal(removal, samples, fitted) for removal in fit.removed.removals]
    design = design_of(images.layout, removals)
    for part, removal in zip(fit.layout.parts, removals, strict=True):
        season = design.terms[design.choice[part.start]].season
        if np.bincount(season[records[0]]).max() < 2 + (removal.trend_origin is not None):
            raise InputError(
                Option("center", "own"),
                " would leave nothing: the new data have too few samples in each "
                f"{removal.anomaly or 'record'} to take their own baseline from. Use the fit's, "
                "as in ",
                Advice("center", "fit", "project(other, center='fit')"),
                ".",
            )
    return own_anomalies(images.values, design, records, fit.scale)


def _own_removal(removal: Removal, samples: Samples, fitted: Samples) -> Removal:
    """The same terms about the new samples' time, over the base period only if they cover it."""
    period = removal.base_period if samples.dates is not None else None
    if period is not None:
        base, times = fitted.need_times()[fitted.within(period)], samples.need_times()
        if times.min() > base.min() + HALF_A_MONTH or times.max() < base.max() - HALF_A_MONTH:
            period = None
    origin = None if removal.trend_origin is None else float(samples.need_times().mean())
    return replace(removal, base_period=period, trend_origin=origin)
