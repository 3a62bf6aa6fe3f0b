"""The saved format: a record as one flat Dataset, with a manifest in JSON.

The manifest mirrors the record, field by field, and holds the name of each `xarray.Variable` in its
place. So a record needs no code of its own to be saved, and a change to its fields is a change of
format: raise `VERSION`, and add a step to `migration.STEPS`.
"""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import passed_through
from xeof.fields import cf
from xeof.fields.cf.directions import Direction
from xeof.fields.cf.limits import Possible
from xeof.fields.labels import Labels, side_by_side, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.files.migration import STEPS
from xeof.files.raw import LOCK, PathLike, is_zarr, opened
from xeof.files.writing import EXTRA_ATTR, refuse_data, to_json, writable, write_netcdf
from xeof.records import UNSAVED, Fit, Later

VERSION = 4
VERSION_ATTR, MANIFEST_ATTR = "xeof_format_version", "xeof_result"
NAMES = {
    "fpca.layout.weights": "curve_weight",
    "fanova.layout.weights": "curve_weight",
    "*.layout.weights": "cell_weight{suffix}",
    "fpca.modes.vectors": "harmonics{suffix}",
    "*.imaginary.*": "{field}_imag{suffix}",
    "*.basis.vectors": "basis{suffix}",
    "*.rotation.matrix": "rotation",
    "*.lowrank.*": "fill_{field}{suffix}",
    "*.validation.*": "validation_{field}{suffix}",
    "*.held_out": "validation_mask{suffix}",
    "*": "{field}{suffix}",
}
"""A variable's name in the file, by the first pattern that its path through the record matches."""
TUPLES_OF_PART = {"possible": Possible, "direction": Direction}
SAVED_OF_PART = ("dims", "attrs", "dtype", "log", "dropped", "ties", *TUPLES_OF_PART)


def to_dataset(fit: Fit) -> xr.Dataset:
    """The record as a Dataset that NetCDF can hold. It shares the record's arrays."""
    labels, variables = fit.layout, dict[Hashable, xr.Variable]()
    encoder = _Encoder(labels, variables)
    record = encoder.encode(fit, fit.kind)
    levels = {
        str(dim): list(index.names)
        for dim, index in labels.coords.indexes.items()
        if dim in labels.coords.dims and isinstance(index, pd.MultiIndex)
    }
    coords = labels.coords.reset_index(list(levels)).assign_coords(encoder.coords)
    flat, renamed = side_by_side({**coords.data_vars.variables, **variables}, coords)
    flat = writable(flat.assign_attrs(labels.attrs or coords.attrs))
    names = sorted(flat.variables, key=str)
    manifest = {
        "record": record,
        "sizes": {str(name): dict(flat.variables[name].sizes) for name in names},
        "coordinates": [name for name in names if name in flat.coords],
        "renamed": renamed,
        "levels": levels,
        "times": {
            str(name): "cftime" if variable.dtype == object else variable.dtype.name
            for name, variable in sorted(flat.coords.items(), key=lambda item: str(item[0]))
            if cf.holds_dates(variable) or variable.dtype.kind == "m"
        },
    }
    # NetCDF lists coordinates with spaces between them.
    spaced = [name for name in flat.coords if " " in str(name) and name not in flat.dims]
    attrs = {VERSION_ATTR: np.int32(VERSION), MANIFEST_ATTR: to_json(manifest)}
    return flat.reset_coords(spaced).assign_attrs(attrs)


def save(fit: Fit, path: PathLike) -> None:
    """Checksums let `load` tell a damaged value from a true one."""
    refuse_data(path, sources_of(fit))
    write_netcdf(to_dataset(fit), path, {"fletcher32": True})


def sources_of(fit: Fit) -> list[str]:
    """The files of a fit's data, and of those of the fits within it."""
    inner = (own for own in vars(fit).values() if isinstance(own, Fit))
    return [*fit.layout.files, *(file for own in inner for file in sources_of(own))]


def load(path: PathLike, chunks: Any = None, group: str | None = None) -> Fit:
    """The record in a file of any version so far. With `chunks` its arrays stay on disk."""
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    with opened(file, group) as raw:
        attrs, names = raw.attrs, list(map(str, raw.variables))
    if VERSION_ATTR not in attrs or MANIFEST_ATTR not in attrs:
        raise ValueError(
            f"{path} is not a saved xeof result. Those come from result.to_netcdf(path), xeof eofs "
            "and xeof fill --save-model."
        )
    version = attrs[VERSION_ATTR]
    if not isinstance(version, int | np.integer) or not 1 <= version <= VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this xeof reads versions 1 to {VERSION}. "
            "Upgrade xeof to open it."
        )
    try:
        manifest = json.loads(attrs[MANIFEST_ATTR])
        times = {name: manifest["times"].get(name, "") for name in names}
        dataset = _read(file, group, chunks, times)
        for step in STEPS[version - 1 :]:
            manifest = step(manifest, dataset)
        fit = _Decoder(dataset, manifest).decode(manifest["record"], Fit)
        # Reading tests the checksums. Only what is as large as the field is spared.
        whole = {part.dims for part in getattr(fit.layout, "parts", ())}
        for variable in dataset.variables.values():
            if variable.chunks and variable.dims not in whole:
                variable.compute(scheduler="synchronous")
        files = () if chunks is None else (str(file.resolve()),)
        return replace(fit, layout=replace(fit.layout, files=files))
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, OSError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged, or has changed since xeof saved it: {fault}"
        ) from error


