"""The records of propagating modes."""

from dataclasses import dataclass
from typing import ClassVar

import xarray as xr

from xeof.dynamics.fit import CompletedFit
from xeof.engine import Array
from xeof.fields.labels import Maps
from xeof.records import Eofs


@dataclass(frozen=True, eq=False, kw_only=True)
class ComplexFit(CompletedFit):
    """`modes` are the real parts. NetCDF has no complex numbers."""

    kind: ClassVar[str] = "complex"
    imaginary: Eofs
    period: xr.Variable


@dataclass(frozen=True, eq=False, kw_only=True)
class POPFit(ComplexFit):
    kind: ClassVar[str] = "pop"
    damping_time: xr.Variable
    imaginary_matrix: Array
    """That part of the basis's matrix."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtendedFit(CompletedFit):
    """Its patterns and vectors have a `lag`, and its series are NaN where no window begins."""

    kind: ClassVar[str] = "extended"
    window_mean: Maps
    """(lag, *space): the mean anomaly of the windows, which was removed too."""
    period: xr.Variable
    pairs: tuple[int, ...]
    """The number of the first mode of each."""
