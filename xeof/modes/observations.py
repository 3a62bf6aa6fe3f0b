"""The observed values that a result was fitted to, and how its PCs correlate with any field."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Blocks
from xeof.fields.anomalies import design_of
from xeof.fields.grid import align
from xeof.fields.labels import numbering, refuse_taken
from xeof.fields.loading import load_field
from xeof.fields.matching import at_fitted_samples, match, variables_for
from xeof.keywords import LoadKeywords
from xeof.modes.fit import ModesFit
from xeof.modes.pearson import correlations

SAME_PCS = 0.02


def observed_anomalies(fit: ModesFit, data: Any, call: str) -> Blocks:
    """The fit's anomalies with NaN in the gaps, from `data` or from what the record holds."""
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
        layout, anomalies = fit.layout, observed_anomalies(fit, None, "correlation")
    else:
        data = at_fitted_samples(fit.layout, data)
        refuse_taken(["mode"], data.dims)
        field = load_field(data, _keywords_of_namesakes(fit, data))
        removals = dict(zip(fit.layout.names, fit.removed.removals, strict=True))
        first = fit.layout.names[0]
        if len(set(removals.values())) > 1 and not set(field.layout.names) <= set(removals):
            raise ValueError(
                "The fit removed different terms from its variables, so it cannot tell which to "
                f"remove from these data. Name them after one, as in da.rename({first!r})."
            )
        own = [removals.get(name, removals[first]) for name in field.layout.names]
        layout = field.layout.with_coords(numbering("mode", fit.modes.n))
        baseline = design_of(layout, [replace(r, center=True) for r in own]).fit(field.values)
        anomalies = baseline.anomalies(field.values, np.ones(len(field.area)))
    values = correlations(anomalies, fit.pcs)
    maps = layout.maps(values, ["mode"], "correlation of the PC with {}", "1")
    return layout.wrap(maps, "correlation", fresh=True)


def _keywords_of_namesakes(fit: ModesFit, data: Any) -> LoadKeywords:
    """The moving masks and the logs of the fit's variables, for their namesakes in `data`."""
    arrays = {data.name: data} if isinstance(data, xr.DataArray) else data.data_vars
    masks, logs = dict[Any, Any](), dict[Any, Any]()
    for part, mask in zip(fit.layout.parts, fit.analysis_mask, strict=True):
        if part.name in arrays:
            logs[part.name] = "log" if part.log else None
            if mask is not None and set(mask.dims) & set(fit.layout.samples.dims):
                # A namesake on another grid is another field, to which the mask does not apply.
                with suppress(ValueError):
                    masks[part.name] = align(
                        fit.layout.array(mask, None), arrays[part.name], "mask"
                    )
    return {"dim": fit.layout.samples.dims, "mask": masks, "transform": logs}


def _gives_fitted_pcs(fit: ModesFit, anomalies: Blocks) -> bool:
    variance = fit.modes.variance.values
    error = (fit.project(anomalies) - fit.pcs) * np.sqrt(variance / variance.max())
    return bool(np.abs(np.nan_to_num(error)).max() <= SAME_PCS)
