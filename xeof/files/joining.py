"""Open many files as one record."""

import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.engine.resources import fits
from xeof.fields import cf
from xeof.fields.cf.quality import FAILED, graders, parse_test, rejections, with_tests
from xeof.fields.values import kept_where
from xeof.files.contents import Contents
from xeof.files.cutting import Box, cut, without_seam
from xeof.files.gathering import bare, gathered, read_grid
from xeof.files.raw import PathLike, find_files
from xeof.files.series import FilePart, Series
from xeof.keywords import Dims
from xeof.messages import Advice, InputError
from xeof.parameters import PERIOD, checked
from xeof.progress import progress_bar


@checked(period=PERIOD)
def open_files(
    paths: PathLike | Iterable[PathLike],
    variables: Hashable | Sequence[Hashable] | None = None,
    *,
    dim: Dims = None,
    box: Box | None = None,
    period: tuple[Any, Any] | None = None,
    keep: str | Sequence[str] = (),
    grid: PathLike | None = None,
    lazy: bool | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Open NetCDF files or Zarr stores as one record, in order of time.

    A file with no time axis, such as NASA's level-3 maps, is dated by its scalar time or its
    `time_coverage_start`. Damaged files, different grids and repeated times are refused. Values
    that a quality variable marks as bad are gaps.

    Parameters
    ----------
    paths : path, glob pattern or folder, or several
    variables : str or list of str, optional
        What to read, besides coordinates, bounds and grid mappings. By default everything. One in
        a group may be given as "group/name", and is returned as "name".
    dim : str, optional
        The dimension to join along, if it does not look like time.
    box : (west, east, south, north), optional
        In degrees. It may cross the ends of the longitude axis.
    period : (start, end), optional
        Dates such as ``("2003", "2010-06")``, both included.
    keep : str or list of str, optional
        Tests such as ``"quality_level>=4"``. Values that fail one are gaps too.
    grid : path, optional
        A file with the positions, areas and thicknesses of a model that keeps them apart.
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
    record = read_record(paths, variables, dim, box, period, keep, grid, lazy, progress)
    fields = {name: graders(record[name], record[name]) for name in cf.data_variables(record, ())}
    for name in (name for name, quality in fields.items() if quality):
        field = record[name]
        record[name] = kept_where(field, ~reduce(or_, rejections(field).values())).variable
    quality = list(dict.fromkeys(name for own in fields.values() for name in own))
    tests = [name for name, own in record.variables.items() if FAILED in own.attrs]
    return record.reset_coords(quality).drop_vars(tests)


@checked(period=PERIOD)
def read_record(
    paths: PathLike | Iterable[PathLike],
    variables: Hashable | Sequence[Hashable] | None,
    dim: Dims = None,
    box: Box | None = None,
    period: tuple[Any, Any] | None = None,
    keep: str | Sequence[str] = (),
    grid: PathLike | None = None,
    lazy: bool | None = None,
    progress: bool | None = None,
    narrowed: bool = False,
) -> xr.Dataset:
    """`open_files`, but each field carries its quality, so that a fit can count what it drops.

    Files that are `narrowed` hold little beyond the period, and are read at once, which is faster.
    """
    files = find_files(paths)
    tests, geometry = [keep] if isinstance(keep, str) else list(keep), read_grid(grid)
    given: Any = [variables] if isinstance(variables, str) else variables
    tested = [parse_test(text)[0] for text in tests]
    asked = list(dict.fromkeys([*(given or ()), *tested]))
    wanted = None if given is None else list(map(bare, asked))
    known: dict[frozenset[Hashable], Contents] = {}
    series: dict[tuple[Hashable, ...], Series] = {}
    # With a period, nothing is read until it is clear which files matter.
    defer, held, allowed = lazy or (period is not None and not narrowed), 0, 0
    with warnings.catch_warnings(), progress_bar(progress, "reading") as bar:
        warnings.simplefilter("ignore", xr.SerializationWarning)
        bar.total, bar.unit = len(files), " files"
        for done, path in enumerate(files):
            with gathered(path, asked, geometry) as raw:
                if (names := frozenset(raw.variables)) not in known:
                    known[names] = Contents.of(path, raw, wanted, dim, box, len(files) == 1)
                contents = known[names]
                if others := [own for key, own in series.items() if key and contents.fields]:
                    series.get(contents.fields, others[0]).check_grid(path, raw, contents)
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
                    variable = cut(variable, contents.cells, defer and name in contents.fields)
                    samples[name] = _along(contents, name, variable)
                series[contents.fields].pieces.append(FilePart(path, samples, raw.attrs))
            bar.update()
        if not any(series):
            what = "no field" if wanted is None else f"no field among {wanted}"
            raise ValueError(f"{files[0]} has {what}. It holds {_held(files[0])}.")
        record = _side_by_side(list(series.values()), period, chosen=wanted is not None)
    if missing := [name for name in map(bare, asked) if name not in record.variables]:
        raise ValueError(
            f"No file has a variable {missing[0]!r}. {files[0]} holds {_held(files[0])}."
        )
    record = with_tests(record if box is None else without_seam(record, box), tests)
    if lazy is None:
        lazy = defer and not fits(sum(record[name].nbytes for key in series for name in key))
    return record if lazy else record.load()


def _held(path: Path) -> list[Hashable]:
    with gathered(path, (), None) as raw:
        return list(raw.header().data_vars)


def _side_by_side(found: Sequence[Series], period: Any, chosen: bool) -> xr.Dataset:
    """Different variables may come in files of their own, and a few files may lack some."""
    several: list[Series] = []
    for other in sorted(found, key=lambda own: -len(own.contents.fields)):
        fields = set(other.contents.fields)
        hosts = [one for one in several if fields & set(one.contents.fields) or not fields]
        several += [] if hosts else [other]
        for one in hosts:
            few = chosen or not fields or len(other.pieces) < len(one.pieces)
            if not (few and fields <= set(one.contents.fields)):
                raise InputError(
                    f"{one.first} holds {list(one.contents.fields)}, but {other.first} holds "
                    f"{list(other.contents.fields)}. Read what both have, as in ",
                    Advice("variables", sorted(fields & set(one.contents.fields), key=str)),
                    ".",
                )
            if one.contents.dim != other.contents.dim or not other.pieces[0].variables:
                raise ValueError(f"{other.first} has no field and no date. Leave it out.")
            one.adopt(other)
    several.sort(key=found.index)
    first, *others = (series.joined(period) for series in several)
    if not others:
        return first
    labels = first.drop_dims([several[0].contents.dim]).coords
    records = [first, *(other.assign_coords(labels) for other in others)]
    return xr.merge(records, compat="override", join="outer", combine_attrs="drop_conflicts")


def _decoded_bytes(variable: xr.Variable, cells: Mapping[Hashable, Array]) -> int:
    size = math.prod(len(cells[d]) if d in cells else n for d, n in variable.sizes.items())
    unpacked = np.asarray(variable.attrs.get("scale_factor", np.float32(1))).itemsize
    return size * max(variable.dtype.itemsize, unpacked)


def _along(contents: Contents, name: Hashable, variable: xr.Variable) -> xr.Variable:
    if contents.has_axis or contents.dim in variable.dims:
        return variable
    values = variable.data.reshape(1) if name == contents.dim else variable.data[None]
    dims = (contents.dim, *variable.dims)[: values.ndim]
    return xr.Variable(dims, values, variable.attrs, {"dtype": variable.dtype})
