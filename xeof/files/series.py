"""Join the files that hold the same fields into one record, in order of time."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import cftime
import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.cf.dates import coverage_of, middle_name
from xeof.fields.cf.layouts import one_version
from xeof.fields.cf.rules import VERSIONS
from xeof.fields.grid import LABEL_PRECISION
from xeof.fields.interpreting import located, with_dates, with_middles
from xeof.fields.values import PACKING, netcdf_default, without_packed_codes
from xeof.files.contents import END, START, Contents
from xeof.files.cutting import cut, within
from xeof.files.raw import Raw

FIXED_STEPS = r"(day|hour|minute|second|millisecond|microsecond)s? since \d+-\d+-\d+"


class FilePart(NamedTuple):
    """One file's part of the record, cut to the box but not decoded."""

    path: Path
    variables: dict[Hashable, xr.Variable]
    attrs: dict[Hashable, Any]
    is_empty: bool = False
    """Whether it has none of the fields."""


class Series:
    """The files that hold the same fields at different times."""

    def __init__(self, path: Path, raw: Raw, contents: Contents) -> None:
        self.first, self.contents = path, contents
        self.sizes = _space(raw, contents)
        own = {name: contents.unvarying(raw, name) for name in contents.static}
        compared = (name for name in contents.grid if name in raw.variables and name != VERSIONS)
        self.grid = {name: own[name].values for name in compared}
        self.static = {name: cut(v, contents.cells, lazy=False) for name, v in own.items()}
        self.pieces: list[FilePart] = []

    def check_grid(self, path: Path, raw: Raw, contents: Contents) -> None:
        sizes, fault = _space(raw, contents), None
        if sizes != self.sizes:
            fault = f"{sizes} and {self.sizes}"
        for name, labels in self.grid.items():
            if not fault and not (
                name in raw.variables and _same(self.contents.unvarying(raw, name), labels)
            ):
                fault = f"their {name!r} differs"
        if fault:
            raise ValueError(
                f"{path} and {self.first} are on different grids: {fault}. Leave one out, or "
                "regrid it first."
            )

    def adopt(self, other: Series) -> None:
        """Take in files that lack some of the variables, which are gaps at their times."""
        dim, like = self.contents.dim, self.pieces[0].variables
        for piece in other.pieces:
            size = max(own.sizes[dim] for own in piece.variables.values())
            blanks = {name: _blank(own, dim, size) for name, own in like.items()}
            variables = {name: piece.variables.get(name, blank) for name, blank in blanks.items()}
            self.pieces.append(
                piece._replace(variables=variables, is_empty=not other.contents.fields)
            )

    def joined(self, period: Any) -> xr.Dataset:
        """Files that are packed alike, as most are, are joined first and decoded once."""
        dim, pieces = self.contents.dim, self.pieces
        _count_from_one_origin(pieces)
        runs = [list(run) for _, run in groupby(pieces, _coding)]
        parts = [one_version(self._decoded(run, among_others=len(runs) > 1)) for run in runs]
        for run, part in zip(runs[1:], parts[1:], strict=True):
            _check_meaning(run[0].path, part, self.first, parts[0])
        record = parts[0]
        if len(parts) > 1:
            fields = self.contents.fields
            parts = [
                p.assign({n: without_packed_codes(p[n]).variable for n in fields}) for p in parts
            ]
            record = xr.concat(parts, dim, "minimal", "minimal", "override", join="override")
        sizes = [piece.variables[self.contents.fields[0]].sizes[dim] for piece in pieces]
        source = np.repeat(np.arange(len(pieces)), sizes)
        record = located(with_dates(record), [dim])
        if max(sizes) == 1:
            record = self._dated_by_coverage(record, source)
        rows = np.arange(len(source)) if period is None else within(period, record, dim)
        if len(pieces) > 1 and (times := _times(record, dim)) is not None:
            rows = _in_order(rows, times, [pieces[at] for at in source])
        if not np.array_equal(rows, np.arange(len(source))):
            record = record.isel({dim: rows})
        ends = source[rows[[0, -1]]] if rows.size else (0, 0)
        attrs = _shared_attrs(*(pieces[end].attrs for end in ends))
        if period is not None and max(sizes) > 1:  # It may have cut a file in two.
            attrs = {key: value for key, value in attrs.items() if key not in (START, END)}
        return record.assign_attrs(attrs)

    def _dated_by_coverage(self, record: xr.Dataset, source: Array) -> xr.Dataset:
        """A day's map may begin on the evening before. If it has no time, its middle is that."""
        dim = self.contents.dim
        start, end = np.array([coverage_of(self.pieces[at].attrs) for at in source]).T
        if not self.contents.dated_by_attr and len(np.unique(start)) < max(2, len(start)):
            return record
        dated = with_middles(record, dim, start, end)
        if not self.contents.dated_by_attr or (name := middle_name(dim)) not in dated.coords:
            return dated
        return record.assign_coords({dim: record[dim].variable.copy(data=dated[name].values)})

    def _decoded(self, run: Sequence[FilePart], among_others: bool) -> xr.Dataset:
        variables = dict(self.static)
        for name, first in run[0].variables.items():
            attrs = dict(first.attrs)
            # Once packings are mixed, nothing else could tell what the default fill has become.
            if among_others and "scale_factor" in attrs and netcdf_default(first.dtype):
                attrs.setdefault("_FillValue", first.dtype.type(netcdf_default(first.dtype)))
            # xarray would unpack to the type of a whole scale, like sst_dtime's, which has no NaN.
            for key in ("scale_factor", "add_offset"):
                if key in attrs and np.asarray(attrs[key]).dtype.kind in "iu":
                    attrs[key] = np.float64(attrs[key])
            arrays = [piece.variables[name].data for piece in run]
            axis = first.get_axis_num(self.contents.dim)
            values = np.concatenate(arrays, axis) if len(run) > 1 else arrays[0]
            variables[name] = xr.Variable(first.dims, values, attrs, first.encoding)
        if VERSIONS in run[0].variables[self.contents.fields[0]].dims:
            variables.pop(VERSIONS, None)
        try:
            return xr.decode_cf(xr.Dataset(variables), decode_timedelta=False)
        except ValueError, OverflowError:
            # "Months since" is a time that xarray refuses.
            return xr.decode_cf(xr.Dataset(variables), decode_times=False, decode_timedelta=False)


