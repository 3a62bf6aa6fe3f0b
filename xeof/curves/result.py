"""What the results of functional PCA and ANOVA share: a basis, and curves held as coefficients."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any, ClassVar, Generic

import numpy as np
import xarray as xr

from xeof.curves import axis
from xeof.curves.basis import Basis
from xeof.curves.reading import Smoothed, side_by_side
from xeof.engine import Array
from xeof.fields.layout import Part, describe
from xeof.files.saved import Stored
from xeof.modes.result import SAVED_OF_PART, Data

FUNCTION = "basis_function"


class CurveResult(Stored, Generic[Data], kind="curves"):
    """Members that are curves or fields are Datasets if the input was one."""

    curve_members: ClassVar[tuple[str, ...]] = ()
    """Those that `evaluate` offers. Each is stored with its `<name>_coefficients`."""
    new_dims: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def begin(cls, smoothed: Smoothed, **settings: Any) -> Any:
        """A result that holds the smoothed curves, for a method to add its members to."""
        curves, basis = smoothed.curves, smoothed.basis
        first: Part = curves.parts[0]
        for name in cls.new_dims:
            if name in curves.labels or name in first.dims:
                raise name_clash(name)
        settings |= {
            "dim": curves.coord.dims[0],
            "variables": [{key: getattr(p, key) for key in SAVED_OF_PART} for p in curves.parts],
            "domain": [basis.start, basis.stop],
            "reason": smoothed.reason,
            "reports": list(smoothed.reports),
        }
        result = cls(xr.Dataset(coords=curves.labels), settings)
        result.parts, result.basis, result.coord = curves.parts, basis, curves.coord
        attrs = describe("relative area of each curve", "1")
        attrs["comment"] = curves.variables[0].field.sources[0].weighting
        result.add(
            "curve_weight", list(first.space), first.scatter(curves.area, dtype=float), attrs
        )
        result.add("basis_roughness", [FUNCTION], basis.roughness, describe("roughness", None))
        if basis.spline is not None:
            knots, mixing = basis.spline
            result.add("basis_knots", ["basis_knot"], knots, describe("knots", None))
            attrs = describe("B-spline coefficients of the orthonormal basis", None)
            result.add("basis_splines", ["basis_spline", FUNCTION], mixing, attrs)
        spread = result.scatter(smoothed.coefficients)
        result.add_each("smoothed_coefficients", [*first.space, FUNCTION], spread, "curves of {}")
        return result

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        area = self.state["curve_weight"]
        return tuple(
            Part(
                **{**saved, "dims": tuple(saved["dims"])},
                space=dict(area.sizes),
                valid=np.flatnonzero(area.notnull().values),
                start=0,
                chunks=dict(area.chunksizes) or None,
            )
            for saved in self.settings["variables"]
        )

    @cached_property
    def basis(self) -> Basis:
        state, (start, stop) = self.state, self.settings["domain"]
        spline = None
        if "basis_knots" in state:
            spline = state["basis_knots"].values, state["basis_splines"].values
        return Basis(start, stop, state["basis_roughness"].values, spline)

    @cached_property
    def coord(self) -> xr.DataArray:
        """The labels that the curves run along."""
        return axis.coordinate(self.state, self.dim)

    @property
    def dim(self) -> Hashable:
        return self.settings["dim"]

    @cached_property
    def design(self) -> Array:
        """(point, function): the basis at the input's points."""
        return self.basis(axis.as_numbers(self.coord, self.coord))

    @property
    def mean(self) -> Data:
        """The mean curve."""
        return self.member("mean")

    @property
    def smoothed(self) -> Data:
        """Every curve after smoothing, with its gaps filled, in the input's units."""
        return self.evaluate(None, "smoothed")

    @property
    def weights(self) -> xr.DataArray:
        """Each curve's area, scaled to mean 1. The attribute `comment` says where it came from."""
        return self.state["curve_weight"]

    @property
    def n_curves(self) -> int:
        """The number of curves analysed."""
        return len(self.parts[0].valid)

    @property
    def n_empty(self) -> int:
        """The number of curves left out for having no data."""
        unlabelled = self.settings.get("n_unlabelled", 0)
        return prod(self.parts[0].space.values()) - self.n_curves - unlabelled

    @property
    def choices(self) -> dict[str, Any]:
        """The `basis`, `n_basis`, `period` and `smoothing` used, as keywords for another fit."""
        basis = self.basis
        penalties = [report["smoothing"] for report in self.settings["reports"]]
        by_name = dict(zip((part.name for part in self.parts), penalties, strict=True))
        return {
            "basis": "fourier" if basis.periodic else "bspline",
            "n_basis": basis.size,
            "period": basis.stop - basis.start if basis.periodic else None,
            "smoothing": by_name if len(penalties) > 1 else penalties[0],
        }

    def evaluate(self, at: Any, member: str | None = None) -> Data:
        """A member that is made of curves, at any positions along the dimension.

        By default that is `harmonics` for fpca and `effects` for fanova. Periodic curves repeat,
        and others are NaN beyond the data.
        """
        member = member or self.curve_members[0]
        if member not in self.curve_members:
            raise ValueError(f"member={member!r} must be one of {list(self.curve_members)}.")
        labels = None if at is None else axis.as_labels(at, self.coord)
        design = self.design if labels is None else self.basis(axis.as_numbers(labels, self.coord))
        if member == "smoothed":
            maps = [self.state.variables[f"smoothed_coefficients{p.suffix}"] for p in self.parts]
            curves = self.wrap(self.fields(design, [m.values for m in maps]), None, labels)
        else:
            variables = []
            for part in self.parts:
                like = self.state.variables[member + part.suffix]
                values = self.state[f"{member}_coefficients{part.suffix}"].values @ design.T
                variables.append(xr.Variable(like.dims, values.astype(like.dtype), like.attrs))
            curves = self.wrap(variables, member, labels)
        return curves.squeeze(self.dim) if at is not None and np.ndim(at) == 0 else curves

    def facts(self) -> dict[str, str]:
        basis, first = self.basis, self.parts[0]
        sizes = " x ".join(f"{size:,} {dim}" for dim, size in first.space.items())
        facts = {"curves": f"{self.n_curves:,} of {sizes}; weights: {self.weights.comment}"}
        unlabelled = self.settings.get("n_unlabelled", 0)
        if self.n_empty or unlabelled:
            counts = {"data": self.n_empty, "group": unlabelled}
            facts["left out"] = ", ".join(f"{n:,} with no {k}" for k, n in counts.items() if n)
        kind = "cubic B-splines"
        if basis.periodic:
            days = " d" * axis.is_timed(self.coord)
            kind = f"Fourier functions of period {basis.stop - basis.start:g}{days}"
        facts["basis"] = f"{basis.size} {kind} along {self.dim} ({self.settings['reason']})"
        for part, report in zip(self.parts, self.settings["reports"], strict=True):
            facts[f"smoothing of {part.name}" if part.suffix else "smoothing"] = (
                f"{report['smoothing']:.3g}, by {report['chosen_by']}: "
                f"{report['degrees_of_freedom']:.1f} degrees of freedom, "
                f"RMS misfit {report['misfit']:.2g}"
                + f", {report['gaps']:.1%} gaps" * (report["gaps"] > 0)
                + "; raise n_basis for finer detail" * self._is_cramped(report)
            )
        return facts

    def _is_cramped(self, report: Mapping[str, Any]) -> bool:
        """Whether GCV used nearly all of a basis that is much smaller than the data."""
        full = report["degrees_of_freedom"] > 0.97 * self.basis.size
        return report["chosen_by"] == "GCV" and full and 2 * self.basis.size < self.coord.size

    def add(self, name: str, dims: Sequence[Hashable], values: Array, attrs: Any) -> None:
        if name in self.state.coords or name in self.parts[0].dims:
            raise name_clash(name)
        self.state[name] = xr.Variable(dims, values, attrs)

    def add_each(
        self,
        name: str,
        dims: Sequence[Hashable],
        values: Array,
        long_name: str,
        units: str | None = None,
    ) -> None:
        """Store a (..., variable, last dim) array as one variable for each part.

        "{}" in `long_name` stands for the variable's title, and in `units` for its units.
        """
        for index, part in enumerate(self.parts):
            own = values[..., index, :].astype(
                part.dtype if dims[-1] == self.dim else float, copy=False
            )
            attrs = describe(long_name.format(part.title), units, part.units)
            self.add(name + part.suffix, dims, own, attrs)

    def add_curves(
        self, name: str, dims: Sequence[str], coefficients: Array, long_name: str, units: str | None
    ) -> None:
        """Store curves both at the input's points and as coefficients."""
        self.add_each(name, [*dims, self.dim], coefficients @ self.design.T, long_name, units)
        long_name = f"coefficients of the {long_name}"
        self.add_each(f"{name}_coefficients", [*dims, FUNCTION], coefficients, long_name)

    def stacked(self, name: str) -> Array:
        """The inverse of `add_each`."""
        return side_by_side([self.state[name + part.suffix].values for part in self.parts])

    def scatter(self, rows: Array) -> Array:
        """A (curve, ...) array as (*space, ...)."""
        return spread_out(rows, self.parts[0])

    def member(self, name: str) -> Data:
        return self.wrap([self.state.variables[name + part.suffix] for part in self.parts], name)

    def fields(
        self,
        design: Array,
        maps: Sequence[Array],
        space: Mapping[Hashable, int] | None = None,
        in_data_units: bool = True,
    ) -> list[xr.Variable]:
        """`design @ maps.T` for each variable, lazily if the input was. Maps are (*space, term)."""
        designs = np.broadcast_to(design, (len(self.parts), *design.shape[-2:]))
        fields = []
        for part, series, own in zip(self.parts, designs, maps, strict=True):
            kernel = partial(_product, part.log and in_data_units)
            part = part if space is None else replace(part, space=dict(space))
            fields.append(part.field(kernel, [self.dim], series, own))
            fields[-1].attrs = dict(part.attrs)
        return fields

    def wrap(
        self,
        variables: Sequence[xr.Variable],
        name: str | None,
        along: xr.DataArray | None = None,
        across: xr.Coordinates | None = None,
    ) -> Any:
        """Label one variable for each part. With no `name`, a DataArray takes the input's.

        `along` and `across` replace the fit's labels of the points and of the curves.
        """
        labels = self.state.coords.to_dataset()
        if along is not None:
            labels = labels.drop_dims([self.dim], errors="ignore")
            labels = labels.assign_coords({along.name: along.variable})
        if across is not None:
            labels = labels.drop_dims(self.parts[0].space, errors="ignore").assign_coords(across)
        labels = labels.drop_dims([dim for dim in labels.dims if dim not in variables[0].dims])
        if self.parts[0].suffix:
            names = (part.name for part in self.parts)
            return xr.Dataset(dict(zip(names, variables, strict=True)), labels.coords)
        return xr.DataArray(variables[0], labels.coords, name=name or self.parts[0].name)


def name_clash(name: Hashable) -> ValueError:
    return ValueError(
        f"The result uses the name {name!r}, which the data already have. Rename it, as in "
        f"da.rename({name}='my_{name}')."
    )


def spread_out(rows: Array, part: Part) -> Array:
    """`Part.scatter` in the rows' own type, and with no copy if every curve is there."""
    if len(rows) == prod(part.space.values()):
        return rows.reshape((*part.space.values(), *rows.shape[1:]))
    return part.scatter(rows, dtype=rows.dtype)


def _product(undo_log: bool, series: Array, maps: Array) -> Array:
    product = series @ maps.T
    return np.exp(product) if undo_log else product
