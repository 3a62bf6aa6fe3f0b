"""Seasonal means, such as those of "DJF"."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial
from xeof.fields.layout import Layout
from xeof.fields.preparing.pairing import months_of
from xeof.fields.samples import Samples
from xeof.linalg.masked import split_gaps
from xeof.messages import Advice, InputError, Option
from xeof.parameters import INITIALS

SEASON_ATTR = "xeof_season"
"""On the time coordinate, so that the season goes wherever the means go."""
NEARLY_A_YEAR = 0.9


def season_of(layout: Layout) -> str | None:
    """The season that the samples are means of, if any."""
    time = layout.coords.variables.get(layout.samples.dims[-1])
    return None if time is None else time.attrs.get(SEASON_ATTR)


def is_finer_than_seasons(data: xr.DataArray | xr.Dataset, dim: Hashable) -> bool:
    """Whether the data have dates, and are more than one image, or one for each year."""
    if data.sizes.get(dim, 0) < 2:
        return False
    samples = Samples.of(data, [dim])
    return samples.dates is not None and samples.step < NEARLY_A_YEAR


def seasonal_means(data: Any, layout: Layout, values: Blocks, seen: Array, season: str) -> Any:
    """`data` with a mean for each whole season, from its `values` along one sample dimension.

    Each month counts by its days, which its samples share. A gap counts as its cell's mean for that
    month plus the season's mean observed anomaly, so that clouds in January do not warm a winter.
    Under a log the mean is geometric. Cost: one pass, at O(years) per value of the season.
    """
    samples, (dim,) = layout.samples, layout.samples.dims
    weights, month, stamps = _seasons(samples, seen, season)
    rows = np.flatnonzero(weights.any(axis=0))
    months = month[rows] == np.arange(len(season))[:, None]
    (means,) = values.map(_means, rows=rows, weights=weights[:, rows], months=months * 1.0).cells
    fields = {}
    for part in layout.parts:
        own = xr.Variable((*part.space, dim), part.scatter(means), part.attrs).transpose(*part.dims)
        own = own.copy(data=np.exp(own.values)) if part.log else own
        own = part.direction.angles(own) if part.direction else own
        # The means keep to whatever limits their values did. A sign speaks for itself.
        if part.possible and part.possible.reason:
            low, high, _ = part.possible
            own = own.copy(data=np.clip(own.values, low, high))
            own.attrs |= {key: end for key, end in (("valid_min", low), ("valid_max", high)) if end}
        fields[part.name] = own.chunk({**part.chunks, dim: -1}) if part.chunks else own
    attrs = {"standard_name": "time", "long_name": f"middle month of {season}", SEASON_ATTR: season}
    rest = data if layout.is_dataset else layout.coords
    gone = [dim, *(part.direction.dim for part in layout.parts if part.direction)]
    rest = rest.drop_dims(gone, errors="ignore").assign_coords({dim: (dim, stamps, attrs)})
    if layout.is_dataset:
        return rest.assign(fields)
    return xr.DataArray(fields[data.name], rest.coords, name=data.name)


def _seasons(samples: Samples, seen: Array, season: str) -> tuple[Array, Array, Array]:
    """(season, row) weights that sum to 1, each row's month of the season, and the stamps."""
    dates, last = samples.need_dates(Option("season", season)), len(season) - 1
    year, month = np.divmod(months_of(samples) - INITIALS.index(season), 12)
    which = np.unique(12 * year + month, return_inverse=True)[1]
    day, length = dates.dt.day.values, dates.dt.days_in_month.values
    reach = max(1, round(samples.step * samples.days_per_year))
    # The record runs from its first row with data to its last. Only those ends can cut a season.
    first, final = np.flatnonzero(seen)[[0, -1]]
    recorded = (np.arange(samples.size) >= first) & (np.arange(samples.size) <= final)
    weights, stamps = [], []
    for number in np.unique(year):
        inside = (year == number) & (month <= last) & recorded
        if len(np.unique(month[inside])) <= last:
            continue
        start, end = np.flatnonzero(inside)[[0, -1]]
        if (start > first or day[start] <= reach) and (
            end < final or length[end] - day[end] < reach
        ):
            days = inside * length / np.bincount(which, recorded).clip(1)[which]
            weights.append(days / days.sum())
            stamps.append(_first_day(dates.values[inside & (month == len(season) // 2)][0]))
    if not weights:
        raise InputError(
            Option("season", season),
            f" finds no whole season from {dates.values[0]} to {dates.values[-1]}. Give monthly "
            "or finer samples that cover one, such as December to February for ",
            Advice("season", "DJF"),
            ".",
        )
    return np.array(weights), month, np.array(stamps)


def _first_day(date: Any) -> Any:
    if isinstance(date, np.datetime64):
        return date.astype("M8[M]").astype(date.dtype)
    return date.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def _means(block: Array, rows: Array, weights: Array, months: Array) -> Partial:
    values, seen = split_gaps(block[rows].astype(np.float64))
    count = months @ seen
    # A month that a cell never shows is given the mean of the others.
    overall = values.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    usual = months.T @ np.where(count > 0, months @ values / np.maximum(count, 1), overall)
    share = weights @ seen
    anomaly = weights @ (values - usual * seen) / np.where(share > 0, share, np.nan)
    return Partial(cells=((weights @ usual + anomaly).T,))
