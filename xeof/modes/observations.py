"""The observed values that a result was fitted to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import xarray as xr

from xeof.engine import Blocks
from xeof.fields.grid import align
from xeof.fields.matching import match, variables_for
from xeof.modes.projection import anomalies_of, pcs_of

if TYPE_CHECKING:
    from xeof.modes.result import Result

SAME_PCS = 0.02


def is_filled(result: Result) -> bool:
    """Whether the result is a gap filler's, and so holds its observations."""
    return "was_filled" + result.layout.parts[0].suffix in result.state


def observed_anomalies(result: Result, data: Any, call: str) -> Blocks:
    """The fit's anomalies with NaN in the gaps, from `data` or from what the result holds."""
    layout = result.layout
    from_result = data is None and is_filled(result)
    if from_result:
        data = result.member("filled", keep_name=True).where(~result.member("was_filled", True))
    data = result.input if data is None else data
    if data is None:
        raise ValueError(
            f"A saved {result.settings['method']} result does not hold its data. Give them, as in "
            f"result.{call}(data=da)."
        )
    variables = [at_fitted_samples(result, variable) for variable in variables_for(layout, data)]
    data = xr.Dataset({v.name: v for v in variables}) if layout.is_dataset else variables[0]
    matched = match(result, data, masked=True)
    if matched.layout.samples.size == layout.samples.size:
        anomalies = anomalies_of(result, matched)
        if is_filled(result) or _gives_fitted_pcs(result, anomalies):
            return anomalies
    raise ValueError(
        "These data do not give the result's PCs, so they are not what it was fitted to, or have "
        f"been changed since. Give the same values, as in result.{call}(data=da)."
    )


def at_fitted_samples(result: Result, data: Any) -> Any:
    """`data` at the fit's samples, with the fit's labels for them."""
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise TypeError(f"data must be a DataArray or a Dataset, not {type(data).__name__}.")
    dims = result.layout.samples.dims
    labels = result.pcs.isel(mode=0, drop=True)
    data = align(cast(xr.DataArray, data), labels, "data", dims)
    stale = [name for name, coord in data.coords.items() if set(coord.dims) & set(dims)]
    scalars = [name for name, coord in labels.coords.items() if not coord.ndim]
    return data.drop_vars(stale).assign_coords(labels.drop_vars(scalars).coords)


def _gives_fitted_pcs(result: Result, anomalies: Blocks) -> bool:
    size = np.sqrt(result.variance.values / result.variance.values.max())
    error = (pcs_of(result, anomalies) - result.layout.samples.sort(result.pcs)) * size
    return bool(np.abs(np.nan_to_num(error)).max() <= SAME_PCS)
