"""Make an output a CF file that keeps what its input said about itself."""

import re
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from xeof.cli.reading import Input
from xeof.fields import cf
from xeof.files.saved import writable

CF_VERSION = 8
"""Outputs follow CF-1.8, unless the input names a later version."""
CF_NAME = r"CF[- ]?1\.(\d+)[ ,;]*"


def filled_dataset(source: Input, filled: Any, error: Any, was_filled: Any) -> xr.Dataset:
    """`<var>`, `<var>_error` and `<var>_was_filled`, of arrays or Datasets. `error` may be None."""
    variables: dict[Any, xr.Variable] = {}
    for name in source.names:
        field, spread, flags = (
            member[name] if isinstance(member, xr.Dataset) else member
            for member in (filled, error, was_filled)
        )
        about = {} if spread is None else {f"{name}_error": spread.variable}
        about[f"{name}_was_filled"] = xr.Variable(
            flags.dims,
            flags.data.astype(np.int8),
            {
                "long_name": f"whether {name} was filled",
                "standard_name": "status_flag",
                "flag_values": np.array([0, 1], np.int8),
                "flag_meanings": "not_filled filled",
            },
        )
        if taken := set(about) & {*source.names, *source.data.coords}:
            raise ValueError(f"The output needs the name {taken.pop()!r}, which the input has.")
        attrs = {k: v for k, v in field.attrs.items() if k not in cf.STALE_ATTRS}
        attrs["ancillary_variables"] = " ".join(about)
        variables[name] = xr.Variable(field.dims, field.data, attrs)
        variables |= about
    return xr.Dataset(variables, source.data.coords)


def described(output: xr.Dataset, source: Input, command: str) -> xr.Dataset:
    """`output` with the input's bounds, grid mapping and global attributes, and its history."""
    record, output = source.record, output.copy()
    for name in source.names:
        space = set(record[name].dims) - set(source.dims)
        if mapping := record[name].attrs.get("grid_mapping"):
            for array in output.data_vars.values():
                if space and space <= set(array.dims):
                    array.attrs.setdefault("grid_mapping", mapping)
    named = [name for name in output.coords if name in record.variables]
    mapped = any("grid_mapping" in variable.attrs for variable in output.data_vars.values())
    named += [name for name in source.names if mapped or name in output]
    added = [name for name in cf.companions(record, named) if name not in output.variables]
    output = output.assign({name: record.variables[name] for name in added})
    output.attrs = _global_attrs(record.attrs | output.attrs, command)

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


def for_cdo(output: xr.Dataset, source: Input) -> xr.Dataset:
    """cdo reads only fields with time first, and no stations whose positions claim to be axes."""
    output = output.transpose(*source.dims[::-1], ..., missing_dims="ignore").copy()
    for name in set(output.coords) - set(output.dims):
        output.variables[name].attrs.pop("axis", None)
    return output


def _global_attrs(attrs: dict[Any, Any], command: str) -> dict[Any, Any]:
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}: {command} (xeof {version('xeof')})"
    conventions = str(attrs.get("Conventions", ""))
    minor = max([CF_VERSION, *map(int, re.findall(CF_NAME, conventions))])
    others = re.sub(CF_NAME, "", conventions).strip(" ,;")
    return attrs | {
        "title": attrs.get("title") or " ".join(["Output of", *command.split()[:2]]),
        "Conventions": f"CF-1.{minor}" + (f", {others}" if others else ""),
        "history": f"{line}\n{attrs.get('history', '')}".rstrip("\n"),
    }
