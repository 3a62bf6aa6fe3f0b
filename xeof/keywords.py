"""The keywords that methods share: their types, their defaults and their documentation."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

import numpy as np
import xarray as xr

type Each[T] = T | Mapping[Any, T]
"""One value for all the variables of a Dataset, or a value for each."""
Dims = Hashable | Sequence[Hashable] | None
Mask = Each[str | xr.DataArray | None]
Helpers = xr.DataArray | Sequence[xr.DataArray] | Mapping[Any, xr.DataArray] | None
Noises = Each[float | str | xr.DataArray | None]


class LoadKeywords(TypedDict, total=False):
    dim: Dims
    weights: Each[str | xr.DataArray | None]
    mask: Mask
    transform: Each[Literal["log"] | None]


class CurveKeywords(LoadKeywords, total=False):
    basis: Literal["fourier", "bspline"] | None
    n_basis: int | None
    period: Any
    smoothing: Each[float | None]


class BaselineKeywords(LoadKeywords, total=False):
    center: Each[bool]
    standardize: Each[bool]
    anomaly: Each[Literal["month", "dayofyear", "harmonic"] | None]
    base_period: Each[tuple[Any, Any] | slice | None]
    detrend: Each[bool]


class EofKeywords(BaselineKeywords, total=False):
    season: str | None
    band: Each[tuple[Any, Any] | None]
    remove_global_mean: Each[bool]
    region: Each[tuple[float, float, float, float] | None]
    by: Hashable


class HoldoutKeywords(BaselineKeywords, total=False):
    validation: Literal["clouds", "random"] | Each[xr.DataArray] | None
    seed: int
    tol: float | None
    max_iter: int | None
    progress: bool | None


class FillKeywords(HoldoutKeywords, EofKeywords, total=False):
    bounds: Each[tuple[float | None, float | None] | None]
    min_coverage: Each[float]
    max_gap: Each[int | str | timedelta | np.timedelta64 | None]


class CombiningKeywords(FillKeywords, total=False):
    background: Helpers
    merge: Hashable
    noise: Noises


DEFAULTS = dict(
    weights="auto",
    center=True,
    standardize=False,
    detrend=False,
    remove_global_mean=False,
    seed=0,
    min_coverage=0.0,
)
"""All the others are None."""
BASELINE_PARAMETERS = """\
dim : str or tuple of str, optional
    The sample dimension, found by CF attributes, type or name if not given. A tuple such as
    ``("member", "time")`` pools samples.
weights : "auto", None or DataArray
    Cell areas. "auto" takes stated areas, else those of the bounds or of the grid's spacing, and
    multiplies them by the thickness of any layers.
center : bool
    Remove each cell's mean.
standardize : bool
    Divide each cell by its standard deviation.
anomaly : "month", "dayofyear" or "harmonic", optional
    Remove each cell's climatology. "harmonic" is its mean and three annual harmonics.
base_period : (start, end), optional
    The dates that the mean or the climatology is taken over, such as ``("1991", "2020")``.
detrend : bool
    Remove each cell's linear trend.
mask : DataArray, optional
    True where the field is analysed. It may vary in time.
transform : "log", optional
    Analyse the natural log. For a Dataset, each keyword from `weights` to this one may be a dict
    by variable."""
SHARED_PARAMETERS = f"""\
{BASELINE_PARAMETERS}
season : str, optional
    Analyse the means of a run of months, such as "DJF": whole seasons only, weighted by days.
band : (shortest, longest), optional
    Keep only these periods of the anomalies: durations such as ``("20D", "100D")``, or numbers of
    samples. Either may be None. For a Dataset, this and the next two may be dicts by variable.
remove_global_mean : bool
    Remove from each image the area-weighted mean anomaly of all cells, even outside `region`.
region : (west, east, south, north), optional
    Find the modes of this box alone. Outside it the patterns are regressions on the PCs.
by : str, optional
    Fit each label of this dimension on its own, and return a `xeof.Grouped` of the results."""
FILLING_PARAMETERS = """\
bounds : (low, high), optional
    Limits for filled values. Either may be None, and ``(None, None)`` is no limit. By default, the
    declared valid range and the sign, as far as all observations keep to them. For a Dataset, this
    and the next three may be dicts by variable.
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
COMBINING_PARAMETERS = """\
background : DataArray, or a list, dict or Dataset of them, optional
    Complete fields that say something about the gaps, such as a model run. They may have any grid,
    time step and units. How far to trust them is learnt on held-out values.
merge : str, optional
    A dimension of sensors, which become one field. Their biases against the first and their noises
    are estimated, and reported in `sensors`.
noise : float, DataArray or str, optional
    The standard error of each observation, or the name of the variable that holds it. Under a log
    it is in natural-log units. With this or `merge`, `filled` is the best estimate at observations
    too. For a Dataset it may be a dict by variable."""


def by_variable(option: Any, name: str, names: Sequence[Hashable]) -> list[Any]:
    """An option's value for each variable. One that a dict leaves out gets the default."""
    if not isinstance(option, Mapping):
        return [option] * len(names)
    if not set(option) <= set(names):
        raise ValueError(
            f"{name} names {list(option)}, but the variables analysed are {list(names)}. "
            f"For example: {name}={{{names[0]!r}: ...}}."
        )
    return [option.get(own, DEFAULTS.get(name)) for own in names]
