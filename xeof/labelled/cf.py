"""What the names and attributes of a CF file mean: axes, cell areas, vectors and data."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import xarray as xr


class Rule(NamedTuple):
    """Patterns that mark a coordinate, each matched whole and without regard to case."""

    standard_name: str
    units: str
    name: str


RULES = {
    "time": Rule(
        "time",
        r"\w+ since .*",
        r"t|(\w+_)?(time|date)s?(_?\d+|_counter|_?step)?|datetime|(day|month|year)s?|samples?",
    ),
    "latitude": Rule("latitude", r"deg(rees?)?[_ ]?n(orth)?", r"(nav_|x)?lat(itude)?s?(_rho)?"),
    "longitude": Rule("longitude", r"deg(rees?)?[_ ]?e(ast)?", r"(nav_|x)?lon(g|gitude)?s?(_rho)?"),
    "area": Rule("cell_area", r"(?!)", r"(cell_?|grid_?|t)?area(cell[ao])?"),
}
UNORDERED = re.compile(r"samples?|members?|ensemble|realizations?|number|stations?|runs?", re.I)
"""Dimensions whose neighbouring labels say nothing about each other."""
DIRECTIONS = r"eastward|northward|zonal|meridional|east|north|(?<![a-z])[xy](?![a-z])"
STALE_ATTRS = ("valid_min", "valid_max", "valid_range", "actual_range")
"""Limits that new values may pass, which would make netCDF4 mask them."""


def is_a(kind: str, variable: xr.DataArray) -> bool:
    """Whether a coordinate's attributes, or else its name, mark it as a `kind` of `RULES`."""
    if marked_as(kind, variable):
        return True
    # A rotated pole's grid_latitude or a projection's metres may hide behind the name "lat".
    units = str(variable.attrs.get("units", "degrees"))
    if kind in ("latitude", "longitude") and units.lower() in ("m", "km", "metres", "meters"):
        return False
    return _matches(RULES[kind].name, variable.name) and not any(
        marked_as(other, variable) for other in RULES
    )


def marked_as(kind: str, variable: xr.DataArray) -> bool:
    """Whether the attributes alone say so. Decoding moves a time's units to its encoding."""
    rule, attrs = RULES[kind], {**variable.encoding, **variable.attrs}
    return (
        _matches(rule.standard_name, attrs.get("standard_name"))
        or _matches(rule.units, attrs.get("units"))
        or (kind == "time" and attrs.get("axis") == "T")
    )


def find(kind: str, data: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray | None:
    """The coordinate of that kind which varies along `dims` and no others, if there is one."""
    found = [
        coord
        for coord in data.coords.values()
        if coord.dims and set(coord.dims) <= set(dims) and coord.dtype.kind in "fiu"
        if is_a(kind, coord)
    ]
    return max(found, key=lambda c: (marked_as(kind, c), c.ndim, str(c.name)), default=None)


def holds_dates(variable: xr.DataArray) -> bool:
    """Whether the values are NumPy datetimes or cftime dates."""
    if variable.dtype.kind == "O" and variable.size:
        return hasattr(variable.values.flat[0], "calendar")
    return variable.dtype.kind == "M"


def sample_dims(
    data: xr.DataArray | xr.Dataset, dim: Hashable | Sequence[Hashable] | None
) -> tuple[Hashable, ...]:
    """The dimensions that count samples: those given, else found by CF attributes, type or name."""
    dims = list(data.sizes)
    if dim is not None:
        given = tuple(dim) if isinstance(dim, tuple | list) else (dim,)
        if not given or len(set(given)) < len(given) or not set(given) <= set(dims):
            raise ValueError(
                f"dim={dim!r} must name distinct dimensions of the data, which has {dims}."
                + (f" For example: dim={dims[0]!r}." if dims else "")
            )
        return given
    tests = (
        lambda coord: marked_as("time", coord),
        holds_dates,
        lambda coord: coord.name in dims and is_a("time", coord),
    )
    own = [data[name] for name in dims]
    auxiliary = [coord for coord in data.coords.values() if coord.ndim == 1]
    for coords, test in [*((own, test) for test in tests), *((auxiliary, t) for t in tests[:2])]:
        found = list(dict.fromkeys(coord.dims[0] for coord in coords if test(coord)))
        if len(found) == 1:
            return (found[0],)
        if found:
            raise ValueError(
                f"Several dimensions could be the sample dimension: {found}. Choose one, as in "
                f"dim={found[0]!r}, or pool them with dim={tuple(found)!r}."
            )
    raise ValueError(
        f"No sample dimension was found among {dims}: none looks like time."
        + (f" Name it, as in dim={dims[0]!r}." if dims else " The data must vary in time.")
    )


def data_variables(dataset: xr.Dataset, dims: Sequence[Hashable]) -> list[Hashable]:
    """The variables to analyse: numbers along `dims` that do not merely describe others."""
    described = set()
    for variable in dataset.variables.values():
        attrs = {**variable.encoding, **variable.attrs}
        for key in ("bounds", "climatology", "ancillary_variables", "cell_measures"):
            described.update(str(attrs.get(key, "")).split())
    names = [
        name
        for name, variable in dataset.data_vars.items()
        if set(dims) <= set(variable.dims) and variable.dtype.kind in "fiuc"
        if name not in described and not {"flag_values", "flag_masks"} & set(variable.attrs)
        if not _matches(r"\w+_(bnds|bounds)|(\w+_)?mask", name) and not marked_as("time", variable)
    ]
    # Beside real fields, a bare series is bookkeeping, such as a day count.
    fields = [name for name in names if dataset[name].ndim > len(dims)]
    return fields or names


def vector_key(variable: xr.DataArray) -> tuple[str, ...]:
    """A value that the components of one vector share, such as u10 and v10, and nothing else."""
    name, units = str(variable.name).lower(), str(variable.attrs.get("units", ""))
    place = (units, *sorted(map(str, variable.dims)))
    for label in (str(variable.attrs.get("standard_name", "")), name):
        stem, count = re.subn(DIRECTIONS, "*", label)
        if count:
            return (stem, *place)
    return (re.sub(r"^[uv]|[uv]$|(?<=_)[uv](?=_)|(?<=^tau)[xy]$", "*", name, count=1), *place)


def _matches(pattern: str, text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.I) is not None
