"""One fit for each label of a dimension: the keyword `by`, and the results that it gives."""

import inspect
import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from xeof.files.raw import LOCK, PathLike, opened
from xeof.files.saved import sources_of
from xeof.files.writing import refuse_data, replacing, to_json, writable
from xeof.messages import Advice, InputError, Option
from xeof.parameters import Function
from xeof.plots.modes import side_by_side
from xeof.plots.types import Figure

GROUPED_ATTR = "xeof_grouped"
TABLED = ("variance_fraction", "patterns", "pcs")
"""What a file also holds side by side, for other programs to read."""


class Grouped(Mapping[Any, Any]):
    """What `by=` gives: a mapping from each label of the dimension `dim` to its own result.

    It also has every member of those results. Arrays are stacked along `dim`, as in
    `fits.patterns.sel(model="a")`, and results are grouped again, as in `fits.rotate()`. An
    argument that has the dimension is cut to each label.
    """

    def __init__(self, dim: Hashable, results: Mapping[Any, Any]) -> None:
        self.dim, self._results = dim, dict(results)

    def __getitem__(self, label: Any) -> Any:
        return self._results[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(f"Grouped results have no {name!r}. Take one, as in fits[label].")
        if not inspect.isroutine(getattr(type(next(iter(self.values()))), name, None)):
            return self.map(lambda result: getattr(result, name))
        return lambda *args, **kwargs: self.map(
            lambda result, *own, **named: getattr(result, name)(*own, **named), *args, **kwargs
        )

    def map(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`function(result, *args, **kwargs)` for each label, stacked or grouped."""
        return _for_each(function, self.dim, list(self), (self, *args), kwargs)

    def plot(self, mode: int = 1) -> Figure:
        """The pattern of one mode for each label. Of two coupled fields, it is the left one's."""
        return side_by_side({k: getattr(own, "left", own) for k, own in self.items()}, mode)

    def describe(self, spell: Callable[[Option], str] = str) -> str:
        """The printed summary of each result. `spell` writes any keyword that it suggests."""
        return "\n".join(f"{self.dim} = {k}: {own.describe(spell)}" for k, own in self.items())

    def to_netcdf(self, path: PathLike) -> None:
        """Save all the results for `xeof.open_result`, each in a group of one NetCDF file."""
        refuse_data(path, (file for own in self.values() for file in sources_of(own.fit)))
        with replacing(path) as temporary:
            writable(self.to_dataset()).to_netcdf(temporary, engine="netcdf4")
            for number, result in enumerate(self.values()):
                own = result.to_dataset()
                arrays = [k for k, v in own.data_vars.items() if v.dtype.kind in "fiub" and v.ndim]
                checksums = {name: {"fletcher32": True} for name in arrays}
                own.to_netcdf(temporary, "a", None, f"fit_{number}", "netcdf4", checksums)

    def to_dataset(self) -> xr.Dataset:
        """The patterns, the PCs and the shares of variance, stacked. It cannot be reopened."""

        def table(result: Any) -> xr.Dataset:
            modes = getattr(result.fit, "modes", None)
            return result.fit.layout.table({k: getattr(modes, k) for k in TABLED if modes})

        return self.map(table).assign_attrs({GROUPED_ATTR: to_json(self.dim)})

    def __repr__(self) -> str:
        return self.describe()


def grouped(method: Function) -> Function:
    """Give a method the keyword `by`. Every argument that has that dimension is cut along it."""

    @wraps(method)
    def call(*args: Any, by: Hashable = None, **kwargs: Any) -> Any:
        if by is None:
            return method(*args, **kwargs)
        data = args[0] if args else kwargs.get("data")
        first: Any = next(iter(data.values()), None) if isinstance(data, dict) else data
        dims = list(getattr(first, "dims", ()))
        if by not in dims or not first.get_index(by).is_unique or not first.sizes[by]:
            fault = f" must name one of the dimensions {dims}, with distinct labels, as in "
            raise InputError(Option("by", by), fault, Advice("by", "model"), ".")
        return _for_each(method, by, first.get_index(by).tolist(), args, kwargs)

    return cast(Function, call)


def is_grouped(path: PathLike) -> bool:
    """Whether `Grouped.to_netcdf` wrote this. Whatever is wrong with a file is left to `load`."""
    with suppress(OSError, ValueError), opened(Path(path).expanduser()) as raw:
        return GROUPED_ATTR in raw.attrs
    return False


def open_grouped(path: PathLike, open_one: Callable[[str], Any]) -> Grouped:
    """Each group is a whole saved result, which `open_one` opens by the group's name."""
    try:
        with xr.open_dataset(Path(path).expanduser(), engine="netcdf4", lock=LOCK) as root:
            dim = json.loads(root.attrs[GROUPED_ATTR])
            labels = root.get_index(dim).tolist()
    except (LookupError, ValueError, RuntimeError, OSError) as error:
        raise ValueError(f"{path} cannot be opened as grouped results: {error}") from error
    return Grouped(dim, {label: open_one(f"fit_{number}") for number, label in enumerate(labels)})


def _for_each(
    function: Callable[..., Any], dim: Hashable, labels: list[Any], args: Any, kwargs: Any
) -> Any:
    found = {}
    for label in labels:
        try:
            found[label] = function(
                *(_at(own, dim, label) for own in args), **_at(kwargs, dim, label)
            )
        except ValueError as error:
            error.add_note(f"This was for {dim} = {label!r}.")
            raise
    return _stacked(dim, found)


def _at(value: Any, dim: Hashable, label: Any) -> Any:
    if isinstance(value, Grouped):
        return value[label] if value.dim == dim else value
    if isinstance(value, dict):
        return {key: _at(own, dim, label) for key, own in value.items()}
    if isinstance(value, xr.DataArray | xr.Dataset) and dim in value.dims:
        return value.isel({dim: value.get_index(dim).get_loc(label)}, drop=True)
    return value


def _stacked(dim: Hashable, found: Mapping[Any, Any]) -> Any:
    """Arrays along the dimension, with NaN for a mode that some lack, and results in a group."""
    first = next(iter(found.values()))
    if hasattr(first, "describe"):
        return Grouped(dim, found)
    if isinstance(first, dict):
        return {key: _stacked(dim, {k: own[key] for k, own in found.items()}) for key in first}
    if isinstance(first, tuple):
        return tuple(
            _stacked(dim, dict(zip(found, own, strict=True)))
            for own in zip(*found.values(), strict=True)
        )
    if np.isscalar(first):
        return xr.DataArray(list(found.values()), {dim: list(found)}, [dim])
    if not isinstance(first, xr.DataArray | xr.Dataset):
        return dict(found)
    arrays = [
        own.drop_vars([dim], errors="ignore").expand_dims({dim: [k]}) for k, own in found.items()
    ]
    return xr.concat(arrays, dim, join="outer", coords="different", compat="equals")
