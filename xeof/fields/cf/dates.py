"""Dates, in whatever form a file holds them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.marks import attrs_of, is_a, marked_as, matches, named_by

Dates = np.ndarray
"""Of NumPy datetimes, or of cftime dates."""
LONGEST_SPAN = np.timedelta64(367, "D")
"""Longer bounds are those of a climatology or of a whole archive, and say nothing of a sample."""
SLACK = np.timedelta64(24, "h")


def holds_dates(variable: xr.DataArray) -> bool:
    """Whether the values are NumPy datetimes or cftime dates."""
    if variable.dtype.kind == "O" and variable.size:
        return hasattr(variable.variable[(0,) * variable.ndim].values.item(), "calendar")
    return variable.dtype.kind == "M"


def dates_of(variable: xr.DataArray) -> Dates | None:
    """The dates that a variable holds: as dates, as a count from an origin, or as digits."""
    if holds_dates(variable):
        return variable.values
    attrs, kind = variable.attrs, variable.dtype.kind
    if kind not in "fiuSUOT" or not variable.size:
        return None
    if " since " in str(attrs.get("units", "")).lower():
        return counted(variable, calendar_of(attrs))
    if not (matches(rules.DATE_NAMES, variable.name) or marked_as("time", variable)):
        return None
    values = variable.values.ravel()
    if kind not in "fiu":
        texts = [(v.decode("latin1") if isinstance(v, bytes) else str(v)) for v in values]
        return _parsed([text.strip(" \0") for text in texts], attrs)
    units = str(attrs.get("units", ""))
    if not np.isfinite(values).all() or not matches(
        r"1?|(year|yr|yy|(day|month) as|date|none).*", units
    ):
        return None
    whole, part = np.divmod(values.astype(np.float64), 1)
    texts, early = [f"{number:.0f}" for number in whole], matches("date", variable.name)
    if (dates := _parsed(texts, attrs, early)) is not None:
        return dates + np.array([timedelta(seconds=round(86400 * day)) for day in part])
    first, last = rules.LIKELY_YEARS
    named = any(matches(rules.DATE_PARTS[0], text) for text in (variable.name, units))
    likely = is_a("time", variable) and first <= values.min() and values.max() <= last
    if (named or likely) and 0 <= values.min() <= values.max() < 1e4:
        # Whole months are even in the 360-day calendar, and their decimals are rounded.
        monthly = np.diff(np.unique(values)).min(initial=1) > 1 / 13
        days = np.rint(values * 360.0) if monthly else (values * 365.0).round(5)
        return cftime.num2date(days, "days since 0000-01-01", "360_day" if monthly else "noleap")
    return None


def counted(variable: xr.DataArray, calendar: str) -> Dates | None:
    """Those of numbers with units such as "months since 1958-1-1", which xarray may refuse."""
    units = str(variable.attrs.get("units", "")).lower()
    if " since " not in units or variable.dtype.kind not in "fiu" or variable.isnull().any():
        return None
    numbers, (unit, origin) = variable.values, units.split(" since ", 1)
    # Months and years have one length only in the 360-day calendar.
    if unit.rstrip("s") in ("month", "year"):
        numbers = numbers * (12.0 if unit.startswith("year") else 1.0)
        units, calendar = f"months since {origin}", "360_day"
    try:
        return np.asarray(cftime.num2date(numbers, units, calendar))
    except ValueError, TypeError, OverflowError:
        return None


def calendar_of(attrs: Mapping[Hashable, Any]) -> str:
    """CF's name for the calendar that the attributes give."""
    given = str(attrs.get("calendar", attrs.get("calendar_type", ""))).strip().lower()
    return next((own for key, own in rules.CALENDARS.items() if matches(key, given)), given)


def dates_along(data: xr.DataArray | xr.Dataset, dim: Hashable) -> Dates | None:
    """The date that each sample belongs to, from whichever coordinate tells the samples apart."""
    along = {name: coord for name, coord in data.coords.items() if coord.dims == (dim,)}
    stacked = isinstance(data.indexes.get(dim), pd.MultiIndex)

    def dates_all(dates: Dates | None, may_repeat: bool) -> bool:
        """A year beside a count of days is too coarse to stand for it."""
        if dates is None or (dates != dates).any():
            return False
        fewest = min(2, len(dates)) if may_repeat or stacked else len(dates)
        return len(pd.unique(dates)) >= fewest

    if not _is_full_date(along.get(dim)) and dates_all(composed := _composed(along), False):
        return composed

    def rank(name: Hashable) -> tuple[bool, ...]:
        coord, own = along[name], not matches(rules.OTHER_DATES, name)
        return name == middle_name(dim), name == dim, own, holds_dates(coord), is_a("time", coord)

    for name in sorted(sorted(along, key=str), key=rank, reverse=True):
        dates = dates_of(along[name])
        own = name in (dim, middle_name(dim)) or (dim not in along and _is_full_date(along[name]))
        if dates is not None and dates_all(dates, own):
            return _at_midnight(dates)
    return None


def middle_name(dim: Hashable) -> str:
    """The coordinate that holds the middle of each sample's span, where its label misleads."""
    return f"{dim}_middle"


