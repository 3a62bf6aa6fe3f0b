"""Directions as unit vectors, in which 359 and 1 degrees lie side by side, and back again."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.limits import GIVEN, Possible
from xeof.fields.cf.marks import matches

COMPONENTS = ["cos", "sin"]
STARTS = (0, -0.5, -0.25, -1)
"""In turns: where a convention may begin. The first that holds the data is taken."""
ROUNDING = 1e-4
"""In turns."""
UNIFORM = math.pi**2 / 3
"""The variance of the error of a direction about which nothing is known."""
WIDEST = 0.4999
"""In turns, on either side: an interval of a full turn would have equal ends, like one of none."""


def full_turn(variable: xr.DataArray) -> float | None:
    """One turn in the variable's units, if it is a direction."""
    units, standard = (variable.attrs.get(key) for key in ("units", "standard_name"))
    if matches(rules.DIRECTIONS, standard):
        units = units or "degree"
    elif not matches(rules.BEARINGS, units):
        names = (variable.name, variable.attrs.get("long_name"))
        if standard or not any(matches(rules.DIRECTION_NAMES, name) for name in names):
            return None
    return turn_in(units)


def turn_in(units: Any) -> float | None:
    """One turn, if these are the units of an angle."""
    return next((turn for pattern, turn in rules.TURNS.items() if matches(pattern, units)), None)


class Direction(NamedTuple):
    """How a variable's angles become vectors, whose components lie along `dim`."""

    dim: str
    start: float
    turn: float
    """The angles run from `start` to `start + turn`."""
    attrs: dict[Hashable, Any]

    @classmethod
    def of(
        cls,
        variable: xr.DataArray,
        turn: float,
        dim: str,
        extremes: tuple[float, float],
        possible: Possible,
    ) -> Direction | None:
        """None if the user's bounds leave the angles no way round the circle."""
        (low, high, reason), (least, most) = possible, extremes
        given, slack = reason == GIVEN, ROUNDING * turn
        low, span = (0.0, math.inf) if low is None or high is None else (low, high - low)
        if given and span < turn - slack:
            return None
        starts = [low] * (abs(span - turn) <= slack) + [share * turn for share in STARTS]
        holding = (own for own in starts if own - slack <= least and most <= own + turn + slack)
        start = low if given and span <= turn + slack else next(holding, -turn / 2 * (least < 0))
        attrs = {key: own for key, own in variable.attrs.items() if key not in rules.STALE_ATTRS}
        return cls(dim, float(start), turn, attrs)

    def doubled(self, angles: xr.DataArray, axis: int = 0) -> xr.DataArray:
        """A view of the angles, once for each component."""
        both = angles.expand_dims({self.dim: COMPONENTS}, axis)
        both.encoding = angles.encoding
        return both

    def vectors(self, doubled: xr.DataArray) -> xr.DataArray:
        """The unit vectors of `doubled` angles."""
        phases = xr.Variable(self.dim, np.array([0, math.pi / 2], doubled.dtype))
        values: Any = np.cos(doubled.variable * (math.tau / self.turn) - phases)
        vectors = doubled.copy(deep=False, data=values.data)
        title = self.attrs.get("long_name", doubled.name or "the direction")
        vectors.attrs, vectors.encoding = {"long_name": f"unit vector of {title}", "units": "1"}, {}
        return vectors

    def components(self, vectors: xr.Variable) -> tuple[Any, Any]:
        return vectors.isel({self.dim: 0}), vectors.isel({self.dim: 1})

    def angles(self, vectors: xr.Variable) -> xr.Variable:
        """Where vectors of any length point."""
        cos, sin = self.components(vectors)
        return self.wrapped(np.arctan2(sin, cos) * (self.turn / math.tau))

    def wrapped(self, angles: Any) -> xr.Variable:
        """In the variable's convention, and with its attributes."""
        own = (angles - self.start) % self.turn + self.start
        # Rounding can land on the end of the turn, or in float32 just beyond either end.
        inside = self.start + 1e-7 * abs(self.start)
        own = own.where(~((own >= self.start + self.turn) | (own < inside)), inside)
        return xr.Variable(own.dims, own.data, self.attrs)

    def filled(self, vectors: xr.Variable, given: xr.Variable) -> xr.Variable:
        """The `given` angles, untouched, with those of the `vectors` in their gaps."""
        return xr.Variable(given.dims, given.fillna(self.angles(vectors)).data, self.attrs)

    def moved(self, angles: xr.Variable, change: xr.Variable) -> xr.Variable:
        """`angles + change`. Those that do not move are untouched."""
        own = self.wrapped(angles + change).where(abs(change) > 0, angles)
        return xr.Variable(own.dims, own.data, self.attrs)

    def bound(self, angles: xr.Variable, change: xr.Variable) -> xr.Variable:
        """`moved`, to one end of an interval."""
        return self.moved(angles, change.clip(-WIDEST * self.turn, WIDEST * self.turn))

    def spread(self, squares: Any) -> Any:
        """The standard error of an angle whose vector misses by this mean square.

        The mean of unit vectors with a wrapped normal spread s misses them by 1 - exp(-s^2).
        """
        variance = -np.log1p(-np.minimum(squares, 1 - math.exp(-UNIFORM)))
        return np.sqrt(variance) * (self.turn / math.tau)

    def error(self, errors: xr.Variable) -> xr.Variable:
        """The standard error of the angles, from those of their components."""
        cos, sin = self.components(errors)
        own = self.spread(cos**2 + sin**2)
        name = str(errors.attrs["long_name"]).replace("unit vector of ", "")
        attrs = {"long_name": name, "units": self.units}
        return xr.Variable(own.dims, own.data, errors.attrs | attrs)

    @property
    def units(self) -> str:
        return str(self.attrs.get("units", "degree"))
