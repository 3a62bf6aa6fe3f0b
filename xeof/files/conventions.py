"""Make an output a CF file that keeps what its input said about itself."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.labels import applied_name, refuse_taken, side_by_side
from xeof.files.delivering.attributes import global_attrs
from xeof.files.writing import writable


def filled_dataset(members: Mapping[Hashable, Mapping[str, Any]], coords: xr.Dataset) -> xr.Dataset:
    """`<var>`, `<var>_was_filled` and, if there is one, `<var>_error`, from each one's members."""
    variables: dict[Hashable, xr.Variable] = {}
    for name, own in members.items():
        field, flags = own["filled"], own["was_filled"]
        about = {applied_name(name, "error"): own["error"].variable} if "error" in own else {}
        about[applied_name(name, "was_filled")] = xr.Variable(
            flags.dims,
            flags.data.astype(np.int8),
            {
                "long_name": f"whether {name} was filled",
                "standard_name": "status_flag",
                "flag_values": np.array([0, 1], np.int8),
                "flag_meanings": "not_filled filled",
            },
        )
        refuse_taken(list(about), members)
        for key, variable in about.items():
            about[key] = variable.copy(deep=False)
            about[key].attrs["coverage_content_type"] = "qualityInformation"
        attrs = {k: v for k, v in field.attrs.items() if k not in cf.STALE_ATTRS}
        attrs["ancillary_variables"] = " ".join(map(str, about))
        variables |= {name: xr.Variable(field.dims, field.data, attrs), **about}
    return side_by_side(variables, coords)[0]


def like_input(
    output: xr.Dataset,
    record: xr.Dataset,
    names: Sequence[Hashable],
    dims: Sequence[Hashable],
    command: str,
) -> xr.Dataset:
    """`output` with the input's bounds, grid mapping and global attributes, and its history."""
    output = output.copy()
    for name in names:
        space = set(record[name].dims) - set(dims)
        if mapping := record[name].attrs.get("grid_mapping"):
            for array in output.data_vars.values():
                if space and space <= set(array.dims):
                    array.attrs.setdefault("grid_mapping", mapping)
    named = [name for name in output.coords if name in record.variables]
    mapped = any("grid_mapping" in variable.attrs for variable in output.data_vars.values())
    named += [name for name in names if mapped or name in output]
    added = [name for name in cf.companions(record, named) if name not in output.variables]
    output = output.assign({name: record.variables[name] for name in added})
    output.attrs = global_attrs(record.attrs | output.attrs, command)

    output = writable(output)
    for name, variable in output.variables.items():
        if name in output.data_vars and name not in added and "standard_name" not in variable.attrs:
            variable.attrs.setdefault("long_name", str(name))
        if not set(cf.named_by(variable, ["ancillary_variables"])) <= set(output.variables):
            del variable.attrs["ancillary_variables"]
        # CF-1.8 has no 64-bit integers.
        if variable.dtype == np.int64 and (abs(variable) < 2**31).all():
            variable.encoding["dtype"] = "i4"
        if name in added:
            variable.encoding |= {"_FillValue": None, "coordinates": None}
        if cf.holds_dates(output[name]):
            variable.encoding |= {"dtype": "f8", "_FillValue": None}
            if "units" in variable.encoding:
                variable.encoding.setdefault("calendar", "standard")
    return output


def for_cdo(output: xr.Dataset, dims: Sequence[Hashable]) -> xr.Dataset:
    """cdo reads only fields with time first, and no stations whose positions claim to be axes."""
    output = output.transpose(*dims[::-1], ..., missing_dims="ignore").copy()
    for name in set(output.coords) - set(output.dims):
        output.variables[name].attrs.pop("axis", None)
    return output
