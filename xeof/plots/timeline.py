"""Samples along the horizontal axis, in any calendar."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.samples import Samples
from xeof.plots.text import name_of, with_units
from xeof.plots.types import Axes

FEWEST_YEARS = 3
"""A shorter record in a model's calendar is labelled with dates, and a longer one with years."""


def time_axis(ax: Axes, samples: Samples, coord: xr.DataArray) -> Array:
    """Label the axis, and return the places of the sorted samples along their last dimension."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    length = samples.shape[-1]
    if samples.dates is None or samples.times is None:
        labels = coord.values[samples.order[:length] % length]
        rising = labels.dtype.kind in "fiu" and (np.diff(labels) > 0).all()
        ax.set_xlabel(with_units(name_of(coord), coord) if rising else f"{name_of(coord)} (number)")
        return labels if rising else np.arange(length)
    dates, years = samples.dates.values[:length], 1970 + samples.times[:length]
    if dates.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return dates
    if np.ptp(years) >= FEWEST_YEARS:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="x", useOffset=False)
        return years
    ticks = np.unique(np.linspace(0, length - 1, 4).round().astype(int))
    ax.set_xticks(years[ticks], [date_text(date, dates) for date in dates[ticks]])
    return years


def date_text(date: Any, record: Array) -> str:
    """A date, with its hour if the record has several on one day."""
    days = [str(moment)[:10] for moment in record]
    return str(date).replace("T", " ")[: 10 if len(set(days)) == len(days) else 16]
