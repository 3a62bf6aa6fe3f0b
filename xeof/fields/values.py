"""Tell data from the numbers that stand for no data."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.cf.marks import numbers_in
from xeof.fields.cf.variables import is_flag
from xeof.fields.codes import JUST_PAST, Suspects, Tails
from xeof.messages import Advice, InputError, InputWarning, warn

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
DEFAULT_FILLS = {
    **{"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u2": 65535, "u4": 4294967295, "f4": 9.969209968386869e36},
}
TYPE_ENDS = (32767, 32768, 65535, 2**31 - 1, 2**31)


def label(variable: xr.DataArray) -> str:
    """How messages refer to a variable."""
    return "The field" if variable.name is None else f"Variable {variable.name!r}"


def decoded(variable: xr.DataArray) -> xr.DataArray:
    """The values as float32 or float64, unpacked, with NaN for declared fill values and flags."""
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
        with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
            values = xr.decode_cf(
                raw, decode_times=False, decode_timedelta=False, decode_coords=False
            )
        variable = xr.DataArray(values["values"].variable, variable.coords, name=variable.name)
        variable.encoding = values["values"].encoding | before
    single = variable.dtype.kind == "f" and variable.dtype.itemsize <= 4
    floats = variable.astype(np.float32 if single else np.float64, copy=False)
    floats.encoding = {"dtype": variable.dtype, **variable.encoding}
    if "flag_values" not in floats.attrs or is_flag(floats):
        return floats
    flags, step = _unpacked(floats, floats.attrs["flag_values"]), abs(_packing(floats)[0])
    slack = step / 2 if np.dtype(floats.encoding["dtype"]).kind in "iu" else 0
    for flag in flags.astype(floats.dtype):
        floats = kept_where(floats, abs(floats.variable - flag) > slack + 1e-7 * abs(flag))
    return floats


def without_packed_codes(variable: xr.DataArray) -> xr.DataArray:
    """With gaps for the codes that only its own packing explains, before it joins other files."""
    limits = [key for key in ("valid_range", "valid_min", "valid_max") if key in variable.attrs]
    packed = [key for key in limits if numbers_in(variable.attrs[key]).dtype.kind in "iu"]
    flags = ["flag_values", "flag_meanings"] * ("flag_values" in variable.attrs)
    if "scale_factor" not in variable.encoding or is_flag(variable) or not (packed or flags):
        return variable
    variable = decoded(variable)
    low, high = valid_range(variable) if packed else (-np.inf, np.inf)
    slack = JUST_PAST * (high - low) if np.isfinite(high - low) else 0
    inside = (variable.variable >= low - slack) & (variable.variable <= high + slack)
    variable = kept_where(variable, inside)
    variable.attrs = {k: v for k, v in variable.attrs.items() if k not in (*packed, *flags)}
    return variable


def kept_where(variable: xr.DataArray, kept: xr.Variable | None) -> xr.DataArray:
    """With gaps elsewhere, and with its attributes and encoding."""
    if kept is None:
        return variable
    values = variable.variable.where(kept).transpose(*variable.dims)
    return variable.copy(deep=False, data=values.data)


def netcdf_default(dtype: Any) -> float | None:
    """What NetCDF puts where nothing was written. Bytes have no such value."""
    return DEFAULT_FILLS.get(np.dtype(dtype).str[1:])


def codes_in(
    variable: xr.DataArray, probed: Array, varying: Array, count: Callable[[], Tails], log: bool
) -> tuple[Array, int]:
    """The values that the file implies are no data, and how many of them there are.

    Raises if others cannot be data. Only where the `probed` values give cause are all counted.
    """
    if np.isinf(probed).any():
        raise InputError(
            f"{label(variable)} holds infinite values. Make them gaps, as in ",
            Advice("valid_range", (-1e30, 1e30), "da.where(np.isfinite(da))"),
            ".",
        )
    (low, high), (scale, offset), count = valid_range(variable), _packing(variable), cache(count)
    suspects = Suspects((low, high), lambda value: round((value - offset) / scale, 1), varying)
    codes = _default_fills(variable, probed, count)
    if not codes.size and (probed[0] < low or probed[-1] > high):
        codes = suspects.past_limits(count())
    if not codes.size and suspects.apart(Tails(probed, np.full(len(probed), np.inf))).size:
        values, apart = count().values, suspects.apart(count())
        if ((values >= low) & (values <= high)).any():
            # A limit has settled the values on its side, one way or the other.
            middle, ends = np.median(np.setdiff1d(values, apart)), _meant_limits(variable)
            _refuse_undeclared(variable, apart[np.isinf(np.where(apart < middle, *ends))])
        else:
            codes = apart
    if log and not codes.size and probed[0] <= 0:
        raise InputError(
            f"{label(variable)} holds values of zero or less (down to {probed[0]:g}), which have "
            "no log. Make them gaps, as in ",
            Advice("valid_range", (1e-30, 1e30), "da.where(da > 0)"),
            ".",
        )
    return codes, int(count().counts[np.isin(count().values, codes)].sum()) if codes.size else 0


def _default_fills(variable: xr.DataArray, probed: Array, count: Callable[[], Tails]) -> Array:
    """The extremes that are NetCDF's mark for values never written, which xarray leaves in."""
    encoding, (scale, offset) = variable.encoding, _packing(variable)
    default = None if encoding.get("_FillValue") is not None else netcdf_default(encoding["dtype"])
    marks = [DEFAULT_FILLS["f4"]]
    # xarray misses a float32 fill value that the file declares in float64.
    if np.dtype(encoding["dtype"]) == "f4" and isinstance(encoding.get("missing_value"), float):
        marks.append(encoding["missing_value"] * scale + offset)
    for side, value in ((-1, probed[:1]), (1, probed[-1:])):
        if np.isclose(value, marks, rtol=2e-7, atol=0).any():
            return value
        if default and math.isclose((float(value[0]) - offset) / scale, default, abs_tol=0.5):
            own, *others = count().facing(side).values
            # Packing to the full range puts the true extreme on this same number.
            if others and own - others[0] > 0.02 * (others[0] - others[-1]):
                return value
    return probed[:0]


