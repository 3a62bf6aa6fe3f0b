"""The records of functional PCA and ANOVA, whose curves are coefficients in one basis."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xeof.curves.axis import as_numbers, coordinate
from xeof.curves.smoothing.basis import Basis
from xeof.engine import Array
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.records import Fit, ModalFit

FUNCTION = "basis_function"
GROUP = "group_label"
"""The stored dimension. The groups' own name is taken there, by the label of each curve."""
NEW_DIMS = (FUNCTION, "basis_knot", "basis_spline", "basis_point", "gap_term")


@dataclass(frozen=True)
class Frame:
    """A basis at the points of some data. Coefficients are (..., variable, function)."""

    layout: Layout
    basis: Basis
    coord: xr.DataArray
    """The labels that the curves run along."""

    @property
    def dim(self) -> Hashable:
        return self.coord.dims[0]

    @cached_property
    def design(self) -> Array:
        """(point, function)."""
        return self.basis(as_numbers(self.coord, self.coord))

    def each(
        self, values: Array, dims: Sequence[Hashable], long_name: str, units: str | None = None
    ) -> Maps:
        """A (..., variable, last dimension) array as one variable for each part."""
        return tuple(
            xr.Variable(
                dims,
                values[..., part.number, :].astype(
                    part.dtype if dims[-1] == self.dim else float, copy=False
                ),
                part.described(long_name, units),
            )
            for part in self.layout.parts
        )

    def at_points(
        self, values: Array, dims: Sequence[str], name: str, units: str | None = "{}"
    ) -> Maps:
        return self.each(values @ self.design.T, [*dims, self.dim], name, units)

    def coefficients(self, values: Array, dims: Sequence[str], name: str) -> Maps:
        return self.each(values, [*dims, FUNCTION], f"coefficients of the {name}")


@dataclass(frozen=True)
class Smoothing:
    """How one variable was smoothed."""

    smoothing: float
    chosen_by: str
    degrees_of_freedom: float
    misfit: float
    gaps: float


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveFit(Fit):
    layout: Layout
    domain: tuple[float, ...]
    basis_roughness: xr.Variable
    basis_knots: xr.Variable | None
    basis_splines: xr.Variable | None
    reason: str
    """Why the basis was chosen."""
    reports: tuple[Smoothing, ...]
    n_unlabelled: int
    smoothed_coefficients: Maps
    mean: Maps
    mean_coefficients: Maps

    @cached_property
    def frame(self) -> Frame:
        knots, mixing, (start, stop) = self.basis_knots, self.basis_splines, self.domain
        spline = None if knots is None or mixing is None else (knots.values, mixing.values)
        coord = coordinate(self.layout.array(self.mean[0], None), self.layout.samples.dims[0])
        return Frame(self.layout, Basis(start, stop, self.basis_roughness.values, spline), coord)

    def curves(self) -> dict[str, tuple[Maps, Maps]]:
        """By name, those that can be evaluated: their values and their coefficients."""
        return {"mean": (self.mean, self.mean_coefficients)}


@dataclass(frozen=True, eq=False, kw_only=True)
class FpcaFit(CurveFit, ModalFit):
    kind: ClassVar[str] = "fpca"
    harmonics_coefficients: Maps
    patterns_coefficients: Maps
    basis_points: xr.Variable
    gap_model: Maps
    scale: tuple[float, ...]
    """Each variable's divisor."""
    harmonic_smoothing: float

    def curves(self) -> dict[str, tuple[Maps, Maps]]:
        return {
            "harmonics": (self.modes.vectors, self.harmonics_coefficients),
            "patterns": (self.modes.patterns, self.patterns_coefficients),
            **super().curves(),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class FanovaFit(CurveFit):
    kind: ClassVar[str] = "fanova"
    groups: str
    """The name of the groups' dimension."""
    effects: Maps
    effects_coefficients: Maps
    effects_error: Maps
    fitted: Maps
    fitted_coefficients: Maps
    f: Maps
    r_squared: Maps
    shuffled_f: xr.Variable
    curve_group: xr.Variable
    group_size: xr.Variable
    p_value: float
    n_units: int
    blocked: bool

    def curves(self) -> dict[str, tuple[Maps, Maps]]:
        return {
            "effects": (self.effects, self.effects_coefficients),
            "fitted": (self.fitted, self.fitted_coefficients),
            **super().curves(),
        }


def stacked(arrays: Sequence[Any]) -> Array:
    """One for each variable, along a new last-but-one axis, with no copy of a lone array."""
    own = list(map(np.asarray, arrays))
    return own[0][..., None, :] if len(own) == 1 else np.stack(own, axis=-2)


def spread_out(rows: Array, part: Part) -> Array:
    """`Part.scatter` in the rows' own type, and with no copy if every curve is there."""
    if len(rows) == prod(part.space.values()):
        return rows.reshape((*part.space.values(), *rows.shape[1:]))
    return part.scatter(rows, dtype=rows.dtype)