def _blank(like: xr.Variable, dim: Hashable, size: int) -> xr.Variable:
    """Gaps in place of a variable, which take no memory until they are joined to it."""
    attrs = {key: value for key, value in like.attrs.items() if key not in PACKING}
    gap: Any = np.float32(np.nan) if like.dtype.kind in "fiub" else np.zeros((), like.dtype)
    shape = tuple((dict(like.sizes) | {dim: size}).values())
    return xr.Variable(like.dims, np.broadcast_to(gap, shape), attrs)


def _in_order(rows: Array, times: Array, pieces: Sequence[FilePart]) -> Array:
    """The rows by time. An empty file adds a sample only at a time that no other file has."""
    empty = np.array([piece.is_empty for piece in pieces])
    rows = rows[np.argsort(empty[rows], kind="stable")]
    rows = rows[np.argsort(times[rows], kind="stable")]
    rows = rows[~(empty[rows] & np.append(False, times[rows][1:] == times[rows][:-1]))]
    for at in np.flatnonzero(times[rows][1:] == times[rows][:-1]):
        first, second = pieces[rows[at]], pieces[rows[at + 1]]
        if first is not second:
            raise ValueError(
                f"The time stamp {times[rows[at]]} is repeated: it is in both {first.path} and "
                f"{second.path}. Leave one out, or if they are of two sensors, read each apart."
            )
    return rows


