"""Find the coordinates of a field: its samples, its positions and the sizes of its cells."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.dates import dates_along, holds_dates
from xeof.fields.cf.marks import attrs_of, claims, is_a, marked_as, matches, named_by
from xeof.messages import Advice, InputError, Option

MOST_PLACEHOLDERS = 3


def find(
    kind: str, data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable]
) -> xr.DataArray | None:
    """The coordinate of that kind which varies along `dims` and no others, if there is one."""
    coords = [
        coord
        for coord in data.coords.values()
        if coord.dims and set(coord.dims) <= set(dims) and coord.dtype.kind in "fiu"
    ]
    own = named_by(data, ["coordinates", "cell_measures"]) if isinstance(data, xr.DataArray) else ()
    measures = str(attrs_of(data).get("cell_measures", "")) if own else ""
    stated = re.findall(rf"{kind}:\s*(\S+)", measures)
    found = [coord for coord in coords if coord.name in stated or is_a(kind, coord)]
    angles = rules.LARGEST_DEGREES
    if kind in angles and any(claims(k, c) and not is_a(k, c) for k in angles for c in coords):
        # Beside a "lat" in metres, so is a "lon" whose numbers might have been degrees.
        found = [coord for coord in found if marked_as(kind, coord)]
    return max(
        found, key=lambda c: (c.name in own, marked_as(kind, c), c.ndim, str(c.name)), default=None
    )


def degrees(
    data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable]
) -> tuple[xr.DataArray | None, xr.DataArray | None]:
    """The latitude and the longitude in degrees, with NaN where a model left a placeholder."""
    lat, lon = (_in_degrees(kind, find(kind, data, dims)) for kind in rules.LARGEST_DEGREES)
    if lat is None or lon is None or lat.ndim != 2 or set(lat.dims) != set(lon.dims):
        return lat, lon
    points = lat.values + 1j * lon.transpose(*lat.dims).values
    twins = [own[1:][own[1:] == own[:-1]] for own in (points, points.T)]
    places, count = np.unique(np.concatenate(twins), return_counts=True)
    places = places[(count > 3) | (places.real == places.imag)]
    unknown = np.isnan(points) | np.isin(points, places if len(places) <= MOST_PLACEHOLDERS else ())
    if not unknown.any():
        return lat, lon
    known = xr.Variable(lat.dims, ~unknown)
    return lat.copy(data=lat.variable.where(known).data), lon.copy(
        data=lon.variable.where(known).data
    )


def _in_degrees(kind: str, coord: xr.DataArray | None) -> xr.DataArray | None:
    if coord is None:
        return None
    values, units, limit = coord.values, coord.attrs.get("units"), rules.LARGEST_DEGREES[kind]
    unstated = units is None and matches(rules.IN_RADIANS, coord.name)
    if matches(rules.RADIANS, units) or (unstated and not (abs(values) > np.deg2rad(limit)).any()):
        values = np.rad2deg(values)
    beyond = abs(values) > limit
    return coord.copy(deep=False, data=np.where(beyond, np.nan, values) if beyond.any() else values)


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
    return [dim for dim in data.sizes if data.sizes[dim] > 1 and dates_along(data, dim) is not None]
