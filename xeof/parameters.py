"""One table of what each parameter may be, which every public call is checked against."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import wraps
from inspect import Parameter
from numbers import Integral, Real
from textwrap import dedent
from typing import Any, NamedTuple, TypeVar, cast, get_args

import numpy as np
import xarray as xr

from xeof.engine.resources import loaded_in_task
from xeof.keywords import (
    BASELINE_PARAMETERS,
    COMBINING_PARAMETERS,
    DEFAULTS,
    FILLING_PARAMETERS,
    SHARED_PARAMETERS,
)
from xeof.messages import Advice, Option, ParameterError

Function = TypeVar("Function", bound=Callable[..., Any])
Data = TypeVar("Data", xr.DataArray, xr.Dataset)


class Rule(NamedTuple):
    """What a parameter must be, in words and as a test, and a value that passes."""

    wanted: str
    accepts: Callable[[Any], Any]
    example: Any
    by_variable: bool = False
    """Whether a dict may give each variable of a Dataset its own value."""

    def each(self) -> Rule:
        return self._replace(by_variable=True)

    def check(self, name: str, value: Any, call: str = "", why: str = "", before: str = "") -> None:
        """Raise an error that shows a valid `call`, unless the value passes."""
        if not self.accepts(value):
            python = f"{call}({before}{name}={self.example!r})" if call else None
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
    return isinstance(own := _scalar(value), kind) and not isinstance(own, bool | np.timedelta64)


def _scalar(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | xr.DataArray)
    return np.asarray(value)[()] if is_array and not value.ndim else value


def _is_seed(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return not isinstance(value, bool) and bool(np.random.default_rng(_scalar(value)))
    return False


def one_seed(seed: Any) -> int:
    """A whole number from any seed that NumPy takes, for work that needs several streams."""
    return int(seed if _is_a(Integral, seed) else np.random.default_rng(seed).integers(2**31))


def _is_pair(value: Any) -> bool:
    return len(value) == 2 if isinstance(value, tuple | list) else np.shape(value) == (2,)


def _are_limits(value: Any) -> bool:
    if not _is_pair(value) or not all(end is None or _is_a(Real, end) for end in value):
        return False
    low, high = value
    return (-math.inf if low is None else low) < (math.inf if high is None else high)


def _is_band(value: Any) -> bool:
    ends = [end for end in value if end is not None] if _is_pair(value) else []
    return bool(ends) and all(
        isinstance(end, str | timedelta | np.timedelta64) or (_is_a(Real, end) and end > 0)
        for end in ends
    )


def _is_box(value: Any) -> bool:
    four = isinstance(value, tuple | list | np.ndarray) and np.shape(value) == (4,)
    return four and all(_is_a(Real, edge) for edge in value) and -90 <= value[2] <= value[3] <= 90


INITIALS = "JFMAMJJASOND" * 2
MODES_OR_SHARE = Rule(
    "a whole number from 1 up, or a share of the variance below 1",
    lambda v: (_is_a(Integral, v) and v >= 1) or is_share(v),
    3,
)
"""For the `n` of a method that takes both."""


def is_share(n: Any) -> bool:
    """Whether `n` asks for a share of the variance, and not for a number of modes."""
    return _is_a(Real, n) and bool(0 < n < 1)


FLAG = Rule("True or False", lambda v: np.ndim(v) == 0 and _scalar(v) in (None, 0, 1), True)
SHARE = number("a share from 0 to 1", lambda v: 0 <= v <= 1, 0.05)
PENALTY = number("a number from 0 up", lambda v: 0 <= v < math.inf, 1e4)
PERIOD = Rule("a start and an end", lambda v: isinstance(v, slice) or _is_pair(v), ("1991", "2020"))
RULES = {
    "alpha": number("between 0 and 0.5", lambda v: 0 < v < 0.5, 0.05),
    "anomaly": choice("month", "dayofyear", "harmonic", None).each(),
    "band": Rule("a shortest and a longest period", _is_band, ("20D", "100D")).each(),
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
    "noise": Rule(
        "a standard error from 0 up, a DataArray of them, or the name of a variable",
        lambda v: isinstance(v, str | xr.DataArray) or PENALTY.accepts(v),
        0.3,
    ).each(),
    "permutations": whole(0, example=199),
    "power": number("from 1 to 20", lambda v: 1 <= v <= 20, 4),
    "progress": FLAG,
    "remaining": number("a share of the variance between 0 and 1", lambda v: 0 < v < 1, 0.05),
    "region": Rule("west, east, south and north", _is_box, (120, 260, 20, 60)).each(),
    "remove_global_mean": FLAG.each(),
    "resamples": whole(0, example=200),
    "season": Rule(
        "the initials of 2 to 12 months in a row",
        lambda v: isinstance(v, str) and 2 <= len(v) <= 12 and v in INITIALS,
        "DJF",
    ),
    "seed": Rule("a whole number from 0 up", _is_seed, 0),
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


def checked(**own: Rule) -> Callable[[Function], Function]:
    """Check a function's arguments by `RULES`, or by its `own` where a name means something else.

    None passes where it is the default. `**keywords: Unpack[...]` are spelled out in the signature
    and always passed. Their text takes the place of "{shared}", "{filling}" and the like.
    """

    def decorate(function: Function) -> Function:
        signature, rules = _spelled_out(inspect.signature(function)), RULES | own
        needed = [p.name for p in signature.parameters.values() if p.default is p.empty]
        start = "".join(f"{name}, " for name in needed if name not in ("self", "data"))

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            for name in filter(rules.__contains__, bound.arguments):
                rule, given = rules[name], bound.arguments[name]
                for value in (
                    given.values() if rule.by_variable and isinstance(given, Mapping) else [given]
                ):
                    if value is not None or signature.parameters[name].default is not None:
                        rule.check(name, value, function.__name__, before=start)
            bound.apply_defaults()
            bound.arguments = loaded_in_task(bound.arguments)
            return function(*bound.args, **bound.kwargs)

        summary, _, body = (function.__doc__ or "").partition("\n")
        body = dedent(body).replace("{shared}", SHARED_PARAMETERS)
        body = body.replace("{baseline}", BASELINE_PARAMETERS)
        body = body.replace("{combining}", COMBINING_PARAMETERS)
        call.__doc__ = f"{summary}\n{body}".replace("{filling}", FILLING_PARAMETERS)
        call.__signature__ = signature  # type: ignore[attr-defined]
        return cast(Function, call)

    return decorate


def _spelled_out(signature: inspect.Signature) -> inspect.Signature:
    *named, last = signature.parameters.values()
    if last.kind is not Parameter.VAR_KEYWORD:
        return signature
    for name, hint in get_args(last.annotation)[0].__annotations__.items():
        named.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=hint)
        )
    return signature.replace(parameters=named)
