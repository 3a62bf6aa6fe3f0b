"""The values that a variable can take, to which estimates of it are held."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xeof.messages import Advice, InputError, Option

GIVEN, DECLARED, SIGN = "as given", "as declared", "by the sign of the observations"
ROUNDING = 1e-6
"""Unpacked values may pass their limit by this share of it."""


class Possible(NamedTuple):
    """The least and the greatest value, each None if there is no limit."""

    low: float | None
    high: float | None
    reason: str

    @classmethod
    def given(cls, bounds: Any, log: bool) -> Possible:
        """By the keyword `bounds`."""
        low, high = (None if end is None or np.isinf(end) else float(end) for end in bounds)
        if log and high is not None and high <= 0:
            fault = " leaves no value that has a log. Allow some, as in "
            raise InputError(Option("bounds", bounds), fault, Advice("bounds", (0.01, 100)), ".")
        return cls(low, high, GIVEN)

    @classmethod
    def found(
        cls, declared: tuple[float, float], extremes: tuple[float, float], dtype: np.dtype
    ) -> Possible:
        """On each side the nearer of 0 and the declared limit, of those that no value passes."""
        low, below = _floor(declared[0], extremes[0], dtype)
        high, above = _floor(-declared[1], -extremes[1], dtype)
        reason = " and ".join(dict.fromkeys(filter(None, (below, above))))
        return cls(low, high and -high, reason)

    def __str__(self) -> str:
        ends = {"at least": self.low, "at most": self.high}
        text = " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)
        return f"{text}, {self.reason}" if text else "none"

    def imposed(self, estimate: xr.Variable, observed: xr.Variable, space: Any) -> xr.Variable:
        """New images, filled. One that passes an inferred limit is not held to it."""
        for end, sign in ((self.low, 1), (self.high, -1)):
            if end is not None:
                outside = sign * (estimate - end) < 0
                if self.reason != GIVEN:
                    passed = sign * (observed - end) < -ROUNDING * abs(end)
                    outside = outside & ~passed.any(list(space))
                estimate = estimate.where(~outside, end)
        return observed.fillna(estimate)


def _floor(declared: float, least: float, dtype: np.dtype) -> tuple[float | None, str]:
    holds = abs(declared) < float(np.finfo(dtype).max) and least >= declared - ROUNDING * abs(
        declared
    )
    if least >= 0 and not (holds and declared >= 0):
        return 0.0, SIGN
    if not holds:
        return None, ""
    # The nearest number of the data's type may lie outside.
    own = dtype.type(declared)
    own = np.nextafter(own, dtype.type(np.inf)) if float(own) < declared else own
    return min(float(own), least) + 0.0, DECLARED
