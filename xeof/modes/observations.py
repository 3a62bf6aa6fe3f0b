"""The observed values that a result was fitted to, and how its PCs correlate with any field."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.anomalies import Removal, design_of
from xeof.fields.grid import align
from xeof.fields.labels import numbering, refuse_taken
from xeof.fields.loading import Field, load_field
from xeof.fields.matching import at_fitted_samples, interpreted, match, variables_for
from xeof.fields.preparing.merging import along
from xeof.fields.preparing.pairing import can_pair, paired, taken
from xeof.fields.samples import Samples
from xeof.keywords import LoadKeywords
from xeof.modes.fit import ModesFit
from xeof.modes.pearson import FEWEST_PAIRS, correlations
from xeof.modes.projection import own_removal

SAME_PCS = 0.02


def observed_anomalies(fit: ModesFit, data: Any, call: str) -> Blocks:
    """The fit's anomalies with NaN in the gaps, from `data` or from what the record holds."""
    rereads = data is None and fit.input is not None
    layout, data = fit.layout, fit.observations() if data is None else data
    if data is None:
        raise ValueError(
            f"This {fit.method.name} result does not hold its data. Give them, as in "
            f"result.{call}(data=da)."
        )
    variables = [at_fitted_samples(layout, variable) for variable in variables_for(layout, data)]
    data = (
        xr.Dataset(dict(zip(layout.names, variables, strict=True)))
        if layout.is_dataset
        else variables[0]
    )
    matched = match(layout, data, hidden=fit.analysis_mask)
    if rereads and tuple(source.checksum for source in matched.sources) != fit.checksums:
        raise ValueError(
            "The data have been changed since they were fitted. Fit again, or give them as they "
            f"were, as in result.{call}(data=da)."
        )
    if matched.layout.samples.size == layout.samples.size:
        analysed = fit.analysed(matched)
        if analysed is None or _gives_fitted_pcs(fit, fit.anomalies(matched, analysed)):
            return fit.anomalies(matched)
    raise ValueError(
        "These data do not give the result's PCs, so they are not what it was fitted to, or have "
        f"been changed since. Give the same values, masked alike, as in result.{call}(data=da)."
    )


def correlation(fit: ModesFit, data: xr.DataArray | xr.Dataset | None) -> Any:
    """`Result.correlation`."""
    if data is None:
        layout, anomalies, pcs = fit.layout, observed_anomalies(fit, None, "correlation"), fit.pcs
    else:
        field, removals, (pcs,) = beside_pcs(fit, data, [0])
        layout = field.layout.with_coords(numbering("mode", fit.modes.n))
        baseline = design_of(layout, removals).fit(field.values)
        anomalies = baseline.anomalies(field.values, np.ones(len(field.area)))
    maps = layout.maps(correlations(anomalies, pcs), ["mode"], "correlation of the PC with {}", "1")
    return layout.wrap(maps, "correlation", fresh=True)


def beside_pcs(fit: ModesFit, data: Any, lags: Sequence[int]) -> tuple[Field, list[Removal], Array]:
    """Any field where it overlaps the fit, the baseline it is to lose, and (lag, row, mode) PCs.

    The PCs are those of `lag` steps before each row, and NaN where the fit has none.
    """
    samples, time = fit.layout.samples, fit.layout.samples.dims[-1]
    data, (same, *at) = _overlap(fit, along(interpreted(data, fit.layout), time), lags)
    refuse_taken(["mode"], data.dims)
    field = load_field(data, _keywords_of_namesakes(fit, data, same))
    removals = {
        name: replace(own_removal(own.unfiltered, field.layout.samples, samples), center=True)
        for name, own in zip(fit.layout.names, fit.removed.removals, strict=True)
    }
    first = fit.layout.names[0]
    if len(set(removals.values())) > 1 and not set(field.layout.names) <= set(removals):
        raise ValueError(
            "The fit removed different terms from its variables, so it cannot tell which to "
            f"remove from these data. Name them after one, as in da.rename({first!r})."
        )
    pcs = (fit.modes.pcs.isel({time: own}).where(xr.Variable([time], own >= 0)) for own in at)
    lagged = np.array(list(map(field.layout.samples.sort, pcs)), np.float64)
    return field, [removals.get(name, removals[first]) for name in field.layout.names], lagged


def _overlap(fit: ModesFit, data: Any, lags: Sequence[int]) -> tuple[Any, Array]:
    """The samples of `data` that pair with the fit's, and with which: at lag 0, then at `lags`."""
    *others, time = fit.layout.samples.dims
    labels = fit.layout.array(fit.modes.pcs, None, fresh=True)
    ours = Samples.of(labels, [time], fit.layout.samples.infers_dates)
    theirs = Samples.of(data, [time], ours.infers_dates) if time in data.dims else None
    if theirs is None or not can_pair(ours, theirs):
        if any(lags):
            raise ValueError(
                "Lags need distinct times of one kind in both records. Give both dates, as in "
                f"da.assign_coords({time}=xr.date_range('2000-01', periods={ours.size}))."
            )
        return at_fitted_samples(fit.layout, data), np.tile(
            np.arange(ours.size), (1 + len(lags), 1)
        )
    at = paired(ours, theirs, [0, *lags])
    if (count := (at[1:] >= 0).sum(axis=1)).min() < FEWEST_PAIRS:
        raise ValueError(
            f"The field and the PCs have {count.min()} times in common at lag "
            f"{lags[int(count.argmin())]}, which is too few. Give one that overlaps "
            f"result.pcs.{time}."
        )
    used = np.flatnonzero((at[1:] >= 0).any(axis=0))
    return align(taken(data, time, used), labels, "data", others), at[:, used]


def _keywords_of_namesakes(fit: ModesFit, data: Any, at: Array) -> LoadKeywords:
    """The moving masks and the logs of the fit's variables, for their namesakes in `data`.

    `at` is the fit's time for each of the data's, or -1.
    """
    time = fit.layout.samples.dims[-1]
    arrays = {data.name: data} if isinstance(data, xr.DataArray) else data.data_vars
    masks, logs = dict[Any, Any](), dict[Any, Any]()
    for part, mask in zip(fit.layout.parts, fit.analysis_mask, strict=True):
        if part.name in arrays:
            logs[part.name] = "log" if part.log else None
            if mask is not None and set(mask.dims) & set(fit.layout.samples.dims):
                # A namesake on another grid is another field, to which the mask does not apply.
                if time in mask.dims:
                    mask = mask.isel({time: at}) | xr.Variable([time], at < 0)
                with suppress(ValueError):
                    timeless = fit.layout.with_coords({}, [time]).array(mask, None)
                    masks[part.name] = align(timeless, arrays[part.name], "mask")
    return {"dim": fit.layout.samples.dims, "mask": masks, "transform": logs}


def _gives_fitted_pcs(fit: ModesFit, anomalies: Blocks) -> bool:
    variance = fit.modes.variance.values
    error = (fit.project(anomalies) - fit.pcs) * np.sqrt(variance / variance.max())
    return bool(np.abs(np.nan_to_num(error)).max() <= SAME_PCS)
