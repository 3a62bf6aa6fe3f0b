"""The dimension that curves run along: its labels as numbers, and the period they suggest."""

import re
from collections.abc import Hashable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf

PERIODS = {
    r"days?|day_?of_?year|doy|yday": (365, 366, 360, 365.25),
    r"months?": (12,),
    r"weeks?|week_?of_?year": (52, 53),
    r"hours?|h|hr|hour_?of_?day": (24,),
    r"deg(rees?)?(_e(ast)?)?|lon(gitude)?|angle|direction|azimuth": (360,),
}
"""By units or name. The first is the usual one, and the others need evenly spaced points."""
UNNAMED_PERIODS = (12, 24, 365, 366, 360, 2 * np.pi, 1)


def coordinate(data: xr.DataArray | xr.Dataset, dim: Hashable) -> xr.DataArray:
    """The labels along `dim`: its own, else those of its only other coordinate, else 0, 1, ..."""
    others = [c for c in data.coords.values() if c.dims == (dim,) and _is_measured(c)]
    coord = others[0] if dim not in data.coords and len(others) == 1 else data[dim]
    if not _is_measured(coord) or coord.isnull().any():
        raise ValueError(
            f"Curves need a number or a date at every position along {dim!r}, which holds "
            f"{'missing values' if _is_measured(coord) else coord.dtype}. Give it some, as in "
            f"da.assign_coords({dim}=range({coord.size}))."
        )
    # Some models write one time for every step.
    if coord.size > 1 and (coord.values == coord.values[0]).all():
        return xr.DataArray(np.arange(coord.size), dims=[dim], name=dim)
    return coord


def as_numbers(labels: xr.DataArray, fitted: xr.DataArray) -> Array:
    """Labels on the scale of the `fitted` ones: numbers as they are, and times in days."""
    if not cf.holds_dates(fitted):
        if labels.dtype.kind in ("m" if fitted.dtype.kind == "m" else "fiu"):
            return _days(labels.values) if labels.dtype.kind == "m" else labels.values.astype(float)
    elif fitted.dtype.kind == "M":
        if labels.dtype.kind == "M":
            return _days(labels.values - fitted.values.min())
    elif type(labels.values[0]) is type(fitted.values[0]):  # cftime has a class for each calendar
        return _days((labels.values - fitted.values.min()).astype("timedelta64[us]"))
    raise ValueError(
        f"The positions along {fitted.dims[0]!r} must be of the kind that was fitted, such as "
        f"{fitted.values[0]!r}, but they are like {labels.values[0]!r}."
    )


def as_labels(at: Any, fitted: xr.DataArray) -> xr.DataArray:
    """What a user gives for positions, as labels like the `fitted` ones. Text may give times."""
    values = np.atleast_1d(np.asarray(at))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"at must be one position or a list, as in at=[{fitted.values[0]!r}].")
    if values.dtype.kind == "U" and fitted.dtype == object:
        calendar = fitted.dt.calendar
        dates = [xr.date_range(v, periods=1, calendar=calendar, use_cftime=True) for v in values]
        values = np.concatenate(dates)
    elif values.dtype.kind in "UO" and fitted.dtype.kind in "Mm":
        values = (pd.to_datetime if fitted.dtype.kind == "M" else pd.to_timedelta)(values).values
    return xr.DataArray(values, dims=fitted.dims, name=fitted.name, attrs=fitted.attrs)


def is_timed(coord: xr.DataArray) -> bool:
    return cf.holds_dates(coord) or coord.dtype.kind == "m"


def stated_period(period: Any, coord: xr.DataArray) -> float:
    """A period in the units of `as_numbers`."""
    length = period
    if is_timed(coord) and not (
        isinstance(period, Real) and not isinstance(period, np.timedelta64)
    ):
        length = pd.to_timedelta(period, errors="coerce") / pd.Timedelta(days=1)
    if (
        isinstance(length, bool | np.timedelta64)
        or not isinstance(length, Real)
        or not 0 < float(length) < np.inf
    ):
        raise ValueError(
            f"period={period!r} must be a positive number in the units of {coord.name!r}, as in "
            "period=365. For dates it is in days, or a duration such as period='24h'."
        )
    return float(length)


def suggested_period(coord: xr.DataArray, points: Array) -> float | None:
    """The year, day or turn that the sorted `points` go round once, if there is one."""
    steps = np.diff(np.unique(points))
    span, step = np.ptp(points), np.median(steps)
    exact, usual = _candidates(coord)
    if np.ptp(steps) <= 0.01 * step:
        # The last point is a step short of the first, or repeats it.
        for closing in (step, 0):
            for period in exact:
                if abs(period - span - closing) <= 0.01 * step:
                    return float(period)
    widest = 2 * steps.max()
    return next(
        (float(p) for p in usual if 0 <= p - span <= min(widest, 1.1 * step + p / 12)), None
    )


def _candidates(coord: xr.DataArray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The periods that even points may fit exactly, and those that any points may nearly fill."""
    if cf.holds_dates(coord):
        first = coord[[int(np.argmin(coord.values))]].dt
        # The year from the first date on holds this year's February, or the next's.
        start = f"{first.year.item() + (first.month.item() > 2):04}-02-01"
        years = xr.date_range(
            start, periods=2, freq="12MS", calendar=first.calendar, use_cftime=True
        )
        periods = ((years[1] - years[0]).days, 1)
        return (*periods, 365), periods
    if coord.dtype.kind == "m":
        return (1, 365, 366, 360), (1, 365)
    units = str(coord.attrs.get("units", "")).split(" since ")[0].strip()
    for text in (units, str(coord.name)):
        for pattern, known in PERIODS.items():
            if re.fullmatch(pattern, text, re.I):
                return known, known[:1]
    if cf.is_a("vertical", coord):
        return (), ()
    return UNNAMED_PERIODS if re.fullmatch(r"1?|rad(ians?)?|years?", units) else (), ()


def _is_measured(coord: xr.DataArray) -> bool:
    return coord.dtype.kind in "fium" or cf.holds_dates(coord)


def _days(durations: Array) -> Array:
    return durations / np.timedelta64(1, "D")
