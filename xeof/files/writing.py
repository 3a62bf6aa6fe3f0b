"""Write a file whole or not at all, in a form that NetCDF and Zarr can hold."""

import json
import math
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.values import PACKING
from xeof.files.raw import PathLike, is_zarr

EXTRA_ATTR = "xeof_attrs"
INTERPRETED_ATTRS = ("coordinates", "dtype", "CLASS", "NAME", *PACKING, "_NCProperties")
"""xarray or HDF5 would act on these."""
LEGAL_NAME = re.compile(r"\w[^/\x00-\x1f\x7f]*(?<! )")
CHUNK_VALUES = 2**16


def write_netcdf(dataset: xr.Dataset, path: PathLike, filters: Mapping[str, Any]) -> None:
    """Write with HDF5's `filters` on every array. All lazy variables share one compute."""
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.dtype.kind in "fiub" and variable.size > 1:
            variable.encoding |= {**filters, "chunksizes": _chunk_shape(variable)}
    with replacing(path) as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")


def write_compressed(dataset: xr.Dataset, path: PathLike) -> None:
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        # cdo reads labels only as arrays of characters.
        if (
            variable.dtype.kind in "OUT"
            and variable.size
            and isinstance(variable.values.flat[0], str)
        ):
            variable.encoding["dtype"] = "S1"
    # Higher levels are slower, and gain little on floats.
    write_netcdf(dataset, path, {"zlib": True, "complevel": 1, "shuffle": True})


def write_zarr(dataset: xr.Dataset, path: PathLike) -> None:
    with replacing(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Zarr format 3 specification")
        _evenly_chunked(dataset).to_zarr(temporary)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds.

    >>> with tempfile.TemporaryDirectory() as folder, replacing(f"{folder}/note.txt") as temporary:
    ...     temporary.write_text("whole")
    5
    """
    target = Path(path).expanduser().resolve()
    check_target(path)
    with tempfile.TemporaryDirectory(
        prefix=".xeof-", dir=target.parent, ignore_cleanup_errors=True
    ) as folder:
        temporary = Path(folder) / target.name
        try:
            yield temporary
        except RuntimeError as error:
            if not str(error).startswith("NetCDF"):
                raise
            # HDF5 keeps the system's reason to itself.
            free = shutil.disk_usage(folder).free / 1e6
            raise OSError(
                f"Cannot write {path} ({error}). Its disk, with {free:,.0f} MB free, may be full "
                "or over a quota, or an input may be damaged."
            ) from error
        except OSError as error:
            if error.filename is None and error.errno:
                error.filename = str(path)
            raise
        if temporary.is_file():
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        # Only a file can be renamed over a file.
        if target.exists() and (target.is_dir() or temporary.is_dir()):
            target.rename(Path(folder) / f"{target.name}.old")
        temporary.replace(target)


def check_target(path: PathLike) -> None:
    """Raise unless `replacing` could put a file or a Zarr store at `path`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not (target.is_file() or is_zarr(target)):
        raise FileExistsError(f"Cannot write {path}: it is a folder or a device. Name a file.")


def refuse_data(path: PathLike, sources: Iterable[str]) -> None:
    """A saved result takes the place of no Zarr store, and of none of its own `sources`."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise FileExistsError(f"Cannot write {path}: it is a folder. Name a file, such as fit.nc.")
    if target.exists() and any(Path(own).exists() and target.samefile(own) for own in sources):
        raise FileExistsError(f"Cannot write {path}: the result's data are in it. Name another.")


def writable(dataset: xr.Dataset) -> xr.Dataset:
    """A shallow copy with attributes that NetCDF can hold, and no packing left from the input."""
    dataset = dataset.copy()
    dataset.attrs, dataset.encoding = _writable_attrs(dataset.attrs), {}
    for name, variable in dataset.variables.items():
        variable.attrs = _writable_attrs(variable.attrs)
        kept = ("units", "calendar") if variable.dtype.kind in "MO" else ()
        variable.encoding = {
            key: variable.encoding[key] for key in kept if key in variable.encoding
        }
        if name in dataset.coords and variable.dtype.kind == "f":
            variable.encoding["_FillValue"] = None
    return dataset


def to_json(value: Any) -> str:
    """JSON text, with NumPy values as plain ones and anything else as its `str`."""
    return json.dumps(
        value, default=lambda v: v.tolist() if isinstance(v, np.ndarray | np.generic) else str(v)
    )


def _writable_attrs(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Attributes that NetCDF would refuse or change move into one attribute of JSON."""

    def fits(key: Hashable, value: Any) -> bool:
        if not (isinstance(key, str) and LEGAL_NAME.fullmatch(key)) or key in INTERPRETED_ATTRS:
            return False
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype.kind in "fiu" and (
                value.ndim == 0 or (value.ndim == 1 and value.size > 1)
            )
        if isinstance(value, list):
            kinds = set(map(type, value))
            return len(value) > 1 and (kinds == {str} or kinds <= {int, float})
        return type(value) in (str, float) or (type(value) is int and abs(value) < 2**63)

    extra = {str(key): value for key, value in attrs.items() if not fits(key, value)}
    plain = {key: value for key, value in attrs.items() if fits(key, value)}
    return plain | ({EXTRA_ATTR: to_json(extra)} if extra else {})


def _chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    """Whole images where they are small, and never more than one of dask's chunks."""
    shape = list(variable.shape if variable.chunks is None else map(max, variable.chunks))
    for axis in range(len(shape)):
        most = CHUNK_VALUES * (1 if axis == 0 else 16) // math.prod(shape[axis + 1 :])
        shape[axis] = max(1, min(shape[axis], most))
    return tuple(shape)


def _evenly_chunked(dataset: xr.Dataset) -> xr.Dataset:
    """Zarr's chunks are all of one size, and those of joined files need not be."""
    even = {
        name: variable.chunk(dict(zip(variable.dims, map(max, variable.chunks), strict=True)))
        for name, variable in dataset.variables.items()
        if variable.chunks
    }
    dataset = dataset.copy()
    for name, variable in even.items():
        dataset.variables[name].data = variable.data
    return dataset
