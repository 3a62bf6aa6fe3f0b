"""The result of functional PCA."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import xarray as xr

from xeof.curves.harmonics import Harmonics
from xeof.curves.reading import Smoothed, read_curves, side_by_side, whole_number
from xeof.curves.result import FUNCTION, CurveResult, spread_out
from xeof.curves.shapes import Shapes
from xeof.curves.smoothing import Smoother, folded
from xeof.engine import Array
from xeof.fields.anomalies import variance_dtype
from xeof.fields.layout import Part, describe
from xeof.fields.matching import check_units
from xeof.modes.decomposition import chosen_pcs
from xeof.modes.result import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FPCAResult(CurveResult[Data], kind="fpca"):
    """Harmonics and scores. `mean + xr.dot(pcs, patterns, dim="mode")` rebuilds the curves."""

    curve_members = ("harmonics", "patterns", "mean", "smoothed")
    new_dims = ("mode", "unrotated_mode")

    @classmethod
    def of(cls, smoothed: Smoothed, mean: Array, modes: Harmonics, **settings: Any) -> Self:
        """`settings` are each variable's divisor `scale`, `total_variance` and the penalty."""
        result: Self = cls.begin(smoothed, **settings)
        smoothers = smoothed.smoothers
        result.add_curves("mean", [], mean, "mean of {}", "{}")
        attrs = describe("points that the smoother reads", None)
        result.add("basis_points", ["basis_point"], smoothers[0].points, attrs)
        model = side_by_side([np.vstack([s.shapes.mean, s.shapes.factors.T]) for s in smoothers])
        name = "mean and factors from which gaps in {} are filled"
        result.add_each("gap_model", ["gap_term", FUNCTION], model, name)
        modes = modes.turned(np.diag(result._signs(modes)))
        result._add_modes(modes, result.scatter(result._scores(smoothed.coefficients, modes)))
        return result

    @property
    def n(self) -> int:
        """The number of modes."""
        return self.state.sizes["mode"]

    @property
    def harmonics(self) -> Data:
        """(mode, dim): the eigenfunctions, whose squares integrate to 1 (less under a penalty)."""
        return self.member("harmonics")

    @property
    def vectors(self) -> Data:
        """The harmonics, by the name that other results use."""
        return self.harmonics

    @property
    def patterns(self) -> Data:
        """(mode, dim), in data units: the departure from the mean that goes with a PC of 1."""
        return self.member("patterns")

    @property
    def scores(self) -> xr.DataArray:
        """(*curves, mode): the integral of (curve - mean) times harmonic."""
        return self.state["scores"]

    @property
    def pcs(self) -> xr.DataArray:
        """(*curves, mode): `scores / sqrt(variance)`."""
        return self.state["pcs"]

    @property
    def variance(self) -> xr.DataArray:
        """The area-weighted variance of the scores, with divisor N - 1."""
        return self.state["variance"]

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the sum of all eigenvalues."""
        return self.state["variance_fraction"]

    @property
    def rotation(self) -> xr.DataArray:
        """(unrotated_mode, mode): the orthogonal matrix that `rotate` applied."""
        if "rotation" not in self.state:
            raise AttributeError("These harmonics are not rotated. Call rotate() first.")
        return self.state["rotation"]

    def rotate(self, method: Literal["varimax"] = "varimax", n: int | None = None) -> Self:
        """A result with the leading `n` harmonics rotated, by default all, and sorted by variance.

        As in R's fda, the harmonics are not scaled, and there is no Kaiser normalisation. The
        reconstruction does not change.
        """
        if "rotation" in self.state:
            raise ValueError("These harmonics are already rotated. Rotate the original result.")
        if not isinstance(method, str) or method != "varimax":
            raise ValueError(f"method={method!r} must be 'varimax', as in rotate('varimax', n=2).")
        n = self.n if n is None else whole_number(n, "n", 1, 2)
        if n > self.n:
            raise ValueError(f"n={n} must be from 1 to {self.n}, as in rotate(n={self.n}).")
        modes, rotation = self._modes(self.n), np.eye(self.n)
        rotation[:n, :n] = self._modes(n).varimax(self.basis)
        rotation *= self._signs(modes.turned(rotation))
        result = type(self)(self.state.drop_dims("mode"), self.settings)
        result.parts = self.parts
        result._add_modes(modes.turned(rotation), self.scores.values @ rotation)
        result.add("rotation", self.new_dims[::-1], rotation, describe("varimax rotation", "1"))
        result.state.coords["unrotated_mode"] = result.state["mode"].values
        return result

    def reconstruct(
        self, n: int | xr.DataArray | None = None, pcs: xr.DataArray | None = None
    ) -> Data:
        """The curves from the leading `n` modes, in the input's units.

        `pcs`, which may also come first, stands in for the fitted PCs.
        """
        pcs, last = chosen_pcs(self.state, n, pcs)
        pcs = pcs.transpose(..., "mode")
        numbers, values = pcs["mode"].values, pcs.values
        used = numbers <= last
        present = np.where(np.isnan(values).any(axis=-1, keepdims=True), np.nan, 1)
        maps = np.concatenate([present, values[..., used]], axis=-1)
        patterns = self.stacked("patterns_coefficients")[numbers[used] - 1]
        terms = np.concatenate([self.stacked("mean_coefficients")[None], patterns])
        across = pcs.coords.to_dataset().drop_dims("mode").coords
        space = {dim: size for dim, size in pcs.sizes.items() if dim != "mode"}
        designs = self.design @ terms.transpose(1, 2, 0)
        return self.wrap(self.fields(designs, [maps] * len(self.parts), space), None, None, across)

    def project(self, other: Data) -> xr.DataArray:
        """The PCs of new curves, which may have other gaps, points or years."""
        names = [part.name for part in self.parts]
        if self.parts[0].suffix:
            if not isinstance(other, xr.Dataset) or not set(names) <= set(other.data_vars):
                raise ValueError(f"project needs a Dataset with {names}, as in project(ds).")
            other = other[names]
        elif not isinstance(other, xr.DataArray):
            raise TypeError(f"project needs a DataArray, not {type(other).__name__}.")
        for part in self.parts:
            check_units(part, other if isinstance(other, xr.DataArray) else other[part.name])
        if self.dim not in other.dims:
            raise ValueError(
                f"The new curves must run along {self.dim!r}, but have dimensions "
                f"{list(other.dims)}. Rename theirs, as in other.rename(t={self.dim!r})."
            )
        transform = {part.name: "log" if part.log else None for part in self.parts}
        curves = read_curves(other, self.dim, None, None, transform, scale_of=self.coord)
        models, smooth = self.stacked("gap_model"), []
        for index, (variable, report) in enumerate(
            zip(curves.variables, self.settings["reports"], strict=True)
        ):
            shapes = Shapes(models[0, index], models[1:, index].T)
            points = self.state["basis_points"].values
            smoother = Smoother(self.basis, points, report["smoothing"], shapes)
            if not self.basis.covers(variable.points[variable.per_point > 0]).any():
                raise ValueError(
                    f"The new curves have no data within the fitted range of {self.dim!r}, "
                    f"{self.coord.values.min()} to {self.coord.values.max()}. Give them labels "
                    f"within it, as in other.assign_coords({self.dim}=da[{self.dim!r}])."
                )
            smooth.append(variable.smooth(smoother, folded(variable.points, smoother)))
        first: Part = curves.parts[0]
        scores = spread_out(self._scores(side_by_side(smooth), self._modes(self.n)), first)
        pcs = _standardized(scores, self.variance.values).astype(first.dtype)
        labels = curves.labels.to_dataset().drop_dims([self.dim], errors="ignore")
        labels = labels.assign_coords(mode=self.state.variables["mode"])
        return xr.DataArray(pcs, labels.coords, [*first.space, "mode"], "pcs", self.pcs.attrs)

    def plot(self, modes: Any = None) -> Figure:
        """The mean curve plus and minus a multiple of each harmonic, and maps of a grid's PCs."""
        from xeof.plots.curves import fpca_summary

        return fpca_summary(self, modes)

    @property
    def heading(self) -> str:
        rotated = ", varimax" * ("rotation" in self.state)
        return f"xeof fpca: {self.n} harmonic{'s' * (self.n > 1)}{rotated}"

    def facts(self) -> dict[str, str]:
        facts, shares = super().facts(), self.variance_fraction.values
        if self.settings["harmonic_smoothing"]:
            facts["harmonic smoothing"] = f"{self.settings['harmonic_smoothing']:.3g}"
        leading = ", ".join(f"{share:.1%}" for share in shares[:6]) + ", ..." * (self.n > 6)
        return facts | {"variance": f"{leading} ({shares.sum():.1%} in all)"}

    @property
    def _scale(self) -> Array:
        return np.array(self.settings["scale"])[:, None]

    def _modes(self, n: int) -> Harmonics:
        variance = self.variance.values[:n].astype(float)
        return Harmonics(self.stacked("harmonics_coefficients")[:n], np.diag(variance))

    def _signs(self, modes: Harmonics) -> Array:
        by_name = np.argsort([str(part.name) for part in self.parts])
        design = self.basis(self.state["basis_points"].values)
        return Harmonics(modes.vectors[:, by_name], modes.covariance).signs(design)

    def _scores(self, coefficients: Array, modes: Harmonics) -> Array:
        vectors = (modes.vectors / self._scale).reshape(len(modes.vectors), -1).T
        mean = self.stacked("mean_coefficients").ravel()
        return coefficients.reshape(len(coefficients), -1) @ vectors - mean @ vectors

    def _add_modes(self, modes: Harmonics, scores: Array) -> None:
        variance = np.diag(modes.covariance)
        patterns = modes.duals * self._scale * np.sqrt(variance)[:, None, None]
        self.add_curves("harmonics", ["mode"], modes.vectors, "harmonic of {}", None)
        self.add_curves("patterns", ["mode"], patterns, "pattern of {}", "{}")
        dims, dtype = [*self.parts[0].space, "mode"], np.result_type(*(p.dtype for p in self.parts))
        for name, values, attrs in (
            ("scores", scores, describe("PC score", None)),
            ("pcs", _standardized(scores, variance), describe("standardized PC", "1")),
            ("variance", variance, describe("variance of mode", None)),
            (
                "variance_fraction",
                variance / self.settings["total_variance"],
                describe("share of variance", "1"),
            ),
        ):
            own = variance_dtype(variance, dtype) if name == "variance" else dtype
            self.add(name, dims[-values.ndim :], values.astype(own), attrs)
        numbers = np.arange(1, len(variance) + 1, dtype=np.int32)
        self.state.coords["mode"] = ("mode", numbers, {"long_name": "mode number"})


def _standardized(scores: Array, variance: Array) -> Array:
    """The scores of a mode with no variance are only rounding, and its PCs are 0."""
    return scores / np.where(variance > 1e-14 * variance.max(), np.sqrt(variance), np.inf)
