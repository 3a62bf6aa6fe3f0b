"""Labelled maps of the regression of any field on the PCs."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.anomalies import design_of
from xeof.fields.labels import Maps, numbering, refuse_taken
from xeof.modes.fit import ModesFit
from xeof.modes.observations import beside_pcs
from xeof.modes.slopes import discoveries, regressions
from xeof.parameters import Rule


def _are_lags(value: Any) -> bool:
    lags = np.asarray(value)
    return lags.dtype.kind in "iu" and lags.ndim < 2 and 0 < lags.size == len(np.unique(lags))


FIELD = Rule("a field", lambda value: True, None)
"""It is checked as it is read."""
LAGS = Rule("distinct whole numbers of time steps", _are_lags, [-3, 0, 3])


def regress(fit: ModesFit, data: Any, lags: Any, alpha: float) -> xr.Dataset:
    """`Result.regress`."""
    steps = [0] if lags is None else np.ravel(lags).tolist()
    field, removals, pcs = beside_pcs(fit, data, steps)
    dims, coords = ["mode"], numbering("mode", fit.modes.n)
    if lags is not None:
        refuse_taken(["lag"], field.layout.taken)
        attrs = {"long_name": "time steps by which the field follows the PC"}
        dims, coords["lag"] = ["mode", "lag"], xr.Variable("lag", np.array(steps, np.int32), attrs)
    layout = field.layout.with_coords(coords)
    design = design_of(layout, [removal.plain for removal in removals])
    variables, apart = [part.cells for part in layout.parts], layout.samples.steps
    slope, r, freedom, p_value = regressions(field.values, design, pcs, apart, variables)
    found = np.concatenate([discoveries(p_value[cells], alpha) for cells in variables])

    def maps(values: Array, long_name: str, units: str | None = "1") -> Maps:
        return layout.maps(values[..., 0] if lags is None else values, dims, long_name, units)

    passed = maps(
        found, f"whether the slope of {{}} passes a false discovery rate of {alpha:g}", None
    )
    members = {
        "slope": maps(slope, "regression of {} on the PC", "{}"),
        "r": maps(r, "correlation of the PC with {}"),
        "p_value": maps(p_value, "two-sided p-value of the slope of {}"),
        "significant": tuple(own.copy(data=own.values == 1) for own in passed),
        "degrees_of_freedom": maps(freedom, "effective degrees of freedom of the slope of {}"),
    }
    return layout.table(members, fresh=True)
