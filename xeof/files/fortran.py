"""The mask, cloud-index and binary files that users of Fortran DINEOF have."""

import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.loading import masks_of, variables_of
from xeof.files.joining import open_files
from xeof.files.raw import PathLike, find_files, opened
from xeof.keywords import Dims
from xeof.parameters import Data

HEADER_AT, HEADER_BYTES = 80, 24
"""A GHER file starts with ten empty Fortran records, and then one that gives its shape."""
LAND = 9999
"""Fortran DINEOF takes this in a mask for land, as it does 0."""


def read_gher(path: PathLike) -> xr.DataArray:
    """Read an array in the GHER binary format as (time, y, x), with NaN for excluded values.

    Fortran's first index, which varies fastest, is x. Either byte order and precision will do.

    >>> from xeof.files import read_gher
    >>> read_gher("seacoos2005.avhrr").eof.dineof()  # doctest: +SKIP
    """
    order, content = _byte_order(Path(path)), Path(path).read_bytes()
    if order is None:
        raise ValueError(f"{path} is not in the GHER binary format.")
    try:
        nx, ny, nt, width, per_record = np.frombuffer(content, f"{order}i4", 5, HEADER_AT + 4)
        (excluded,) = np.frombuffer(content, f"{order}f4", 1, HEADER_AT + HEADER_BYTES)
        if min(nx, ny, nt, per_record) < 1 or width not in (4, 8):
            raise ValueError
        # Each record lies between two 4-byte lengths, which some writers get wrong.
        full, rest = divmod(math.prod(map(int, (nx, ny, nt))), int(per_record))
        start, length = HEADER_AT + HEADER_BYTES + 12, int(per_record) * int(width) + 8
        dtype = np.dtype(f"{order}f{width}")
        records = np.ndarray((full, per_record), dtype, content, start, (length, width))
        last = np.frombuffer(content, dtype, rest, start + full * length if rest else 0)
    except ValueError, TypeError:
        raise ValueError(
            f"{path} is truncated, or has a GHER header that makes no sense."
        ) from None
    values = np.concatenate([records.ravel(), last], dtype=f"f{width}").reshape(nt, ny, nx)
    values[values.astype(np.float32) == excluded] = np.nan
    return xr.DataArray(values, dims=("time", "y", "x"))


def read_mask(path: PathLike, like: xr.DataArray, *, dim: Dims = None) -> xr.DataArray:
    """Read a mask for the field `like`, to pass as `mask=`: True where the file holds 1.

    `path` is a GHER file, or NetCDF as "file.nc#name". The name may be left out if the file has
    one variable, or one called mask. A mask with other dimension names than `like` is matched by
    position, so `like` must have the order of dimensions that its own file has.

    >>> from xeof.files import read_mask
    >>> sst.eof.dineof(mask=read_mask("alboran.nc#mask", sst))  # doctest: +SKIP
    """
    mask = _array(path, "mask")
    samples = cf.sample_dims(like, dim)
    if not mask.indexes or not set(mask.squeeze().dims) <= set(like.dims):
        mask = mask.squeeze()
        long = [own for own, size in like.sizes.items() if size > 1]
        dims = long if mask.ndim == len(long) else [own for own in long if own not in samples]
        if set(mask.dims) == set(dims) and all(mask.sizes[d] == like.sizes[d] for d in dims):
            mask = mask.transpose(*dims)
        if mask.shape != tuple(like.sizes[own] for own in dims):
            raise ValueError(
                f"The mask in {path} has shape {mask.shape}, which does not align with the "
                f"field's {dict(like.sizes)}."
            )
        labels = {own: like[own].variable for own in dims if own in like.coords}
        mask = xr.DataArray(mask.values, labels, dims)
    mask = mask.squeeze([own for own, size in mask.sizes.items() if size == 1], drop=True)
    if not ((mask == 0) | (mask == 1) | (mask == LAND) | mask.isnull()).all():
        raise ValueError(f"The mask in {path} must hold 1 where the field is analysed, else 0.")
    return (mask == 1).drop_attrs(deep=False).rename("mask")


