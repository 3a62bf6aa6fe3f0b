"""Store floats as integers whose range holds every one of them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.labels import applied_name
from xeof.fields.values import PACKING

Encoding = dict[str, Any]
LEAST_STEPS = 50
"""The smallest value of a positive field is this many steps at least, which keeps it within 1%."""
FINER_ERRORS = 10


def packings(
    output: xr.Dataset, record: xr.Dataset, names: Sequence[Hashable]
) -> dict[Hashable, Encoding]:
    """For each of the `names` and its error.

    A field that came packed keeps its scale and offset. Its observations then stay as they were,
    and the files of all days are packed alike.
    """
    errors = {name: applied_name(name, "error") for name in names}
    ranges = _ranges(output[[*names, *(own for own in errors.values() if own in output)]])
    found: dict[Hashable, Encoding] = {}
    for name, error in errors.items():
        given = record[name].encoding
        packed = "scale_factor" in given and np.dtype(given.get("dtype", "f4")).kind in "iu"
        inherited = [(given["scale_factor"], given.get("add_offset", 0))] if packed else []
        found[name] = next(_holding(*ranges[name], inherited, True))
        if error in ranges:
            same = output[error].attrs.get("units") == output[name].attrs.get("units")
            finer = [(abs(scale) / FINER_ERRORS, 0) for scale, _ in inherited if same]
            found[error] = next(_holding(*ranges[error], finer, False))
    return found


def as_given(carried: xr.Dataset) -> dict[Hashable, Encoding]:
    """The input's own encoding of each variable that was decoded, if that holds its values."""
    found: dict[Hashable, Encoding] = {}
    floats = [name for name, own in carried.items() if own.dtype.kind == "f"]
    for name, (low, high) in _ranges(carried[floats]).items():
        given = carried[name].encoding
        own = {key: given[key] for key in ("dtype", *PACKING) if given.get(key) is not None}
        stored = np.dtype(own.get("dtype", "f4"))
        if stored.kind in "iu":
            ends = np.iinfo(stored)
            if not own.keys() & {"_FillValue", "missing_value"}:
                own["_FillValue"] = stored.type(ends.min or ends.max)
            codes = _codes(low, high, own.get("scale_factor", 1), own.get("add_offset", 0))
            if "_Unsigned" in own or ends.min <= codes.min() <= codes.max() <= ends.max:
                found[name] = own
    return found


def with_encodings(output: xr.Dataset, encodings: Mapping[Hashable, Encoding]) -> xr.Dataset:
    output = output.copy()
    for name, encoding in encodings.items():
        output.variables[name].encoding |= encoding
    return output


def _ranges(data: xr.Dataset) -> dict[Hashable, tuple[float, float]]:
    """In one pass over lazy data. That of a variable with no value is 0 to 0."""
    ends = {
        (name, end): getattr(data[name].variable, end)() for name in data for end in ("min", "max")
    }
    found = xr.Dataset(ends).compute().fillna(0)
    return {name: (float(found[name, "min"]), float(found[name, "max"])) for name in data}


def _codes(low: float, high: float, scale: Any, offset: Any) -> Any:
    return np.rint((np.array([low, high]) - float(offset)) / float(scale))


def _holding(
    low: float, high: float, preferred: Sequence[Any], relative: bool
) -> Iterator[Encoding]:
    """Encodings that hold the range, the best first.

    A new scale is a power of 2 and its offset a multiple of that, so that 0 stays exact.
    """
    for scale, offset in preferred:
        for kind in (np.int16, np.int32):
            if abs(_codes(low, high, scale, offset)).max() < np.iinfo(kind).max:
                single = kind is np.int16 and np.asarray(scale).dtype == "f4"
                yield _encoding(kind, np.float32 if single else np.float64, scale, offset)
    for kind in (np.int16, np.int32):
        width = max(high - low, 2**-9 * max(abs(low), abs(high))) or 1
        scale = 2 ** np.ceil(np.log2(width / (2 * np.iinfo(kind).max - 8)))
        if kind is np.int32 or not (relative and 0 < low < LEAST_STEPS * scale):
            real = np.float32 if kind is np.int16 else np.float64
            yield _encoding(kind, real, scale, np.rint((low + high) / 2 / scale) * scale)


def _encoding(kind: Any, real: Any, scale: Any, offset: Any) -> Encoding:
    own = {"scale_factor": real(scale), "add_offset": real(offset)}
    return own | {"dtype": np.dtype(kind), "_FillValue": kind(np.iinfo(kind).min)}
