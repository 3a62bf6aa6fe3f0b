"""Save results to NetCDF and open them again, with nothing lost."""

import json
import os
import re
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from xeof.fields import cf
from xeof.fields.values import PACKING
from xeof.results import Described

FORMAT_VERSION = 1
FORMAT_ATTR, MANIFEST_ATTR, EXTRA_ATTR = "xeof_format_version", "xeof_result", "xeof_attrs"
INTERPRETED_ATTRS = ("coordinates", "dtype", "CLASS", "NAME", *PACKING, "_NCProperties")
"""xarray or HDF5 would act on these."""
LEGAL_NAME = re.compile(r"\w[^/\x00-\x1f\x7f]*(?<! )")


class Stored(Described):
    """A result whose whole state is one flat Dataset and settings that fit in JSON."""

    kinds: ClassVar[dict[str, type["Stored"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        super().__init_subclass__()
        cls.kind = kind
        Stored.kinds[kind] = cls

    def __init__(self, state: xr.Dataset, settings: Mapping[str, Any]) -> None:
        self.state = state
        self.settings = dict(settings)

    @classmethod
    def restore(cls, state: xr.Dataset, settings: Mapping[str, Any]) -> Self:
        """Rebuild a result from what `to_netcdf` wrote."""
        return cls(state, settings)

    def saved(self) -> tuple[xr.Dataset, dict[str, Any]]:
        """All that `restore` needs."""
        return self.state, self.settings

    def to_dataset(self) -> xr.Dataset:
        """Everything in the result as one flat Dataset, ready to be written."""
        state, settings = self.saved()
        levels = {
            str(dim): list(index.names)
            for dim, index in state.indexes.items()
            if dim in state.dims and isinstance(index, pd.MultiIndex)
        }
        flat = writable(state.reset_index(list(levels)))
        # NetCDF lists coordinates with spaces between them.
        spaced = [name for name in flat.coords if " " in str(name) and name not in flat.dims]
        manifest = {
            "kind": self.kind,
            "settings": settings,
            "levels": levels,
            "coordinates": spaced,
            "times": {
                str(name): "cftime" if variable.dtype == object else variable.dtype.name
                for name, variable in flat.coords.items()
                if cf.holds_dates(variable) or variable.dtype.kind == "m"
            },
        }
        return flat.reset_coords(spaced).assign_attrs(
            {FORMAT_ATTR: np.int32(FORMAT_VERSION), MANIFEST_ATTR: to_json(manifest)}
        )

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Save the result for `xeof.open_result`. The file appears whole or not at all."""
        with replacing(path) as temporary:
            self.to_dataset().to_netcdf(temporary, engine="netcdf4")


def open_result(path: str | os.PathLike[str], chunks: Any = None) -> Any:
    """Open a result that `to_netcdf` saved.

    The file is read and closed. With `chunks`, as in `xarray.open_dataset`, arrays stay on disk.

    >>> import tempfile, xeof
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xeof.datasets.beckers_rixen()["truth"].eof.pca(3).to_netcdf(f"{folder}/fit.nc")
    ...     xeof.open_result(f"{folder}/fit.nc").n
    3
    """
    zarr = is_zarr(Path(path).expanduser())
    engine: dict[str, Any] = (
        {"engine": "zarr", "consolidated": False} if zarr else {"engine": "netcdf4"}
    )
    with xr.open_dataset(path, decode_cf=False, **engine) as raw:
        attrs, names = raw.attrs, list(map(str, raw.variables))
    if FORMAT_ATTR not in attrs or MANIFEST_ATTR not in attrs:
        raise ValueError(
            f"{path} is not a saved xeof result. Save one with result.to_netcdf(path), and open "
            "other files with xarray.open_dataset."
        )
    if attrs[FORMAT_ATTR] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {attrs[FORMAT_ATTR]}, and this xeof reads versions up to "
            f"{FORMAT_VERSION}. Upgrade xeof to open it."
        )
    manifest = json.loads(attrs[MANIFEST_ATTR])
    # Only what was a time is decoded: numbers "in days" or "months since" stay numbers.
    times = {name: manifest["times"].get(name, "") for name in names}
    state = (xr.load_dataset if chunks is None else xr.open_dataset)(
        path,
        chunks=chunks,
        decode_times={name: _time_coder(kind) for name, kind in times.items()},
        decode_timedelta={name: _duration_coder(kind) for name, kind in times.items()},
        **engine,
    )
    del state.attrs[FORMAT_ATTR], state.attrs[MANIFEST_ATTR]
    holders: list[Any] = [state, *state.variables.values()]
    for holder in holders:
        holder.attrs.update(json.loads(holder.attrs.pop(EXTRA_ATTR, "{}")))
    try:
        state = state.set_coords(manifest["coordinates"]).set_index(manifest["levels"])
        return Stored.kinds[manifest["kind"]].restore(state, manifest["settings"])
    except KeyError as error:
        raise ValueError(f"{path} has changed since xeof saved it: {error.args[0]}") from None


def is_zarr(path: Path) -> bool:
    """Whether the path is a Zarr store, of either format version."""
    return path.is_dir() and any((path / mark).is_file() for mark in ("zarr.json", ".zgroup"))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds."""
    target = Path(path).expanduser().resolve()
    check_target(path)
    with tempfile.TemporaryDirectory(
        prefix=".xeof-", dir=target.parent, ignore_cleanup_errors=True
    ) as folder:
        temporary = Path(folder) / target.name
        try:
            yield temporary
        except (RuntimeError, OSError) as error:
            if temporary.is_file():
                _raise_if_full(temporary, path)
            if isinstance(error, OSError) and error.filename is None and error.errno:
                error.filename = str(path)
            raise
        if temporary.is_file():
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        # Only a file can be renamed over a file.
        if target.exists() and (target.is_dir() or temporary.is_dir()):
            target.rename(Path(folder) / f"{target.name}.old")
        temporary.replace(target)


def check_target(path: str | os.PathLike[str]) -> None:
    """Raise unless `replacing` could put a file or a Zarr store at `path`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not (target.is_file() or is_zarr(target)):
        raise FileExistsError(f"Cannot write {path}: it is a folder or a device. Name a file.")


def _raise_if_full(temporary: Path, path: str | os.PathLike[str]) -> None:
    """HDF5 says only "HDF error". Writing a little more gets the system's own reason."""
    try:
        with temporary.open("ab") as stream:
            stream.write(bytes(2**23))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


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
            return len(value) > 1 and all(type(item) is str for item in value)
        return type(value) in (str, float) or (type(value) is int and abs(value) < 2**63)

    extra = {str(key): value for key, value in attrs.items() if not fits(key, value)}
    plain = {key: value for key, value in attrs.items() if fits(key, value)}
    return plain | ({EXTRA_ATTR: to_json(extra)} if extra else {})


def _time_coder(kind: str) -> Any:
    if kind == "cftime":
        return xr.coders.CFDatetimeCoder(use_cftime=True)
    if kind.startswith("datetime"):
        unit: Any = np.datetime_data(kind)[0]
        return xr.coders.CFDatetimeCoder(time_unit=unit)
    return kind.startswith("timedelta")


def _duration_coder(kind: str) -> Any:
    unit: Any = kind.startswith("timedelta") and np.datetime_data(kind)[0]
    return unit and xr.coders.CFTimedeltaCoder(time_unit=unit)
