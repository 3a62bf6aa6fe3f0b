"""What the names and attributes of a CF file mean: axes, cell areas, vectors and data."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import xarray as xr

from xeof.messages import Advice, InputError, Option


class Marks(NamedTuple):
    """Patterns that mark a coordinate, each matched whole and without regard to case."""

    standard_name: str
    units: str
    name: str


MARKS = {
    "time": Marks(
        "time",
        r"\w+ since .*",
        r"t|(\w+_)?(time|date)s?(_?\d+|_counter|_?step)?|datetime|(day|month|year)s?|samples?",
    ),
    "latitude": Marks("latitude", r"deg(rees?)?[_ ]?n(orth)?", r"(nav_|x)?lat(itude)?s?(_rho)?"),
    "longitude": Marks(
        "longitude", r"deg(rees?)?[_ ]?e(ast)?", r"(nav_|x)?lon(g|gitude)?s?(_rho)?"
    ),
    "area": Marks("cell_area", r"(?!)", r"(cell_?|grid_?|t)?area(cell[ao])?"),
}
UNORDERED = re.compile(r"samples?|members?|ensemble|realizations?|number|stations?|runs?", re.I)
"""Dimensions whose neighbouring labels say nothing about each other."""
DIRECTIONS = r"eastward|northward|zonal|meridional|east|north|(?<![a-z])[xy](?![a-z])"
BOUNDS_ATTRS = ("bounds", "climatology")
COMPANION_ATTRS = (*BOUNDS_ATTRS, "grid_mapping", "cell_measures", "formula_terms")
BOUNDS_NAMES = r"\w+_(bnds|bounds|vertices)|(bounds|vertices)_\w+"
NOT_DATA = BOUNDS_NAMES + r"|(\w+_)?mask|palette|qual(ity)?_\w+|\w+_(qc|flags?|dtime)"
STALE_ATTRS = ("valid_min", "valid_max", "valid_range", "actual_range")
"""Limits that new values may pass, which would make netCDF4 mask them."""


def is_a(kind: str, variable: xr.DataArray) -> bool:
    """Whether a coordinate's attributes, or else its name, mark it as a `kind` of `MARKS`."""
    if marked_as(kind, variable):
        return True
    # A rotated pole's grid_latitude or a projection's metres may hide behind the name "lat".
    units = str(variable.attrs.get("units", "degrees"))
    if kind in ("latitude", "longitude") and units.lower() in ("m", "km", "metres", "meters"):
        return False
    return _matches(MARKS[kind].name, variable.name) and not any(
        marked_as(other, variable) for other in MARKS
    )


def marked_as(kind: str, variable: xr.DataArray) -> bool:
    """Whether the attributes alone say so. Decoding moves a time's units to its encoding."""
    rule, attrs = MARKS[kind], {**variable.encoding, **variable.attrs}
    return (
        _matches(rule.standard_name, attrs.get("standard_name"))
        or _matches(rule.units, attrs.get("units"))
        or (kind == "time" and attrs.get("axis") == "T")
    )


def find(
    kind: str, data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable]
) -> xr.DataArray | None:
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
            fault = f" must name distinct dimensions of the data, which has {dims}."
            raise InputError(Option("dim", dim), fault, *_first(" For example: ", dims))
        return given
    found = sample_candidates(data)
    if len(found) == 1:
        return (found[0],)
    if found:
        raise InputError(
            f"Several dimensions could be the sample dimension: {found}. Pool them with ",
            Advice("dim", tuple(found)),
            *_first(", or choose one, as in ", found),
        )
    dims.sort(key=lambda own: is_a("latitude", data[own]) or is_a("longitude", data[own]))
    if any(not coord.ndim and holds_dates(coord) for coord in data.coords.values()):
        raise InputError(
            "No sample dimension was found: the data have only one time step. Give several.",
            *_first(" Or name another dimension, as in ", dims),
        )
    raise InputError(
        f"No sample dimension was found among {dims}: none looks like time.",
        *(_first(" Name it, as in ", dims) or [" The data must vary in time."]),
    )


def _first(text: str, dims: Sequence[Hashable]) -> list[str | Option]:
    return [text, Advice("dim", dims[0]), "."] if dims else []


def sample_candidates(data: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """The dimensions that pass the first of the tests for time that any passes."""
    tests = (
        lambda coord: marked_as("time", coord),
        holds_dates,
        lambda coord: is_a("time", coord),
    )
    own = [data[name] for name in data.sizes]
    auxiliary = [coord for coord in data.coords.values() if coord.ndim == 1]
    for coords, test in [*((own, test) for test in tests), *((auxiliary, t) for t in tests[:2])]:
        if found := list(dict.fromkeys(coord.dims[0] for coord in coords if test(coord))):
            # Beside a time that varies, a single reference time is no rival.
            return [dim for dim in found if data.sizes[dim] > 1] or found
    return []


def named_by(variable: xr.Variable, keys: Iterable[str]) -> list[str]:
    """The variables that these attributes name, as "area: cell_area" does."""
    attrs = {**variable.encoding, **variable.attrs}
    names = []
    for key in keys:
        words = str(attrs.get(key, "")).split()
        names += [w.rstrip(":") for w in words if key == "grid_mapping" or not w.endswith(":")]
    return names


def companions(dataset: xr.Dataset, names: Iterable[Hashable]) -> list[Hashable]:
    """The bounds, grid mappings and the like without which these variables are incomplete."""
    named = (own for name in names for own in named_by(dataset.variables[name], COMPANION_ATTRS))
    return [name for name in dict.fromkeys(named) if name in dataset.variables]


def with_geometry(dataset: xr.Dataset, dims: Sequence[Hashable]) -> xr.Dataset:
    """Make coordinates of the latitudes, longitudes and cell areas that are listed as data."""
    described = {n for own in dataset.variables.values() for n in named_by(own, BOUNDS_ATTRS)}
    areas = {n for own in dataset.variables.values() for n in named_by(own, ["cell_measures"])}
    names = [
        name
        for name, variable in dataset.data_vars.items()
        if name not in described and not _matches(BOUNDS_NAMES, name)
        if not set(dims) & set(variable.dims) and variable.dims
        if name in areas or any(is_a(kind, variable) for kind in ("latitude", "longitude", "area"))
    ]
    return dataset.set_coords(names)


def data_variables(dataset: xr.Dataset, dims: Sequence[Hashable]) -> list[Hashable]:
    """The variables to analyse: numbers along `dims` that do not merely describe others."""
    keys = (*COMPANION_ATTRS, "ancillary_variables")
    described = {name for own in dataset.variables.values() for name in named_by(own, keys)}
    names = [
        name
        for name, variable in dataset.data_vars.items()
        if set(dims) <= set(variable.dims) and variable.dtype.kind in "fiuc"
        if name not in described and not {"flag_values", "flag_masks"} & set(variable.attrs)
        if not _matches(NOT_DATA, name) and not marked_as("time", variable)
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


def vector_groups(variables: Iterable[xr.DataArray]) -> list[int]:
    """A number for each variable, which the components of a vector share."""
    keys = list(map(vector_key, variables))
    return list(map(keys.index, keys))


def _matches(pattern: str, text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text.strip(), re.I) is not None
