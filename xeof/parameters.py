"""The keywords that all methods take."""

from collections.abc import Callable, Hashable, Mapping
from textwrap import dedent
from typing import Any, TypeVar

import xarray as xr

Function = TypeVar("Function", bound=Callable[..., Any])
Weights = str | xr.DataArray | Mapping[Hashable, Any] | None
Mask = str | xr.DataArray | Mapping[Hashable, Any] | None
Transform = str | Mapping[Hashable, str | None] | None
Period = tuple[Any, Any] | slice | None

SHARED_PARAMETERS = """\
dim : str or tuple of str, optional
    The sample dimension, found by CF attributes, type or name if not given. A tuple such as
    ``("member", "time")`` pools samples.
weights : "auto", None or DataArray
    Cell areas. "auto" takes a cell-area coordinate, else cos(latitude) times the grid spacing,
    else none.
center : bool
    Remove each cell's mean.
standardize : bool
    Divide each cell by its standard deviation.
anomaly : "month" or "dayofyear", optional
    Remove each cell's climatology.
base_period : (start, end), optional
    The dates that the mean or the climatology is taken over, such as ``("1991", "2020")``.
detrend : bool
    Remove each cell's linear trend.
mask : DataArray, optional
    True where the field is analysed. It may vary in time.
transform : "log", optional
    Analyse the natural log. For a Dataset, a dict by variable, as for `weights` and `mask`."""
FILLING_PARAMETERS = """\
bounds : (low, high), optional
    Physical limits for filled values. Either may be None. For a Dataset, a dict by variable.
min_coverage : float
    Leave the gaps of an image open if less than this share of it was observed.
max_gap : int or duration, optional
    Leave a cell's gap open if it lasts more than this many samples, or if the observations on
    either side are further apart than a duration such as ``"10D"``.
validation : "clouds", "random" or DataArray, optional
    Which observations are held out to choose the settings. By default cloud shapes, or 1% of
    random points if `classic`. They are all put back for the final fit.
seed : int
    Seeds the holdout.
tol, max_iter : optional
    Stop when the misfit to the observations changes by less than this share (0.005), or if
    `classic`, the gaps by less than this many standard deviations (0.001). Warn if that takes
    more than `max_iter` iterations (100, or 300 if `classic`).
progress : bool, optional
    Show a progress bar. By default, only on a terminal or in a notebook."""


def shared_parameters(function: Function) -> Function:
    """Write the common keywords into a docstring, in place of "{shared}" and "{filling}"."""
    summary, _, body = (function.__doc__ or "").partition("\n")
    body = dedent(body).replace("{shared}", SHARED_PARAMETERS)
    function.__doc__ = f"{summary}\n{body}".replace("{filling}", FILLING_PARAMETERS)
    return function
