"""Maps of the correlation of each PC with a field."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.fields.baseline import fit_baseline
from xeof.fields.grid import align
from xeof.fields.loading import load_field
from xeof.fields.matching import moving_mask
from xeof.modes.observations import at_fitted_samples, observed_anomalies
from xeof.modes.pearson import correlations

if TYPE_CHECKING:
    from xeof.modes.result import Result

LONG_NAME = "correlation of the PC with {}"


def correlation(result: Result, data: xr.DataArray | xr.Dataset | None) -> Any:
    """`Result.correlation`."""
    pcs = result.layout.samples.sort(result.pcs)
    if data is None:
        values = correlations(observed_anomalies(result, None, "correlation"), pcs)
        maps = result.layout.maps("correlation", values, ["mode"], LONG_NAME, "1")
        return result.wrap(list(maps.values()), "correlation")

    data, settings = at_fitted_samples(result, data), result.settings
    names = [data.name] if isinstance(data, xr.DataArray) else list(data.data_vars)
    logs = {part.name: "log" for part in result.layout.parts if part.log and part.name in names}
    masks = {}
    for part in result.layout.parts:
        if part.name in names and (mask := moving_mask(result, part)) is not None:
            # A namesake on another grid is another field, to which the mask does not apply.
            with suppress(ValueError):
                own = data if isinstance(data, xr.DataArray) else data[part.name]
                masks[part.name] = align(mask, own, "mask")
    field = load_field(data, result.layout.samples.dims, None, masks, logs)
    terms = result.layout.samples.terms(
        settings["anomaly"], settings["base_period"], settings["trend_origin"]
    )
    anomalies = fit_baseline(field.values, terms).anomalies(field.values, np.ones(len(field.area)))
    maps = field.layout.maps("correlation", correlations(anomalies, pcs), ["mode"], LONG_NAME, "1")
    labels = data.coords.to_dataset().drop_dims(field.layout.samples.dims, errors="ignore")
    coords = labels.assign_coords(mode=result.state["mode"].variable).coords
    variables = list(maps.values())
    if isinstance(data, xr.DataArray):
        return xr.DataArray(variables[0], coords, name="correlation")
    parts = field.layout.parts
    return xr.Dataset({part.name: v for part, v in zip(parts, variables, strict=True)}, coords)
