"""Open many files as one record."""

import math
import re
import uuid
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations, groupby
from pathlib import Path
from typing import Any, NamedTuple

import cftime
import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.engine.resources import fits
from xeof.fields import cf
from xeof.fields.grid import LABEL_PRECISION
from xeof.fields.values import PACKING, netcdf_default
from xeof.files.contents import START, Contents
from xeof.files.cutting import Box, within, without_seam
from xeof.files.raw import PathLike, Raw, find_files, opened
from xeof.keywords import Dims
from xeof.messages import Advice, InputError
from xeof.parameters import PERIOD, checked
from xeof.progress import progress_bar

CHUNK_BYTES = 2**25
FIXED_STEPS = r"(day|hour|minute|second|millisecond|microsecond)s? since \d+-\d+-\d+"
END = "time_coverage_end"


class FilePart(NamedTuple):
    """One file's part of the record, cut to the box but not decoded."""

    path: Path
    variables: dict[Hashable, xr.Variable]
    attrs: dict[Hashable, Any]


class Series:
    """The files that hold the same fields at different times."""

    def __init__(self, path: Path, raw: Raw, contents: Contents) -> None:
        self.first, self.contents = path, contents
        self.sizes = _space(raw, contents)
        self.grid = {name: raw.variables[name].values for name in contents.grid}
        self.static = {
            name: _cut(raw.variables[name], contents.cells, lazy=False) for name in contents.static
        }
        self.pieces: list[FilePart] = []

    def check_grid(self, path: Path, raw: Raw, contents: Contents) -> None:
        sizes, fault = _space(raw, contents), None
        if sizes != self.sizes:
            fault = f"{sizes} and {self.sizes}"
        for name, labels in self.grid.items():
            if not fault and not (name in raw.variables and _same(raw.variables[name], labels)):
                fault = f"their {name!r} differs"
        if fault:
            raise ValueError(
                f"{path} and {self.first} are on different grids: {fault}. Leave one out, or "
                "regrid it first."
            )

    def joined(self) -> xr.Dataset:
        """Files that are packed alike, as most are, are joined first and decoded once."""
        dim, pieces = self.contents.dim, self.pieces
        _count_from_one_origin(pieces)
        runs = [list(run) for _, run in groupby(pieces, _coding)]
        parts = [self._decoded(run, among_others=len(runs) > 1) for run in runs]
        for run, part in zip(runs[1:], parts[1:], strict=True):
            _check_meaning(run[0].path, part, self.first, parts[0])
        record = parts[0]
        if len(parts) > 1:
            record = xr.concat(parts, dim, "minimal", "minimal", "override", join="override")
        sizes = [piece.variables[self.contents.fields[0]].sizes[dim] for piece in pieces]
        source = np.repeat(np.arange(len(pieces)), sizes)
        if len(pieces) > 1 and (times := _times(record, dim)) is not None:
            order = np.argsort(times, kind="stable")
            times, source = times[order], source[order]
            for at in np.flatnonzero((times[1:] == times[:-1]) & (source[1:] != source[:-1]))[:1]:
                raise ValueError(
                    f"The time stamp {times[at]} is repeated: it is in both "
                    f"{pieces[source[at]].path} and {pieces[source[at + 1]].path}. Leave one out."
                )
            if (np.diff(order) < 0).any():
                record = record.isel({dim: order})
        ends = source[[0, -1]] if source.size else (0, 0)
        record.attrs = _shared_attrs(*(pieces[end].attrs for end in ends))
        return cf.with_geometry(record, [dim])

    def _decoded(self, run: Sequence[FilePart], among_others: bool) -> xr.Dataset:
        variables = dict(self.static)
        for name, first in run[0].variables.items():
            attrs = dict(first.attrs)
            # Once packings are mixed, nothing else could tell what the default fill has become.
            if among_others and "scale_factor" in attrs and netcdf_default(first.dtype):
                attrs.setdefault("_FillValue", first.dtype.type(netcdf_default(first.dtype)))
            arrays = [piece.variables[name].data for piece in run]
            axis = first.get_axis_num(self.contents.dim)
            values = np.concatenate(arrays, axis) if len(run) > 1 else arrays[0]
            variables[name] = xr.Variable(first.dims, values, attrs, first.encoding)
        try:
            return xr.decode_cf(xr.Dataset(variables), decode_timedelta=False)
        except (ValueError, OverflowError):
            # "Months since" is a time that xarray refuses.
            return xr.decode_cf(xr.Dataset(variables), decode_times=False, decode_timedelta=False)