def kinds_of(base: Any) -> Iterator[type]:
    """The class and its descendants, as far as they have a `kind` of their own."""
    if "kind" in vars(base):
        yield base
    for child in base.__subclasses__():
        yield from kinds_of(child)


def saved_fields(record: Any) -> dict[str, Any]:
    """The type of each field of a record that files hold."""
    hints = get_type_hints(record)
    return {own.name: hints[own.name] for own in fields(record) if own.metadata != UNSAVED}


class _Encoder:
    """Turns a record into plain values, and collects its variables."""

    def __init__(self, labels: Labels, variables: dict[Hashable, xr.Variable]) -> None:
        self.labels, self.variables = labels, variables
        self.coords: dict[Hashable, xr.Variable] = {}

    def encode(self, value: Any, path: str, number: int | None = None) -> Any:
        if isinstance(value, Later):
            return self.encode(value.value, path, number)
        if isinstance(value, xr.Variable):
            return self._name(value, path, number)
        if isinstance(value, Labels):
            return self._labels(value, path)
        if isinstance(value, Fit) and "." in path:
            return self._inner(value, path.rpartition(".")[2])
        if isinstance(value, tuple):
            return [self.encode(own, path, place) for place, own in enumerate(value)]
        if isinstance(value, list):
            return [self.encode(own, path, number) for own in value]
        if is_dataclass(value):
            kind = {"kind": value.kind} if hasattr(value, "kind") else {}
            value = kind | {name: getattr(value, name) for name in saved_fields(type(value))}
        if isinstance(value, Mapping):
            return {key: self.encode(own, f"{path}.{key}", number) for key, own in value.items()}
        return value

    def _inner(self, fit: Fit, prefix: str) -> dict[str, Any]:
        """A fit within a fit has labels of its own, which a prefix on every name keeps apart."""
        own = to_dataset(fit)
        manifest = json.loads(own.attrs[MANIFEST_ATTR])
        names = {name: f"{prefix}_{name}" for name in sorted({*own.variables, *own.dims}, key=str)}
        own = own.rename(names)
        self.variables |= own.data_vars.variables
        self.coords |= own.coords.variables
        attrs = fit.layout.attrs or fit.layout.coords.attrs
        return {"inner": manifest, "names": names, "attrs": attrs}

    def _name(self, variable: xr.Variable, path: str, number: int | None) -> str:
        pattern = next(name for key, name in NAMES.items() if fnmatchcase(path, key))
        suffix = "" if number is None else self.labels.joined("", number)
        name = pattern.format(field=path.rpartition(".")[2], suffix=suffix)
        if self.variables.get(name) is not variable:
            name = unused(name, self.variables)
        self.variables[name] = variable
        return name

    def _labels(self, labels: Labels, path: str) -> dict[str, Any]:
        saved: dict[str, Any] = {"names": labels.names, "is_dataset": labels.is_dataset}
        if isinstance(labels, Layout):
            saved |= {
                "sample_dims": labels.samples.dims,
                "infers_dates": labels.samples.infers_dates,
                "parts": [{key: getattr(p, key) for key in SAVED_OF_PART} for p in labels.parts],
                "weights": self.encode(labels.weights, f"{path}.weights"),
            }
        return saved


