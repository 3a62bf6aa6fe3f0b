"""The rows of the matrix: samples in order of time, and the seasons they fall in."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.baseline import Terms, annual_waves
from xeof.fields.cf.dates import counted, lacks_bounds
from xeof.fields.grid import label_order
from xeof.messages import Advice, InputError, Option
from xeof.parameters import PERIOD

SEASONS = {"month": 12, "dayofyear": 366}
CYCLES = {"month": "month", "dayofyear": "dayofyear", "harmonic": "dayofyear"}
"""What each kind of climatology has a value for."""
SHORTEST_STEP = 0.05
DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366}


@dataclass(frozen=True)
class Samples:
    """Row i of the matrix is sample `order[i]` of the flattened `dims`."""

    dims: tuple[Hashable, ...]
    """The dimension that has an order, if any, comes last."""
    shape: tuple[int, ...]
    order: Array
    times: Array | None
    """Each row's time, in years if there are dates. None if the samples have no order."""
    dates: xr.DataArray | None
    """Each row's date."""
    units: str | None = None
    """Those of the labels along the last dimension, if it has any."""
    infers_dates: bool = True
    """If not, only a label that is a date or counts from one is. A fit keeps to its own reading."""
    doubtful: bool = False
    """Whether the labels may be the ends of their spans, for all that the data show."""

    @classmethod
    def of(
        cls, data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable], infers_dates: bool = True
    ) -> Samples:
        # Beside a dimension of months or days, one of years does not date a sample.
        timed = sum(cf.is_a("time", data[dim]) for dim in dims)
        clocks = {dim: _clock(data, dim, infers_dates and timed < 2, len(dims) > 1) for dim in dims}

        def rank(dim: Hashable) -> tuple[bool, bool, bool, str]:
            times, dates = clocks[dim]
            return times is not None, dates is not None, cf.is_a("time", data[dim]), str(dim)

        dims = tuple(sorted(dims, key=rank))
        shape = tuple(data.sizes[dim] for dim in dims)
        times, dates = clocks[dims[-1]]
        orders = [label_order(data, dim) for dim in dims]
        if times is not None:
            orders[-1] = np.lexsort([times, _runs(data, dims[-1], times) * infers_dates])
            moments = np.tile(orders[-1], math.prod(shape[:-1]))
            times, dates = times[moments], None if dates is None else dates[moments]
        order = np.ravel_multi_index(np.ix_(*orders), shape).ravel()
        units = data[dims[-1]].attrs.get("units", "plain numbers")
        units, doubtful = units if dims[-1] in data.coords else None, lacks_bounds(data, dims[-1])
        return cls(dims, shape, order, times, dates, units, infers_dates, doubtful and infers_dates)

    @property
    def size(self) -> int:
        return len(self.order)

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def steps(self) -> Array:
        """From each row to the next, in median steps. Infinite where rows are unrelated."""
        if self.times is None:
            return np.full(self.size - 1, np.inf)
        steps = np.diff(self.times)
        steps = steps / np.median(steps[steps > 0] if (steps > 0).any() else 1)
        steps = np.where(steps < 0, np.inf, np.maximum(steps, SHORTEST_STEP))
        # Rounded, so that the units and precision of the time axis cannot sway a fit.
        steps = steps.round(4)
        steps[self.shape[-1] - 1 :: self.shape[-1]] = np.inf
        return steps

    @property
    def step(self) -> float:
        """The median step, in the units of `times`."""
        steps = np.diff(self.need_times())
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0

    @property
    def days_per_year(self) -> float:
        return DAYS_PER_YEAR.get("" if self.dates is None else self.dates.dt.calendar, 365.2425)

    def unsort(self, rows: Array) -> Array:
        """(row, ...) as (*dims, ...), in the user's order."""
        return rows[np.argsort(self.order)].reshape(*self.shape, *rows.shape[1:])

    def sort(self, series: xr.DataArray | xr.Variable) -> Array:
        """An array along `dims` as (row, ...)."""
        values = series.transpose(*self.dims, ...).values
        return values.reshape(self.size, *values.shape[len(self.dims) :])[self.order]

    def terms(
        self,
        anomaly: str | None = None,
        base_period: Any = None,
        trend_origin: float | None = None,
        center: bool = True,
    ) -> Terms:
        """The baseline's terms at each row. A trend is included if it is given an origin."""
        season, n_seasons = np.zeros(self.size, dtype=np.intp), 1
        if anomaly is not None:
            dates = self.need_dates(Option("anomaly", anomaly))
            cycle = CYCLES[anomaly]
            season, n_seasons = getattr(dates.dt, cycle).values - 1, SEASONS[cycle]
            if cycle == "dayofyear":
                n_seasons = DAYS_PER_YEAR.get(dates.dt.calendar, n_seasons)
        elapsed = None if trend_origin is None else self.need_times() - trend_origin
        base = None if base_period is None else self.within(base_period)
        if base is not None and (far := _far_from(season[base], season, n_seasons)).size:
            raise InputError(
                Option("base_period", base_period),
                f" has no sample in {anomaly} {far[0] + 1}, and a climatology needs the whole "
                "cycle. Give whole years, as in ",
                Advice("base_period", PERIOD.example),
                ".",
            )
        waves = annual_waves(n_seasons, self.days_per_year) if anomaly == "harmonic" else None
        return Terms(season, n_seasons, elapsed, base, center, waves)

    def terms_like(self, fit: Samples, anomaly: str | None, trend_origin: float | None) -> Terms:
        """The terms of a baseline that was fitted at other samples, perhaps in another calendar."""
        if trend_origin is not None and self.clock != fit.clock:
            raise ValueError(
                f"The fit's trend runs along {fit.clock}, and the new samples have {self.clock}. "
                f"Label them like the fit's, as with other.assign_coords({fit.dims[-1]}=...)."
            )
        own, fitted = (samples.terms(anomaly, None, trend_origin) for samples in (self, fit))
        season = own.season
        if own.n_seasons != fitted.n_seasons:
            # The same share of the year. Day 366 is too rare to stretch the others for.
            last, fitted_last = (min(terms.n_seasons, 365) - 1 for terms in (own, fitted))
            season = np.rint(season * fitted_last / last).astype(np.intp)
            season = np.minimum(season, fitted.n_seasons - 1)
        if (far := _far_from(fitted.season, season, fitted.n_seasons)).size:
            part = "dayofyear" if anomaly == "harmonic" else anomaly
            raise ValueError(
                f"The fit has no climatology for {part} {far[0] + 1}, which its record never "
                "samples. Keep to its seasons, as with other.sel(time=other.time.dt.season == "
                "'DJF'), or use project(other, center='own')."
            )
        return Terms(season, fitted.n_seasons, own.elapsed)

    @property
    def clock(self) -> str:
        """What `times` counts. Times of different kinds cannot be compared."""
        if self.times is None:
            return "no times"
        if self.dates is not None:
            return "dates"
        return f"times in {self.units}" if self.units else f"{self.shape[-1]} unlabelled steps"

    def need_times(self) -> Array:
        if self.times is None:
            raise ValueError(
                f"A trend needs times, and {list(self.dims)} has none. Add them, as in "
                "da.assign_coords(time=...), or remove no trend."
            )
        return self.times

    def need_dates(self, purpose: Option) -> xr.DataArray:
        if self.dates is None:
            dim = self.dims[-1]
            raise InputError(
                purpose,
                f" needs a date for every sample, and {dim!r} does not hold them. Add "
                f"them, as in da.assign_coords({dim}=xr.date_range('2000-01', periods="
                f"{self.shape[-1]}, freq='MS')).",
            )
        return self.dates

    def within(self, period: Any, name: str = "base_period") -> Array:
        """Whether each row lies in a period, given by its ends as for `sel`."""
        given, example = Option(name, period), (Advice(name, PERIOD.example), ".")
        dates = self.need_dates(given).values
        known = xr.DataArray(np.unique(dates), dims="date")
        try:
            inside = known.assign_coords(date=known).sel(date=slice(*ends_of(period))).values
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(given, " must give two dates, as in ", *example) from error
        if not inside.size:
            span = f"the record runs from {dates.min()} to {dates.max()}"
            fault = f" holds no sample: {span}. Give dates within it, as in "
            raise InputError(given, fault, *example)
        return (dates >= inside[0]) & (dates <= inside[-1])


