"""Which of a file's variables to read, and how to give a time to a file that has no time axis."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.cf.dates import coverage_of
from xeof.fields.cf.quality import graders
from xeof.fields.cf.rules import COVERAGE
from xeof.fields.interpreting import with_dates, with_geometry
from xeof.files.cutting import Box, cells_in
from xeof.files.raw import Raw
from xeof.keywords import Dims
from xeof.messages import InputError

START, END = COVERAGE
TIME_ATTRS = {"standard_name": "time", "units": "seconds since 1970-01-01", "calendar": "standard"}


@dataclass(frozen=True)
class Contents:
    """What is taken from each file that has the same variables as the one this was made of."""

    dim: Hashable
    """Files are joined along this."""
    has_axis: bool
    dated_by_attr: bool
    fields: tuple[Hashable, ...]
    varying: tuple[Hashable, ...]
    """The fields, and all else that each file has its own values of."""
    static: tuple[Hashable, ...]
    grid: tuple[Hashable, ...]
    """The static variables that are coordinates, on which all files must agree."""
    derived: dict[Hashable, xr.Variable]
    """Static variables that were worked out from others."""
    cells: dict[Hashable, Array]

    @classmethod
    def of(
        cls,
        path: Path,
        raw: Raw,
        wanted: Sequence[Hashable] | None,
        dim: Dims,
        box: Box | None,
        alone: bool,
    ) -> Contents:
        header, dims, along = described(path, raw, dim, alone)
        fields = cf.data_variables(header, dims)
        if wanted is None:
            space = {own for name in fields for own in header[name].dims}
            names = [n for n, v in header.data_vars.items() if space & set(v.dims) or not v.dims]
        else:
            names = [name for name in wanted if name in header]
            names += [own for n in names for own in graders(header[n], header) if own not in names]
        aside = {*cf.companions(header, [*names, *header.coords]), *header.coords} - {*fields}
        own = [n for n in names if n not in aside]
        own = [n for n in own if (along in header[n].dims if dims else header[n].dims)]
        space = {along, *(dim for name in own for dim in header[name].dims)}
        coords = [name for name, coord in header.coords.items() if set(coord.dims) <= space]
        kept = list(dict.fromkeys([*names, *coords, *cf.companions(header, [*names, *coords])]))
        derived = {name: header.variables[name] for name in kept if name not in raw.variables}
        varying = [name for name in kept if along in header[name].dims]
        if not dims:
            clock = [along, *cf.companions(header, [along])] if along in header.variables else []
            varying = [*own, *clock]
        static = [name for name in kept if name not in varying]
        return cls(
            dim=along,
            has_axis=bool(dims),
            dated_by_attr=along not in header.variables
            and START in header.attrs
            and cf.dates_along(header, along) is None
            and header.sizes.get(along, 1) == 1,
            fields=tuple(sorted(own, key=str)),
            varying=tuple(varying),
            static=tuple(static),
            grid=tuple(name for name in static if name in coords and header[name].dims),
            derived=derived,
            cells=cells_in(box, header, sorted(space - {*dims}, key=str)) if box and own else {},
        )

    def unvarying(self, raw: Raw, name: Hashable) -> xr.Variable:
        """One of the static variables, which the file may repeat along its times."""
        variable = self.derived[name] if name in self.derived else raw.variables[name]
        return variable.isel({self.dim: 0}, missing_dims="ignore")

    def samples(self, path: Path, raw: Raw) -> dict[Hashable, xr.Variable]:
        """The variables that vary, each with the dimension that files are joined along."""
        variables = {name: raw.variables[name] for name in self.varying}
        if self.dated_by_attr:
            variables[self.dim] = xr.Variable([self.dim], [_start(path, raw)], TIME_ATTRS)
        return variables


def described(
    path: Path, raw: Raw, dim: Dims, alone: bool
) -> tuple[xr.Dataset, tuple[Hashable, ...], Hashable]:
    """The file's header with its dates and its grid as coordinates, and its `_axes`."""
    header = with_dates(raw.header())
    dims, along = _axes(path, header, dim, alone)
    return with_geometry(header, dims), dims, along


def _axes(
    path: Path, header: xr.Dataset, dim: Dims, alone: bool
) -> tuple[tuple[Hashable, ...], Hashable]:
    """The file's sample dimensions, of which it may have none, and the one to join along.

    A map that comes `alone` needs no date.
    """
    stamps = [
        name
        for name, variable in header.variables.items()
        if variable.size == 1 and variable.dtype.kind in "fiu" and cf.is_a("time", header[name])
    ]
    found = cf.sample_candidates(header)
    fields = [header[name].dims for name in cf.data_variables(header, ()) if header[name].dims]
    in_use = any(set(found) & set(own) for own in fields or [tuple(found)])
    if not in_use and (stamps or START in header.attrs or (alone and _are_maps(header, fields))):
        along = max(stamps, key=lambda n: (n == "time", cf.is_a("time", header[n])), default="time")
        if dim in (None, along, (along,)):
            return (), along
    try:
        dims = cf.sample_dims(header, dim)
    except InputError as error:
        undated = "" if found or dim else f" has no time variable and no {START}"
        raise InputError(f"{path}{undated}: ", *error.args) from None
    return dims, max(dims, key=lambda own: (own in found, cf.is_a("time", header[own])))


def _are_maps(header: xr.Dataset, fields: Sequence[Sequence[Hashable]]) -> bool:
    space = list({dim for own in fields for dim in own if header.sizes[dim] > 1})
    positions = cf.degrees(with_geometry(header, ()), space)
    return all(own is not None for own in positions) and len(space) <= 2


def _start(path: Path, raw: Raw) -> float:
    start = coverage_of(raw.attrs)[0]
    if np.isnat(start):
        raise ValueError(
            f"{path} has no time axis, and its {START} is {raw.attrs.get(START)!r}, not a date."
        )
    return float(start.astype(np.int64))