@checked(period=PERIOD)
def open_files(
    paths: PathLike | Iterable[PathLike],
    variables: Hashable | Sequence[Hashable] | None = None,
    *,
    dim: Dims = None,
    box: Box | None = None,
    period: tuple[Any, Any] | None = None,
    lazy: bool | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Open NetCDF files or Zarr stores as one record, in order of time.

    A file with no time axis, such as NASA's level-3 maps, is dated by its scalar time or its
    `time_coverage_start`. Damaged files, different grids and repeated times are refused.

    Parameters
    ----------
    paths : path, glob pattern or folder, or several
    variables : str or list of str, optional
        What to read, besides coordinates, bounds and grid mappings. By default everything.
    dim : str, optional
        The dimension to join along, if it does not look like time.
    box : (west, east, south, north), optional
        In degrees. It may cross the ends of the longitude axis.
    period : (start, end), optional
        Dates such as ``("2003", "2010-06")``, both included.
    lazy : bool, optional
        Return dask arrays. By default, only if the record is too large to analyse in memory.
    progress : bool, optional
        Count the files. By default, only on a terminal or in a notebook.

    Examples
    --------
    >>> import tempfile, xeof
    >>> from xeof.files import open_files
    >>> field = xeof.datasets.beckers_rixen()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     field.isel(time=slice(60)).to_netcdf(f"{folder}/early.nc")
    ...     field.isel(time=slice(60, None)).to_netcdf(f"{folder}/late.nc")
    ...     open_files(folder, "observed")["observed"].shape
    (100, 50)
    """
    files = find_files(paths)
    wanted: Any = [variables] if isinstance(variables, str) else variables
    known: dict[frozenset[Hashable], Contents] = {}
    series: dict[tuple[Hashable, ...], Series] = {}
    # With a period, nothing is read until it is clear which files matter.
    defer, held, allowed = lazy or period is not None, 0, 0
    with warnings.catch_warnings(), progress_bar(progress, "reading") as bar:
        warnings.simplefilter("ignore", xr.SerializationWarning)
        bar.total, bar.unit = len(files), " files"
        for done, path in enumerate(files):
            with opened(path) as raw:
                if (names := frozenset(raw.variables)) not in known:
                    known[names] = Contents.of(path, raw, wanted, dim, box)
                contents = known[names]
                if series:
                    series.get(contents.fields, next(iter(series.values()))).check_grid(
                        path, raw, contents
                    )
                if contents.fields not in series:
                    series[contents.fields] = Series(path, raw, contents)
                samples = contents.samples(path, raw)
                size = sum(
                    _decoded_bytes(variable, contents.cells) for variable in samples.values()
                )
                expected, held = held + size * (len(files) - done), held + size
                if lazy is None and not defer and expected > allowed:
                    defer, allowed = not fits(expected), expected
                for name, variable in samples.items():
                    variable = _cut(variable, contents.cells, defer and name in contents.fields)
                    samples[name] = _along(contents, name, variable)
                series[contents.fields].pieces.append(FilePart(path, samples, raw.attrs))
            bar.update()
        record = _side_by_side(list(series.values()))
    if missing := [name for name in wanted or () if name not in record.variables]:
        raise ValueError(f"No file has a variable {missing[0]!r}. {files[0]} holds {_held(files)}.")
    if box is not None:
        record = without_seam(record, box)
    if period is not None:
        record = within(period, record, contents.dim)
        record.attrs = {key: v for key, v in record.attrs.items() if key not in (START, END)}
    if lazy is None:
        lazy = defer and not fits(sum(record[name].nbytes for key in series for name in key))
    return record if lazy else record.load()


def _held(files: Sequence[Path]) -> list[Hashable]:
    with opened(files[0]) as raw:
        return list(raw.header().data_vars)


def _side_by_side(several: Sequence[Series]) -> xr.Dataset:
    """Different variables may come in files of their own."""
    for one, other in combinations(several, 2):
        if shared := sorted({*one.contents.fields} & {*other.contents.fields}, key=str):
            raise InputError(
                f"{one.first} holds {list(one.contents.fields)}, but {other.first} holds "
                f"{list(other.contents.fields)}. Read what both have, as in ",
                Advice("variables", shared),
                ".",
            )
    first, *others = (series.joined() for series in several)
    if not others:
        return first
    labels = first.drop_dims([several[0].contents.dim]).coords
    records = [first, *(other.assign_coords(labels) for other in others)]
    return xr.merge(records, compat="override", join="outer", combine_attrs="drop_conflicts")


def _space(raw: Raw, contents: Contents) -> dict[Hashable, int]:
    sizes = (raw.variables[name].sizes.items() for name in contents.fields)
    return {dim: size for own in sizes for dim, size in own if dim != contents.dim}


def _same(variable: xr.Variable, labels: Array) -> bool:
    values = variable.values
    if values.shape != labels.shape or labels.dtype.kind != "f" or np.array_equal(values, labels):
        return np.array_equal(values, labels)
    margin = LABEL_PRECISION * np.abs(labels[np.abs(labels) < 1e19]).max()
    return np.allclose(values, labels, rtol=0, atol=margin, equal_nan=True)


def _decoded_bytes(variable: xr.Variable, cells: Mapping[Hashable, Array]) -> int:
    size = math.prod(len(cells[d]) if d in cells else n for d, n in variable.sizes.items())
    unpacked = np.asarray(variable.attrs.get("scale_factor", np.float32(1))).itemsize
    return size * max(variable.dtype.itemsize, unpacked)


def _cut(variable: xr.Variable, cells: Mapping[Hashable, Array], lazy: bool) -> xr.Variable:
    """Read the range that spans the cells, since files are slow to read at scattered positions."""
    cells = {dim: own for dim, own in cells.items() if dim in variable.dims}
    if cells:
        variable = variable.isel({d: slice(own.min(), own.max() + 1) for d, own in cells.items()})
    if lazy:
        name = f"read-{uuid.uuid4().hex}"
        variable = variable.chunk(_chunks(variable), from_array_kwargs={"name": name})
    else:
        variable.load()
    scattered = {dim: own - own.min() for dim, own in cells.items() if (np.diff(own) != 1).any()}
    return variable.isel(scattered) if scattered else variable


def _chunks(variable: xr.Variable) -> dict[Hashable, int]:
    """Whole multiples of the chunks on disk, grown from the last dimension to the first."""
    stored = variable.encoding.get("preferred_chunks", {})
    chunks = {dim: max(1, min(stored.get(dim, 1), size)) for dim, size in variable.sizes.items()}
    for dim in variable.dims[::-1]:
        room = CHUNK_BYTES // (max(4, variable.dtype.itemsize) * math.prod(chunks.values()))
        chunks[dim] = max(1, min(variable.sizes[dim], chunks[dim] * max(1, room)))
    return chunks


def _along(contents: Contents, name: Hashable, variable: xr.Variable) -> xr.Variable:
    if contents.has_axis or contents.dim in variable.dims:
        return variable
    values = variable.data.reshape(1) if name == contents.dim else variable.data[None]
    dims = (contents.dim, *variable.dims)[: values.ndim]
    return xr.Variable(dims, values, variable.attrs, {"dtype": variable.dtype})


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
    along = [coord for coord in record.coords.values() if coord.dims == (dim,)]
    clocks = [coord for coord in along if cf.holds_dates(coord)] or [
        coord for coord in along if coord.name == dim
    ]
    return max(clocks, key=lambda coord: coord.name == dim).values if clocks else None


def _shared_attrs(first: Mapping[Hashable, Any], last: Mapping[Hashable, Any]) -> dict[Any, Any]:
    """The global attributes that are true of the whole record, with the first file's history."""
    attrs = {
        key: value
        for key, value in first.items()
        if key in (START, "history") or str(value) == str(last.get(key))
    }
    return attrs | ({END: last[END]} if END in last else {})