def ends_of(period: Any) -> tuple[str | None, ...]:
    """The start and the end of a pair or a slice, as text."""
    ends = (period.start, period.stop) if isinstance(period, slice) else period
    return tuple(None if end is None else str(end) for end in ends)


def _far_from(known: Array, seasons: Array, n_seasons: int) -> Array:
    """The `seasons` that lie more than half a month round the cycle from any of `known`."""
    seasons = np.unique(seasons)
    apart = np.abs(seasons[:, None] - np.unique(known))
    return seasons[np.minimum(apart, n_seasons - apart).min(axis=1) > n_seasons / 23]


def _clock(
    data: xr.DataArray | xr.Dataset, dim: Hashable, infers: bool, pooled: bool
) -> tuple[Array | None, Any]:
    """The times along a dimension as numbers, and as dates. Either may be None."""
    coord, size = data[dim], data.sizes[dim]
    is_time = cf.holds_dates(coord) or cf.marked_as("time", coord)
    unordered = cf.UNORDERED.fullmatch(str(dim)) and not is_time
    found = cf.dates_along(data, dim) if infers and not (unordered and pooled) else None
    if found is None:
        if unordered:
            return None, None
        if dim not in data.coords:
            others = (c for c in data.coords.values() if c.dims == (dim,) and cf.holds_dates(c))
            coord = next(others, coord)
        calendar = coord.attrs.get("calendar", "standard")
        found = coord.values if cf.holds_dates(coord) else counted(coord, calendar)
    dates = None if found is None else xr.DataArray(found, dims="row")
    if dates is not None:
        times = _years(dates)
    elif coord.dtype.kind in "fium" and (coord.name in data.coords or cf.is_a("time", coord)):
        times = np.where(coord.isnull(), np.nan, coord.values.astype(np.float64))
    elif cf.is_a("time", coord):
        times = np.argsort(label_order(data, dim)).astype(np.float64)
    else:
        return None, None
    if not np.isfinite(times).all() or (size > 1 and np.ptp(times) == 0):
        return np.arange(size, dtype=np.float64), None
    return times, dates


def _runs(data: xr.DataArray | xr.Dataset, dim: Hashable, times: Array) -> Array:
    """Which record each sample is of, where a MultiIndex stacks several, such as members."""
    index = data.indexes.get(dim)
    levels = [name for name in getattr(index, "names", ()) if name != dim]
    others = [data[name].values for name in levels if not cf.is_a("time", data[name])]
    if not others or len(np.unique(times)) == len(times):
        return np.zeros(len(times), np.intp)
    return pd.MultiIndex.from_arrays(others).factorize(sort=True)[0]


def _years(dates: xr.DataArray) -> Array:
    """Years of the dates' own calendar since 1970."""
    if dates.dtype.kind == "M":
        days = (dates.values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    else:
        import cftime

        days = cftime.date2num(dates.values, "days since 1970-01-01", dates.dt.calendar)
    return np.asarray(days, np.float64) / DAYS_PER_YEAR.get(dates.dt.calendar, 365.2425)