def spans_of(dataset: xr.Dataset, dim: Hashable) -> tuple[Dates, Dates] | None:
    """The start and the end of each sample, from the bounds of its time."""
    for coord in (own for own in dataset.coords.values() if own.dims == (dim,)):
        for name in set(named_by(coord, ["bounds"])) & set(dataset.variables):
            edges = dataset[name]
            if edges.ndim == 2 and edges.sizes.get(dim) and edges.size == 2 * coord.size:
                # Bounds take their units from their coordinate.
                edges = edges.transpose(dim, ...).assign_attrs(coord.attrs)
                if (dates := dates_of(edges)) is not None:
                    return dates.reshape(-1, 2).min(axis=1), dates.reshape(-1, 2).max(axis=1)
    return None


def misleading_middles(stamps: Dates, start: Dates, end: Dates) -> Dates | None:
    """The middle of each span, if any stamp lies in another month, or day, than its middle."""
    if not len(stamps) or {type(own[0]) for own in (stamps, start, end)} != {type(stamps[0])}:
        return None
    span, before, after = (
        np.asarray(own, "m8[s]") for own in (end - start, stamps - start, end - stamps)
    )
    # A stamp outside its span has been moved on purpose, and the bounds were left behind.
    if not ((span <= LONGEST_SPAN) & (np.minimum(before, after) >= -SLACK)).all():
        return None
    middles = start + (end - start) // 2
    at, stamped, usual = xr.DataArray(middles).dt, xr.DataArray(stamps).dt, np.median(span)
    misleads = at.month != stamped.month
    if usual <= 2 * SLACK:
        # A span of a few hours that straddles midnight belongs to neither day more than the other.
        misleads |= (at.day != stamped.day) & ((usual >= SLACK / 2) | (stamped.hour == 0))
    return middles if misleads.any() else None


def coverage_of(attrs: Mapping[Hashable, Any]) -> Dates:
    """The `time_coverage_start` and `time_coverage_end` of a file, with NaT for any it lacks."""
    ends = [pd.to_datetime(str(attrs.get(k)), errors="coerce", utc=True) for k in rules.COVERAGE]
    return np.array([end.to_datetime64() for end in ends], "M8[s]")


def lacks_bounds(data: xr.DataArray | xr.Dataset, dim: Hashable) -> bool:
    """Whether times at the turn of each month name bounds that are not at hand to say which."""
    named = named_by(data[dim], ["bounds"])
    if isinstance(data, xr.Dataset) and set(named) & set(data.variables):
        return False
    if not named or attrs_of(data[dim]).get(rules.CHECKED) or not holds_dates(data[dim]):
        return False
    at = data[dim].dt
    return middle_name(dim) not in data.coords and bool(((at.day == 1) & (at.hour == 0)).all())


def _at_midnight(dates: Dates) -> Dates:
    """A count of days in floating point may fall just short of its day."""
    if dates.dtype.kind != "M":
        return dates
    day = (dates + np.timedelta64(1, "ms")).astype("M8[D]").astype(dates.dtype)
    return np.maximum(day, dates)


def _is_full_date(coord: xr.DataArray | None) -> bool:
    return coord is not None and (holds_dates(coord) or marked_as("time", coord))


def _composed(along: Mapping[Hashable, xr.DataArray]) -> Dates | None:
    """From a year, a month and perhaps a day and an hour, as the levels of a MultiIndex are."""
    columns = []
    for pattern in rules.DATE_PARTS:
        found = [c for name, c in along.items() if matches(pattern, name) and c.dtype.kind in "iu"]
        if not found:
            break
        columns.append(found[0].values.tolist())
    if len(columns) < 2 or any(map(holds_dates, along.values())):
        return None
    return _built(list(zip(*columns, strict=True)), {})


def _parsed(
    texts: Sequence[str], attrs: Mapping[Hashable, Any], early: bool = False
) -> Dates | None:
    forms = rules.DATE_TEXT, *rules.DATE_DIGITS, *[rules.EARLY_DIGITS] * early
    for pattern in map(re.compile, forms):
        if pattern.fullmatch(texts[0]):
            found = [match.groups() for match in map(pattern.fullmatch, texts) if match]
            rows = [[int(part) for part in own if part] for own in found]
            if len(rows) == len(texts) and (dates := _built(rows, attrs)) is not None:
                return dates
    if all(matches(r"[12]\d{3}[0-3]\d\d", text) and text[4:] <= "366" for text in texts):
        starts = [cftime.DatetimeProlepticGregorian(int(text[:4]), 1, 1) for text in texts]
        return np.array(starts) + [timedelta(int(text[4:]) - 1) for text in texts]
    return None


def _built(rows: Sequence[Sequence[int]], attrs: Mapping[Hashable, Any]) -> Dates | None:
    """From year, month and so on, in the first calendar that has all these dates.

    Whole months go in the 360-day calendar, in which they are evenly spaced.
    """
    monthly = all(len(row) == 2 for row in rows)
    stated = calendar_of(attrs).replace("standard", "proleptic_gregorian")
    for calendar in ("360_day",) if monthly else (stated, "360_day", "all_leap"):
        with suppress(ValueError, TypeError):
            kind: Any = type(cftime.num2date(0, "days since 2000-01-01", calendar))
            return np.array([kind(*row, *[1] * (len(row) == 2)) for row in rows])
    return None
