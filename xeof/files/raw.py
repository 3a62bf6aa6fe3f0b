"""Find files, and open one without reading or decoding its values."""

import glob
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK

from xeof.fields.cf.marks import numbers_in

PathLike = str | os.PathLike[str]
SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".zarr")
LOCK = HDF5_LOCK
"""Readers hold only this, which every writer holds too. Before 2026.9, xarray's own readers and
writers take two locks in either order, and deadlock."""


class Raw(NamedTuple):
    """What a file holds. Building a Dataset of it would take longer than reading a small file."""

    variables: dict[Hashable, xr.Variable]
    attrs: dict[Hashable, Any]
    groups: Sequence[str] = ()

    def header(self) -> xr.Dataset:
        """With its coordinates told from its data. Times stay numbers, and values stay on disk."""
        dataset = xr.Dataset(self.variables, attrs=self.attrs)
        return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False)


def find_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """The files that paths, glob patterns and folders stand for. A Zarr store counts as a file."""
    files = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        if path.is_dir() and not is_zarr(path):
            found = [p for p in path.glob("[!.]*") if p.suffix.lower() in SUFFIXES]
            fault = f"The folder {given} holds no NetCDF file."
        elif path.exists():
            found, fault = [path], ""
        else:
            found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            pattern = glob.escape(str(path)) != str(path)
            fault = f"No file matches {given}." if pattern else f"{given} does not exist."
        if not found:
            raise FileNotFoundError(fault)
        files += sorted(found, key=_by_numbers)
    if not files:
        raise FileNotFoundError("No file was given. Name some, as in open_files('sst_*.nc').")
    return files


@contextmanager
def opened(path: Path, group: str | None = None) -> Iterator[Raw]:
    """Yield a file's contents. Variables that are read after the block open the file again."""
    try:
        if is_zarr(path):
            stored = xr.open_zarr(
                path.absolute(), group=group, chunks=None, decode_cf=False, consolidated=False
            )
            # JSON has only lists, where NetCDF has arrays.
            for variable in stored.variables.values():
                lists = {k: v for k, v in variable.attrs.items() if isinstance(v, list)}
                variable.attrs |= {k: np.array(v) for k, v in lists.items() if numbers_in(v).size}
            folders = (own for own in path.joinpath(group or "").iterdir() if is_zarr(own))
            groups = sorted(own.name for own in folders if own.name not in stored.variables)
            yield Raw(dict(stored.variables), stored.attrs, groups)
            return
        with xr.backends.NetCDF4DataStore.open(
            str(path.absolute()), group=group, lock=LOCK
        ) as store:
            variables, attrs = store.load()
            if store.format.startswith("NETCDF3"):
                _refuse_truncated(path, store.format, variables.values())
            yield Raw(dict(variables), dict(attrs), list(store.ds.groups))
    except (OSError, RuntimeError) as error:
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise
        reason = str(getattr(error, "strerror", None) or error)
        if path.is_file():
            with path.open("rb") as stream:
                if not stream.read(4).startswith((b"CDF", b"\x89HDF")):
                    raise OSError(f"{path} is not NetCDF or Zarr.") from None
        raise OSError(f"{path} is truncated or damaged ({reason}).") from None


def _by_numbers(path: Path) -> list[Any]:
    """Puts day2 before day10, which matters where the files hold no times."""
    return [int(p) if at % 2 else p for at, p in enumerate(re.split(r"([0-9]+)", str(path)))]


def _refuse_truncated(path: Path, kind: str, variables: Iterable[xr.Variable]) -> None:
    """The NetCDF library reads zeros beyond the end of a classic file. SciPy's reader does not."""
    from scipy.io import netcdf_file

    try:
        if path.stat().st_size < sum(variable.nbytes for variable in variables):
            raise ValueError
        if kind != "NETCDF3_64BIT_DATA":
            with path.open("rb") as stream:
                netcdf_file(stream, mmap=True).close()
    except ValueError, TypeError, IndexError:
        raise OSError("it is shorter than its header says") from None


def is_zarr(path: Path) -> bool:
    """Whether the path is a Zarr store, of either format version."""
    return path.is_dir() and any((path / mark).is_file() for mark in ("zarr.json", ".zgroup"))
