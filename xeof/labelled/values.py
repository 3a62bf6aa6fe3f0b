"""Tell data from the numbers that stand for no data."""

import math

import numpy as np
import xarray as xr

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
DEFAULT_FLOAT_FILL = 9.969209968386869e36
CUSTOMARY_FILLS = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999)
INTEGER_FILLS = (32767, 32768, 65535)
HUGE = 1e9


def label(variable: xr.DataArray) -> str:
    """How messages refer to a variable."""
    return "The field" if variable.name is None else f"Variable {variable.name!r}"


def decoded(variable: xr.DataArray) -> xr.DataArray:
    """The values as float32 or float64, unpacked, with NaN for declared fill values."""
    if variable.dtype.kind not in "fiub":
        kind = "complex" if variable.dtype.kind == "c" else "not numeric"
        raise TypeError(
            f"{label(variable)} is {kind} ({variable.dtype}), and xeof needs real numbers, as in "
            + ("abs(da).eof.pca(3)." if kind == "complex" else "da.astype(float).eof.pca(3).")
        )
    if any(key in variable.attrs for key in PACKING):
        raw = xr.Dataset({"values": variable.variable})
        values = xr.decode_cf(raw, decode_times=False, decode_timedelta=False, decode_coords=False)
        variable = xr.DataArray(values["values"].variable, variable.coords, name=variable.name)
        variable.encoding = values["values"].encoding
    single = variable.dtype.kind == "f" and variable.dtype.itemsize <= 4
    floats = variable.astype(np.float32 if single else np.float64, copy=False)
    floats.encoding = {"dtype": variable.dtype, **variable.encoding}
    return floats


def default_fill(variable: xr.DataArray, extremes: tuple[float, float]) -> float | None:
    """Whichever extreme is NetCDF's mark for values never written, which xarray leaves as data."""
    encoding = variable.encoding
    stored = DEFAULT_FILLS.get(np.dtype(encoding["dtype"]).str[1:])
    scale, offset = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
    declared = any(encoding.get(key) is not None for key in PACKING[:2])
    for value in extremes:
        if math.isclose(value, DEFAULT_FLOAT_FILL, rel_tol=1e-6):
            return value
        on_default = stored and not declared and abs((value - offset) / scale - stored) < 0.5
        # Packing to the full range puts the true extreme on this same number.
        if on_default and _stands_apart(variable, value, 0.01):
            return value
    return None


def refuse_undeclared_fill(variable: xr.DataArray, extremes: tuple[float, float]) -> None:
    """Raise if an extreme is a customary fill value, far from all other values."""
    attrs = variable.attrs
    lowest, highest = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    for value, limit, side in zip(extremes, (lowest, highest), (-1, 1), strict=True):
        size = abs(value)
        customary = np.isclose(size, CUSTOMARY_FILLS + INTEGER_FILLS, rtol=1e-6).any()
        vouched = limit is not None and side * value <= side * float(limit)
        if vouched or not (customary or size >= HUGE):
            continue
        if _stands_apart(variable, value, 0.25 if customary else 1000):
            key = "valid_max" if side > 0 else "valid_min"
            raise ValueError(
                f"{label(variable)} holds {value:g}, far from its other values, which looks like "
                f"an undeclared fill value. Declare it, as in da.attrs['missing_value'] = "
                f"{value:g}, or if it is real, set da.attrs[{key!r}] to allow it."
            )


def _stands_apart(variable: xr.DataArray, value: float, ranges: float) -> bool:
    """Whether all other values lie further from `value` than `ranges` times their own range."""
    others = variable.variable.where(variable.variable != value)
    limits = xr.Dataset({"low": others.min(), "high": others.max()}).compute()
    low, high = float(limits["low"]), float(limits["high"])
    return max(low - value, value - high) > ranges * (high - low)