def _refuse_undeclared(variable: xr.DataArray, codes: Array) -> None:
    if not codes.size:
        return
    texts, wide = list(map(str, codes)), (min(codes[0], -1e30), max(codes[-1], 1e30))
    listed = texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
    raise InputError(
        f"{label(variable)} holds {' and '.join(f'{code:g}' for code in codes)}, far from its "
        "other values, which looks like an undeclared fill value. Declare it, as in ",
        Advice("missing_value", list(codes), f"da.attrs['missing_value'] = {listed}"),
        ", or if it is real, allow it with ",
        Advice("valid_range", wide, f"da.attrs['valid_range'] = [{wide[0]:g}, {wide[1]:g}]"),
        ".",
    )


def valid_range(variable: xr.DataArray) -> tuple[float, float]:
    """The declared limits in the units of the decoded values. Infinite where there is none."""
    attrs = variable.attrs
    ends = (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf))
    limits = np.hstack([_unpacked(variable, own) for own in ends])
    if "valid_range" in attrs:
        limits = _unpacked(variable, attrs["valid_range"])
    if limits.shape != (2,) or not limits[0] <= limits[1]:
        return -np.inf, np.inf
    return float(limits[0]), float(limits[1])


def _meant_limits(variable: xr.DataArray) -> list[float]:
    """`valid_range`, but for the ends of an integer type, and limits whose packing was lost."""
    given = (variable.attrs.get(key) for key in ("valid_range", "valid_min", "valid_max"))
    packed = any(np.asarray(own).dtype in ("i1", "u1", "i2", "u2") for own in given)
    lost = packed and np.dtype(variable.encoding["dtype"]).kind == "f"
    scale, offset = _packing(variable)
    return [
        np.inf if lost or np.isin(np.rint(abs((end - offset) / scale)), TYPE_ENDS) else end
        for end in valid_range(variable)
    ]


def _unpacked(variable: xr.DataArray, attribute: Any) -> Array:
    """Numbers of the packed type are packed too. Many producers give floats for unpacked ones."""
    numbers, (scale, offset) = numbers_in(attribute), _packing(variable)
    if numbers.dtype.kind == "f" and not isinstance(attribute, str):
        stored = np.dtype(variable.encoding.get("dtype", float))
        reach = 2.0 ** (8 * stored.itemsize) if stored.kind in "iu" else np.inf
        # But a whole number that the packed type could never give, yet can hold, is packed.
        beyond = (abs((numbers - offset) / scale) > reach).any() and (abs(numbers) < reach).all()
        if not (beyond and (numbers % 1 == 0).all()):
            return numbers.astype(np.float64)
    if numbers.dtype.kind == "i" and str(variable.encoding.get("_Unsigned")).lower() == "true":
        numbers = numbers.astype(f"u{np.dtype(variable.encoding['dtype']).itemsize}")
    return numbers.astype(np.float64) * scale + offset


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


def _packing(variable: xr.DataArray) -> tuple[float, float]:
    keys = (("scale_factor", 1), ("add_offset", 0))
    scale, offset = (np.asarray(variable.encoding.get(*key), float).item() for key in keys)
    return scale or 1.0, offset