class _Decoder:
    """Rebuilds a record by the types of its fields. No default stands in for a missing one."""

    def __init__(self, dataset: xr.Dataset, manifest: Mapping[str, Any]) -> None:
        for name, sizes in manifest["sizes"].items():
            if (found := dict(dataset.variables[name].sizes)) != sizes:
                raise ValueError(f"{name!r} has the sizes {found}, and had {sizes}.")
        renamed = manifest["renamed"]
        self.keys = {name: (name,) for name in renamed}
        dataset = dataset.set_coords(manifest["coordinates"]).rename(self.keys)
        dataset = dataset.rename({new: old for old, new in renamed.items()})
        self.dataset, self.used = dataset.set_index(manifest["levels"]), list[Hashable]()

    def decode(self, value: Any, hint: Any) -> Any:
        origin, inner = get_origin(hint) or hint, get_args(hint)
        if origin in (Union, UnionType):
            (only,) = (own for own in inner if own is not NoneType)
            return None if value is None else self.decode(value, only)
        if origin is Later:
            return Later.known(self.decode(value, inner[0]))
        if origin is xr.Variable:
            self.used.append(self.keys.get(value, value))
            return self.dataset.variables[self.used[-1]]
        if origin is np.ndarray:
            return np.array(_expect(value, list), np.float64)
        if origin in (tuple, Sequence):
            items = [self.decode(own, inner[0]) for own in _expect(value, list)]
            return tuple(items) if origin is tuple else items
        if origin is Mapping:
            return {key: self.decode(own, inner[1]) for key, own in value.items()}
        if is_dataclass(origin):
            return self._record(_expect(value, dict), origin)
        return _expect(value, int | float if origin is float else origin)

    def _record(self, saved: Mapping[str, Any], record: Any) -> Any:
        if "inner" in saved:
            names = {new: old for old, new in saved["names"].items()}
            own = [name for name in names if name in self.dataset.variables]
            self.used += own
            inner = xr.Dataset({name: self.dataset.variables[name] for name in own})
            inner = inner.rename(names).assign_attrs(saved["attrs"])
            return _Decoder(inner, saved["inner"]).decode(saved["inner"]["record"], record)
        if kinds := {vars(own)["kind"]: own for own in kinds_of(record)}:
            record = kinds[saved["kind"]]
        hints = saved_fields(record)
        # A field that a file's version did not yet have takes its default.
        known = (hints.keys() & saved.keys()) - {"layout"}
        found = {name: self.decode(saved[name], hints[name]) for name in hints if name in known}
        if "layout" in hints:
            found["layout"] = self._labels(saved["layout"], hints["layout"] is Layout)
        return record(**found)

    def _labels(self, saved: Mapping[str, Any], has_cells: bool) -> Labels:
        weights = self.decode(saved["weights"], tuple[xr.Variable, ...]) if has_cells else ()
        # What the record has no use for, such as bounds, stays with the coordinates.
        coords = self.dataset.drop_vars(self.used)
        names = tuple(tuple(name) if isinstance(name, list) else name for name in saved["names"])
        attrs = dict(coords.attrs) if saved["is_dataset"] else None
        if not has_cells:
            return Labels(coords, names, attrs)
        parts: list[Part] = []
        for name, own, weight in zip(names, saved["parts"], weights, strict=True):
            dims = tuple(own["dims"])
            like = next((v for v in self.dataset.variables.values() if v.dims == dims), weight)
            nested = {key: kind(*own[key]) for key, kind in TUPLES_OF_PART.items() if own.get(key)}
            parts.append(
                Part(
                    name=name,
                    number=len(parts),
                    **{**own, "dims": dims, **nested},
                    space=dict(weight.sizes),
                    valid=np.flatnonzero(weight.notnull().values),
                    start=parts[-1].cells.stop if parts else 0,
                    chunks=None if weight.chunks is None else dict(like.chunksizes),
                )
            )
        samples = Samples.of(self.dataset, saved["sample_dims"], saved["infers_dates"])
        return Layout(coords, names, attrs, samples, tuple(parts), weights)


def _expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"its manifest has {value!r:.40} in place of a {kind}.")
    return value


def _read(file: Path, group: str | None, chunks: Any, times: Mapping[str, str]) -> xr.Dataset:
    """Only what was a time is decoded: numbers "in days" or "months since" stay numbers."""
    engine: Any = (
        {"engine": "zarr", "consolidated": False}
        if is_zarr(file)
        else {"engine": "netcdf4", "lock": LOCK}
    )
    dataset = (xr.load_dataset if chunks is None else xr.open_dataset)(
        file,
        group=group,
        chunks=chunks,
        decode_times={name: _time_coder(kind) for name, kind in times.items()},
        decode_timedelta={name: _duration_coder(kind) for name, kind in times.items()},
        **engine,
    )
    unchanged = partial(_unchanged, file.resolve(), _stamp(file))
    for variable in dataset.variables.values():
        if variable.chunks:
            variable.data = passed_through(variable.data, unchanged)
    del dataset.attrs[VERSION_ATTR], dataset.attrs[MANIFEST_ATTR]
    holders: list[Any] = [dataset, *dataset.variables.values()]
    for holder in holders:
        holder.attrs.update(json.loads(holder.attrs.pop(EXTRA_ATTR, "{}")))
    return dataset


def _stamp(file: Path) -> tuple[int, int] | None:
    """What changes when a file or a Zarr store is written again."""
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None


def _unchanged(file: Path, stamp: Any, region: Any, chunk: Any) -> Any:
    if _stamp(file) != stamp:
        raise ValueError(f"{file} has changed since it was opened with chunks. Open it again.")
    return chunk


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