def _space(raw: Raw, contents: Contents) -> dict[Hashable, int]:
    sizes = (raw.variables[name].sizes.items() for name in contents.fields)
    return {dim: size for own in sizes for dim, size in own if dim not in (contents.dim, VERSIONS)}


def _same(variable: xr.Variable, labels: Array) -> bool:
    values = variable.values
    if values.shape != labels.shape or labels.dtype.kind != "f" or np.array_equal(values, labels):
        return np.array_equal(values, labels)
    margin = LABEL_PRECISION * np.abs(labels[np.abs(labels) < 1e19]).max()
    return np.allclose(values, labels, rtol=0, atol=margin, equal_nan=True)


def _count_from_one_origin(pieces: Sequence[FilePart]) -> None:
    """Where each file counts time from its own date, recount it in seconds from the first's.

    Decoding the files one by one would take as long as reading them.
    """
    for name in list(pieces[0].variables):
        clocks = [piece.variables[name] for piece in pieces if name in piece.variables]
        units = [str(clock.attrs.get("units")) for clock in clocks]
        if len(clocks) < len(pieces) or len(set(units)) == 1:
            continue
        if not all(map(_is_plain_clock, clocks)):
            continue
        common = "seconds since " + units[0].split(" since ")[1]
        for piece, clock, own in zip(pieces, clocks, units, strict=True):
            calendar = clock.attrs.get("calendar", "standard")
            for key in {name, *cf.named_by(clock, cf.BOUNDS_ATTRS)} & {*piece.variables}:
                old = piece.variables[key]
                dates = cftime.num2date(old.values, own, calendar)
                seconds = np.asarray(cftime.date2num(dates, common, calendar), np.float64)
                attrs = {k: v for k, v in old.attrs.items() if k not in (*PACKING, *cf.STALE_ATTRS)}
                piece.variables[key] = xr.Variable(old.dims, seconds, attrs | {"units": common})


def _is_plain_clock(variable: xr.Variable) -> bool:
    counts = re.match(FIXED_STEPS, str(variable.attrs.get("units"))) is not None
    return counts and "scale_factor" not in variable.attrs and not np.isnan(variable.values).any()


def _coding(piece: FilePart) -> list[Any]:
    keys = (*PACKING, "units", "calendar")
    return [
        (name, variable.dims, variable.dtype, *(str(variable.attrs.get(key)) for key in keys))
        for name, variable in piece.variables.items()
    ]


def _check_meaning(path: Path, part: xr.Dataset, first_path: Path, first: xr.Dataset) -> None:
    """Raise unless the same number means the same in both. Decoded times have no units left."""
    for name in sorted({*part.variables, *first.variables}, key=str):
        meanings = [_meaning(own.get(name)) for own in (part, first)]
        if meanings[0] != meanings[1]:
            raise ValueError(
                f"{path} and {first_path} cannot be joined: {name!r} is {meanings[0]} in one and "
                f"{meanings[1]} in the other. Convert one, or leave it out."
            )


def _meaning(variable: xr.DataArray | None) -> str:
    if variable is None:
        return "absent"
    if cf.holds_dates(variable):
        return f"in the {variable.dt.calendar} calendar"
    return f"in {variable.attrs['units']!r}" if "units" in variable.attrs else "without units"


def _times(record: xr.Dataset, dim: Hashable) -> Array | None:
    dates = cf.dates_along(record, dim)
    along = [coord for coord in record.coords.values() if coord.dims == (dim,)]
    clocks = [coord for coord in along if coord.name == dim or cf.holds_dates(coord)]
    return clocks[0].values if dates is None and clocks else dates


def _shared_attrs(first: Mapping[Hashable, Any], last: Mapping[Hashable, Any]) -> dict[Any, Any]:
    """The global attributes that are true of the whole record, with the first file's history."""
    attrs = {
        key: value
        for key, value in first.items()
        if key in (START, "history") or str(value) == str(last.get(key))
    }
    return attrs | ({END: last[END]} if END in last else {})
