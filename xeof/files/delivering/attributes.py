"""Global attributes that are true of an output. The sources are ACDD 1.3 and GHRSST's GDS 2."""

import re
import uuid
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.files.writing import INTERPRETED_ATTRS, LEGAL_NAME
from xeof.messages import Advice, InputError, Option

CF_VERSION = 8
"""Outputs follow CF-1.8, unless the input names a later version."""
CF_NAME = r"CF[- ]?1\.(\d+)[ ,;]*"
NOT_INHERITED = (
    r"uuid|id|naming_authority|tracking_id|(\w+_)?doi(_authority)?|metadata_link"
    r"|(product|file|granule)_?name|(product|processing|software)_version|software_name"
    r"|date_(created|issued|(metadata_)?modified)|(creation|production)_(date|time)"
    r"|processing_level|file_quality_level|(gds|netcdf)_version_id|cmor_version"
    r"|(creator|publisher)_\w+|contact|(start|stop|end)_(time|date)"
    r"|data_(minimum|maximum|bins)|percent_data_bins"
)
"""They name the input, its maker or its making, or they count its values."""
EXTENTS = {
    r"geospatial_lat_min|southernmost_latitude": (0, np.nanmin),
    r"geospatial_lat_max|northernmost_latitude": (0, np.nanmax),
    r"geospatial_lon_min|westernmost_longitude": (1, np.nanmin),
    r"geospatial_lon_max|easternmost_longitude": (1, np.nanmax),
}
OF_THE_WHOLE_GRID = r"geospatial_bounds\w*|number_of_(lines|columns)|sw_point_\w+"
NUMBERS = {
    r"file_quality_level": np.int32,
    "|".join([*EXTENTS, r"geospatial_vertical_(min|max)"]): np.float64,
}
"""The attributes that the conventions give as numbers. A user's value for any other stays text."""
RESERVED = "|".join(
    [*INTERPRETED_ATTRS, r"(_|xeof_|valid_)\w*|flag_(values|masks)|calendar|actual_range"]
)
Settings = Mapping[tuple[str, str], Any]
"""A value by variable and attribute. The variable of a global one is empty."""


def global_attrs(attrs: Mapping[Hashable, Any], command: str) -> dict[Hashable, Any]:
    """Those of the input that still hold, with the output's own identity and history."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    conventions = str(attrs.get("Conventions", ""))
    minor = max([CF_VERSION, *map(int, re.findall(CF_NAME, conventions))])
    others = re.sub(CF_NAME, "", conventions).strip(" ,;")
    line = f"{now}: {command} (xeof {version('xeof')})"
    kept = {key: value for key, value in attrs.items() if not cf.matches(NOT_INHERITED, key)}
    if "id" in attrs:
        kept["source"] = ", ".join(str(attrs[key]) for key in ("id", "source") if key in attrs)
    return kept | {
        "title": attrs.get("title") or " ".join(["Output of", *command.split()[:2]]),
        "Conventions": f"CF-1.{minor}" + (f", {others}" if others else ""),
        "history": f"{line}\n{attrs.get('history', '')}".rstrip("\n"),
        "date_created": now,
        "uuid": str(uuid.uuid4()),
    }


def with_own_extent(record: xr.Dataset, space: Sequence[Hashable]) -> xr.Dataset:
    """After a cut to a box, any limits in the attributes become those of the cells."""
    positions: Any = cf.degrees(record, space)
    record = record.copy()
    record.attrs = {k: v for k, v in record.attrs.items() if not cf.matches(OF_THE_WHOLE_GRID, k)}
    for pattern, (axis, end) in EXTENTS.items():
        for key in (key for key in record.attrs if cf.matches(pattern, key)):
            record.attrs[key] = end(positions[axis].values)
    return record


def settings_of(texts: Sequence[str], fields: Collection[Hashable]) -> Settings:
    """From texts such as "title=Filled SST" and "sst:comment=", of which the second deletes."""
    settings = {}
    for text in texts:
        target, equals, value = text.partition("=")
        variable, _, name = target.rpartition(":")
        given, example = Option("attr", text), Advice("attr", "title=Filled SST")
        if not equals or not LEGAL_NAME.fullmatch(name):
            raise InputError(given, " must be NAME=VALUE or VAR:NAME=VALUE, as in ", example, ".")
        if variable and variable not in fields:
            raise InputError(given, f" names none of the output's fields, {list(fields)}.")
        if cf.matches(RESERVED, name) and name != "name":
            raise InputError(given, " would change how the values are read. Leave it out.")
        kind = next((kind for key, kind in NUMBERS.items() if cf.matches(key, name)), str)
        try:
            settings[variable, name] = kind(value) if value else None
        except ValueError, OverflowError:
            raise InputError(given, " must give a number.") from None
    return settings


def with_settings(output: xr.Dataset, settings: Settings) -> xr.Dataset:
    output = output.copy()
    for (variable, name), value in settings.items():
        attrs = output.variables[variable].attrs if variable else output.attrs
        attrs.pop(name, None) if value is None else attrs.update({name: value})
    return output
