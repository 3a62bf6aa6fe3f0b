"""Tell the kind of one variable from its attributes and its name."""

import re
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from xeof.fields.cf.rules import LARGEST_DEGREES, LENGTHS, MARKS

NO_POSITION = 1e19
"""Beyond this lie only fill values."""


def is_a(kind: str, variable: xr.DataArray) -> bool:
    """Whether a variable is a `kind` of `MARKS`. Metres may hide behind the name "lat"."""
    return claims(kind, variable) and (kind not in LARGEST_DEGREES or _is_angle(kind, variable))


def claims(kind: str, variable: xr.DataArray) -> bool:
    """Whether its attributes say so, or else its name."""
    if marked_as(kind, variable):
        return True
    rivals = ("time", *LARGEST_DEGREES, "area")
    return matches(MARKS[kind].name, variable.name) and not any(
        marked_as(other, variable) for other in rivals
    )


def marked_as(kind: str, variable: xr.DataArray) -> bool:
    """Whether the attributes alone say so."""
    attrs = attrs_of(variable)
    return any(matches(pattern, attrs.get(key)) for key, pattern in _patterns(kind))


def attrs_of(variable: xr.Dataset | xr.DataArray | xr.Variable) -> dict[Hashable, Any]:
    """All attributes, with those that decoding has moved to the encoding."""
    return {**variable.encoding, **variable.attrs}


def named_by(variable: xr.DataArray | xr.Variable, keys: Iterable[str]) -> list[str]:
    """The variables that these attributes name, as "area: cell_area" does."""
    attrs, names = attrs_of(variable), []
    for key in keys:
        words = str(attrs.get(key) or "").replace(",", " ").split()
        names += [w.rstrip(":") for w in words if key == "grid_mapping" or not w.endswith(":")]
    return names


def numbers_in(value: Any) -> np.ndarray:
    """The numbers of an attribute, which some producers write as text, such as "0b, 1b"."""
    if isinstance(value, str):
        return np.array(re.findall(r"-?\d+(?:\.\d+)?", value), float)
    flat = not isinstance(value, list) or not any(isinstance(own, list) for own in value)
    numbers = np.ravel(value if flat and value is not None else ())
    return numbers if numbers.dtype.kind in "fiu" else np.empty(0)


def matches(pattern: str, text: object) -> bool:
    """Whether `text` is a string that matches as a whole, in any case."""
    return isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.I) is not None


@cache
def _patterns(kind: str) -> list[tuple[str, str]]:
    # A long name is free text: "time" is also that of a cell's age, or of an offset.
    listed = [
        (key, "|".join(map(re.escape, values)))
        for own in MARKS[kind].criteria
        for key, values in coordinate_criteria[own].items()
        if key != "long_name"
    ]
    return [*listed, *MARKS[kind].attrs.items()]


def _is_angle(kind: str, variable: xr.DataArray) -> bool:
    """One value out of range is a placeholder. Several are lengths."""
    projected = matches("projection_.*", variable.attrs.get("standard_name"))
    if (
        projected
        or matches(LENGTHS, variable.attrs.get("units"))
        or variable.dtype.kind not in "fiu"
    ):
        return False
    size = np.abs(variable.variable[(slice(1),) * (variable.ndim - 2)].values.astype(np.float64))
    return len(np.unique(size[(size > LARGEST_DEGREES[kind]) & (size < NO_POSITION)])) < 2
