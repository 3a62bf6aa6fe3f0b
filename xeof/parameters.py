"""One table of what each parameter may be, which every public call is checked against."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timedelta
from functools import wraps
from numbers import Integral, Real
from textwrap import dedent
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import xarray as xr

from xeof.messages import Advice, Option, ParameterError

Function = TypeVar("Function", bound=Callable[..., Any])
Data = TypeVar("Data", xr.DataArray, xr.Dataset)
T = TypeVar("T")
Each: TypeAlias = T | Mapping[Any, T]
"""One value for all the variables of a Dataset, or a value for each."""
Dims = Hashable | Sequence[Hashable] | None
Weights = Each[str | xr.DataArray | None]
Mask = Each[str | xr.DataArray | None]
Transform = Each[Literal["log"] | None]
Anomaly = Each[Literal["month", "dayofyear"] | None]
Period = Each[tuple[Any, Any] | slice | None]
Bounds = Each[tuple[float | None, float | None] | None]
Gap = int | str | timedelta | np.timedelta64 | None
Validation = Literal["clouds", "random"] | Each[xr.DataArray] | None


class Rule(NamedTuple):
    """What a parameter must be, in words and as a test, and a value that passes."""

    wanted: str
    accepts: Callable[[Any], Any]
    example: Any
    by_variable: bool = False
    """Whether a dict may give each variable of a Dataset its own value."""

    def each(self) -> "Rule":
        return self._replace(by_variable=True)

    def check(self, name: str, value: Any, call: str = "", why: str = "") -> None:
        """Raise an error that shows a valid `call`, unless the value passes."""
        if not self.accepts(value):
            python = f"{call}({name}={self.example!r})" if call else None
            fault = f" {why or 'must be ' + self.wanted}, as in "
            raise ParameterError(
                Option(name, value), fault, Advice(name, self.example, python), "."
            )


def choice(*options: str | None) -> Rule:
    *others, last = map(repr, options)
    wanted = " or ".join(filter(None, [", ".join(others), last]))
    return Rule(wanted, lambda v: isinstance(v, str | None) and v in options, options[0])


def whole(low: int, high: float = math.inf, *, example: int) -> Rule:
    wanted = f"a whole number from {low} " + ("up" if high == math.inf else f"to {high}")
    return Rule(wanted, lambda v: _is_a(Integral, v) and low <= v <= high, example)


def number(wanted: str, test: Callable[[Any], bool], example: float) -> Rule:
    return Rule(wanted, lambda value: _is_a(Real, value) and test(value), example)


def _is_a(kind: Any, value: Any) -> bool:
    """An array of no dimensions counts as its number. A flag or a duration is no number."""
    if isinstance(value, np.ndarray | xr.DataArray) and not value.ndim:
        value = np.asarray(value)[()]
    return isinstance(value, kind) and not isinstance(value, bool | np.timedelta64)


def _is_pair(value: Any) -> bool:
    return len(value) == 2 if isinstance(value, tuple | list) else np.shape(value) == (2,)


def _are_limits(value: Any) -> bool:
    if not _is_pair(value) or not all(end is None or _is_a(Real, end) for end in value):
        return False
    low, high = value
    return (-math.inf if low is None else low) < (math.inf if high is None else high)


FLAG = Rule(
    "True or False",
    lambda v: isinstance(v, bool | np.bool_) or (_is_a(Integral, v) and v in (0, 1)),
    True,
)
SHARE = number("a share from 0 to 1", lambda v: 0 <= v <= 1, 0.05)
PENALTY = number("a number from 0 up", lambda v: 0 <= v < math.inf, 1e4)
PERIOD = Rule("a start and an end", lambda v: isinstance(v, slice) or _is_pair(v), ("1991", "2020"))
RULES = {
    "alpha": number("between 0 and 0.5", lambda v: 0 < v < 0.5, 0.05),
    "anomaly": choice("month", "dayofyear", None).each(),
    "base_period": PERIOD.each(),
    "basis": choice("fourier", "bspline", None),
    "block": whole(1, example=10),
    "bounds": Rule("a lower and a higher limit", _are_limits, (-1.8, None)).each(),
    "cells": whole(2, example=500),
    "center": FLAG.each(),
    "classic": FLAG,
    "detrend": FLAG.each(),
    "field": FLAG,
    "harmonic_smoothing": PENALTY,
    "lazy": FLAG,
    "level": number("between 0 and 1", lambda v: 0 < v < 1, 0.95),
    "max_cells": whole(2, example=5000),
    "max_gap": Rule(
        "a whole number of samples, or a duration such as '10D'",
        lambda v: (
            isinstance(v, str | timedelta | np.timedelta64) or (_is_a(Integral, v) and v >= 0)
        ),
        5,
    ).each(),
    "max_iter": whole(1, example=300),
    "min_coverage": SHARE.each(),
    "n": whole(1, example=3),
    "n_basis": whole(1, example=25),
    "permutations": whole(0, example=199),
    "power": number("from 1 to 20", lambda v: 1 <= v <= 20, 4),
    "progress": FLAG,
    "remaining": number("a share of the variance between 0 and 1", lambda v: 0 < v < 1, 0.05),
    "resamples": whole(0, example=200),
    "seed": whole(0, example=0),
    "size": whole(1, example=20),
    "smoothing": PENALTY.each(),
    "standardize": FLAG.each(),
    "threshold": number("a score from 0 up", lambda v: v >= 0, 3.5),
    "tol": number("a positive number", lambda v: v > 0, 1e-3),
    "transform": choice("log", None).each(),
    "validation": Rule(
        "'clouds', 'random' or a boolean DataArray",
        lambda v: isinstance(v, xr.DataArray | Mapping) or choice("clouds", "random").accepts(v),
        "clouds",
    ),
}
"""By name. Labelled arrays, such as `mask` and `weights`, are checked where they meet the grid."""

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
    Analyse the natural log. For a Dataset, each keyword from `weights` to this one may be a dict
    by variable."""
FILLING_PARAMETERS = """\
bounds : (low, high), optional
    Physical limits for filled values. Either may be None. For a Dataset, this and the next three
    may be dicts by variable.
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


def checked(**own: Rule) -> Callable[[Function], Function]:
    """Check a function's arguments by `RULES`, or by its `own` where a name means something else.

    None passes where it is the default. The common keywords are written into the docstring, in
    place of "{shared}" and "{filling}".
    """

    def decorate(function: Function) -> Function:
        signature, rules = inspect.signature(function), RULES | own

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            for name, given in (*zip(signature.parameters, args, strict=False), *kwargs.items()):
                if name in rules and name in signature.parameters:
                    each = rules[name].by_variable and isinstance(given, Mapping)
                    for value in given.values() if each else [given]:
                        if value is not None or signature.parameters[name].default is not None:
                            rules[name].check(name, value, function.__name__)
            return function(*args, **kwargs)

        summary, _, body = (function.__doc__ or "").partition("\n")
        body = dedent(body).replace("{shared}", SHARED_PARAMETERS)
        call.__doc__ = f"{summary}\n{body}".replace("{filling}", FILLING_PARAMETERS)
        return cast(Function, call)

    return decorate


def by_variable(
    option: Any, name: str, names: Sequence[Hashable], default: Any = None
) -> list[Any]:
    """An option's value for each variable. One that a dict leaves out gets the `default`."""
    if not isinstance(option, Mapping):
        return [option] * len(names)
    if not set(option) <= set(names):
        raise ValueError(
            f"{name} names {list(option)}, but the variables analysed are {list(names)}. "
            f"For example: {name}={{{names[0]!r}: ...}}."
        )
    return [option.get(own, default) for own in names]