def read_clouds(
    path: PathLike,
    like: Data,
    mask: xr.DataArray | Mapping[Hashable, Any] | None = None,
    *,
    dim: Dims = None,
) -> Data:
    """Read Fortran DINEOF's `clouds` file, to pass as `validation=`: True at the points listed.

    Each point is a number among the sea cells of `mask` and a number of an image, both from 1.
    `like` must be whole and in its file's order. For a Dataset, the count of sea cells runs on from
    one variable to the next, and `mask` may be a dict by variable.

    >>> from xeof.files import read_clouds
    >>> held = read_clouds("clouds.index", sst, sea)  # doctest: +SKIP
    >>> sst.eof.dineof(mask=sea, validation=held)  # doctest: +SKIP
    """
    table = _array(path, "clouds_index").values
    table = table[0] if table.ndim == 3 and len(table) == 1 else table
    if table.ndim != 2 or 2 not in table.shape or not (table % 1 == 0).all():
        raise ValueError(f"{path} must hold two columns of whole numbers: sea cell and image.")
    cells, images = (table if len(table) == 2 else table.T).astype(np.intp) - 1
    variables, samples, like = variables_of(like, dim)
    n_images, start = math.prod(like.sizes[own] for own in samples), 0
    held: dict[Hashable, xr.DataArray] = {}
    if images.min() < 0 or images.max() >= n_images:
        raise ValueError(
            f"{path} lists images {images.min() + 1} to {images.max() + 1}, but the field has "
            f"{n_images}."
        )
    for variable, inside in zip(variables, masks_of(mask, variables, like), strict=True):
        # The count runs along NetCDF's last dimension slowest, against the order of storage.
        space = {own: variable.sizes[own] for own in variable.dims[::-1] if own not in samples}
        sea = xr.Variable((), True) if inside is None else inside
        sea = sea.any([own for own in samples if own in sea.dims]).set_dims(space)
        places = np.flatnonzero(sea.values)
        mine = (cells >= start) & (cells < start + len(places))
        flags = np.zeros((n_images, sea.size), dtype=bool)
        flags[images[mine], places[cells[mine] - start]] = True
        sizes = {own: like.sizes[own] for own in samples} | space
        ordered = xr.Variable(list(sizes), flags.reshape(*sizes.values())).transpose(*variable.dims)
        held[variable.name] = xr.DataArray(ordered, variable.coords, name="held_out")
        start += len(places)
    if cells.min() < 0 or cells.max() >= start:
        raise ValueError(
            f"{path} lists sea cells {cells.min() + 1} to {cells.max() + 1}, but there are "
            f"{start}. Give the mask that it was made with."
        )
    return xr.Dataset(held) if isinstance(like, xr.Dataset) else held[like.name]


def split_name(path: PathLike) -> tuple[Path, str]:
    """The file and the variable in "file.nc#name". The name is empty if there is none."""
    file, mark, name = str(path).rpartition("#")
    return (Path(file), name) if mark and not Path(path).exists() else (Path(path), "")


def _array(path: PathLike, usual: str) -> xr.DataArray:
    pattern, name = split_name(path)
    file, *others = find_files(pattern)
    if others:
        raise ValueError(f"{pattern} stands for {1 + len(others)} files. Name one.")
    if file.is_file() and _byte_order(file):
        return xr.DataArray(read_gher(file).values)
    with opened(file) as raw:
        header = raw.header()
        names = [own for own, variable in header.data_vars.items() if variable.dims]
        names = [own for own in names if own not in cf.companions(header, header.variables)]
        name = name or (str(names[0]) if len(names) == 1 else usual)
        if name not in header.variables:
            raise ValueError(
                f"{file} has no variable {name!r}. Name one of {names}, as in {file}#{names[0]}."
                if names
                else f"{file} holds no array."
            )
        array = header[name].load()
    if any(cf.marked_as("time", array[own]) and array.sizes[own] > 1 for own in array.dims):
        return open_files(file, name, lazy=False)[name]
    return array


def _byte_order(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(HEADER_AT + 4)
    marks = {bytes(HEADER_AT) + np.array(HEADER_BYTES, f"{o}i4").tobytes(): o for o in "<>"}
    return marks.get(start)
