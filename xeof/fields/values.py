"""Tell data from the numbers that stand for no data."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xeof.messages import Advice, InputError, InputWarning, warn

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
DEFAULT_FILLS = {
    **{"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u2": 65535, "u4": 4294967295, "f4": 9.969209968386869e36},
}
CUSTOMARY_FILLS = (
    *(99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999),
    *(8888, 9990, 32766, 32767, 32768, 65535, 9999999),
)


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
        raw = xr.Dataset({"values": variable.variable.copy(deep=False)})
        # A fill value may be declared on values that were decoded before.
        before, raw["values"].encoding = variable.encoding, {}
        if variable.dtype.kind == "f" and "missing_value" in variable.attrs:
            # 1e20 in float32 is not 1e20 in float64.
            declared = np.asarray(variable.attrs["missing_value"], variable.dtype)
            raw["values"].attrs["missing_value"] = declared
        values = xr.decode_cf(raw, decode_times=False, decode_timedelta=False, decode_coords=False)
        variable = xr.DataArray(values["values"].variable, variable.coords, name=variable.name)
        variable.encoding = values["values"].encoding | before
    single = variable.dtype.kind == "f" and variable.dtype.itemsize <= 4
    floats = variable.astype(np.float32 if single else np.float64, copy=False)
    floats.encoding = {"dtype": variable.dtype, **variable.encoding}
    return floats


def netcdf_default(dtype: Any) -> float | None:
    """What NetCDF puts where nothing was written. Bytes have no such value."""
    return DEFAULT_FILLS.get(np.dtype(dtype).str[1:])


def check_extremes(
    variable: xr.DataArray, extremes: tuple[float, float], log: bool
) -> float | None:
    """Raise if an extreme cannot be data. Returns any that is a default fill value."""
    if np.isinf(extremes).any():
        raise InputError(
            f"{label(variable)} holds infinite values. Make them gaps, as in ",
            Advice("valid_range", (-1e30, 1e30), "da.where(np.isfinite(da))"),
            ".",
        )
    fill = default_fill(variable, extremes)
    if fill is not None:
        return fill
    refuse_undeclared_fill(variable, extremes)
    if log and extremes[0] <= 0:
        raise InputError(
            f"{label(variable)} holds values of zero or less (down to {extremes[0]:g}), which have "
            "no log. Make them gaps, as in ",
            Advice("valid_range", (1e-30, 1e30), "da.where(da > 0)"),
            ".",
        )
    return None


def default_fill(variable: xr.DataArray, extremes: tuple[float, float]) -> float | None:
    """Whichever extreme the file implies is no data, though xarray leaves it in.

    That is NetCDF's mark for values never written, or a customary one outside the valid range.
    """
    encoding, (scale, offset) = variable.encoding, _packing(variable)
    default = None if encoding.get("_FillValue") is not None else netcdf_default(encoding["dtype"])
    marks = [DEFAULT_FILLS["f4"]]
    if np.dtype(encoding["dtype"]) == "f4" and isinstance(encoding.get("missing_value"), float):
        marks.append(encoding["missing_value"] * scale + offset)
    for value, limit, side in zip(extremes, valid_range(variable), (-1, 1), strict=True):
        # xarray misses a float32 fill value that the file declares in float64.
        if np.isclose(value, marks, rtol=2e-7, atol=0).any():
            return value
        on_default = default and math.isclose((value - offset) / scale, default, abs_tol=0.5)
        # Packing to the full range puts the true extreme on this same number.
        if on_default and _surroundings(variable, value).gap > 0.02:
            return value
        if side * value > side * limit and _looks_like_fill(variable, value):
            return value
    return None


def refuse_undeclared_fill(variable: xr.DataArray, extremes: tuple[float, float]) -> None:
    """Raise if an extreme is a customary fill value, far from all others, under no limit."""
    keys = ("valid_min", "valid_max")
    for value, limit, key in zip(extremes, valid_range(variable), keys, strict=True):
        if np.isinf(limit) and _looks_like_fill(variable, value):
            stored = variable.dtype.type(value)
            wide = (min(value, -1e30), max(value, 1e30))
            raise InputError(
                f"{label(variable)} holds {value:g}, far from its other values, which looks like "
                "an undeclared fill value. Declare it, as in ",
                Advice("missing_value", stored, f"da.attrs['missing_value'] = {stored!s}"),
                ", or if it is real, allow it with ",
                Advice("valid_range", wide, f"da.attrs[{key!r}] = {stored!s}"),
                ".",
            )


def valid_range(variable: xr.DataArray) -> tuple[float, float]:
    """The declared limits in the units of the decoded values. Infinite where there is none."""
    attrs = variable.attrs
    ends = (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf))
    ends = attrs.get("valid_range", ends)
    if np.shape(ends) != (2,) or np.asarray(ends).dtype.kind not in "fiu":
        return -np.inf, np.inf
    scale, offset = _packing(variable)
    # Limits of the packed type are packed too. Many producers give floats for unpacked ones.
    low, high = (
        float(end) * scale + offset if isinstance(end, int | np.integer) else float(end)
        for end in ends
    )
    return (low, high) if low <= high else (-np.inf, np.inf)


def warn_outside_valid_range(variable: xr.DataArray, extremes: tuple[float, float]) -> None:
    """Real values sometimes pass the declared limits, so they are kept, and counted."""
    low, high = valid_range(variable)
    slack = 1e-6 * max(map(abs, extremes))
    if low - slack <= extremes[0] and extremes[1] <= high + slack:
        return
    values = variable.variable
    outside = (values < low - slack) | (values > high + slack)
    counts = xr.Dataset({"outside": outside.sum(), "all": values.count()}).compute()
    # If most are outside, the limits are left over from other units or from before an anomaly.
    if 2 * counts["outside"] < counts["all"]:
        text = (
            f"{label(variable)} has {int(counts['outside']):,} values outside its valid range, "
            f"{low:g} to {high:g}. They are kept. To drop them, use "
        )
        python = f"da.where((da >= {low:g}) & (da <= {high:g}))"
        warn(InputWarning(text, Advice("valid_range", (low, high), python), "."))


class _Surroundings(NamedTuple):
    gap: float
    """From an extreme to the nearest other value, as a share of the range of all the others."""
    repeats: int
    lowest_other: float


def _looks_like_fill(variable: xr.DataArray, value: float) -> bool:
    """The number alone rules out nearly all real extremes, and spares a pass over the data."""
    scale, offset = _packing(variable)
    size, stored = abs(value), abs(round((value - offset) / scale, 1))
    if np.isclose(size, CUSTOMARY_FILLS, rtol=1e-6, atol=0).any() or (
        scale != 1 and round(stored) in CUSTOMARY_FILLS
    ):
        gap, repeats, lowest = _surroundings(variable, value)
        return gap > (1 if repeats < 3 else 0.25) or (value <= -99 and lowest >= 0)
    is_round = math.isclose(size, float(f"{size:.3e}"), rel_tol=2e-7)
    if size >= 1e30 or (size >= 1e6 and is_round) or size in (2**31, 2**31 - 1):
        return _surroundings(variable, value).gap > 100
    return False


def _surroundings(variable: xr.DataArray, value: float) -> _Surroundings:
    equal = variable.variable == value
    others = variable.variable.where(~equal)
    found = xr.Dataset({"low": others.min(), "high": others.max(), "repeats": equal.sum()})
    low, high, repeats = map(float, found.compute().data_vars.values())
    gap = max(low - value, value - high) / (high - low) if high > low else math.inf
    return _Surroundings(0 if math.isnan(low) else gap, int(repeats), low)


def _packing(variable: xr.DataArray) -> tuple[float, float]:
    keys = (("scale_factor", 1), ("add_offset", 0))
    scale, offset = (np.asarray(variable.encoding.get(*key), float).item() for key in keys)
    return scale or 1.0, offset
