"""The record of the tests. The members of `Significance` with these names define its fields."""

from dataclasses import dataclass
from typing import ClassVar

import xarray as xr

from xeof.fields.labels import Maps
from xeof.records import Fit


@dataclass(frozen=True, eq=False)
class SignFlips:
    count: int
    p_value: xr.Variable
    significant: xr.Variable
    tested_fraction: xr.Variable
    null_fraction: xr.Variable


@dataclass(frozen=True, eq=False)
class Bootstrap:
    count: int
    block: int
    variance_interval: xr.Variable
    fraction_interval: xr.Variable
    congruence: xr.Variable
    pattern_interval: Maps


@dataclass(frozen=True, eq=False, kw_only=True)
class SignificanceFit(Fit):
    kind: ClassVar[str] = "significance"
    method: str
    alpha: float
    cells: int
    gappy: bool
    variance: xr.Variable
    variance_fraction: xr.Variable
    observed_variance_fraction: xr.Variable
    effective_samples: xr.Variable
    north_error: xr.Variable
    separated: xr.Variable
    sign_flips: SignFlips | None
    bootstrap: Bootstrap | None
