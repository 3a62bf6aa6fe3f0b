"""The result of functional PCA."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from xeof.curves.fit import FpcaFit, stacked
from xeof.curves.harmonics import Harmonics
from xeof.curves.result import CurveResult
from xeof.curves.scores import modal_fields, project, signs_of
from xeof.fields.labels import describe
from xeof.parameters import Data, checked, choice, whole
from xeof.plots.curves import fpca_summary
from xeof.plots.types import Figure
from xeof.records import Rotation
from xeof.results import Facts, ModalResult


class FPCAResult(CurveResult[Data], ModalResult[Data], of=FpcaFit):
    """Harmonics and scores. `mean + xr.dot(pcs, patterns, dim="mode")` rebuilds the curves.

    A score is the integral of (curve - mean) times a harmonic.
    """

    fit: FpcaFit

    @property
    def harmonics(self) -> Data:
        """(mode, dim): the eigenfunctions, whose squares integrate to 1 (less under a penalty)."""
        return self.fit.layout.wrap(self.fit.modes.vectors, "harmonics")

    @property
    def vectors(self) -> Data:
        """The harmonics, by the name that other results use."""
        return self.harmonics

    @property
    def rotation(self) -> xr.DataArray:
        """(unrotated_mode, mode): the orthogonal matrix that `rotate` applied."""
        if self.fit.modes.rotation is None:
            raise AttributeError("These harmonics are not rotated. Call rotate() first.")
        return self.fit.layout.array(self.fit.modes.rotation.matrix, "rotation")

    @checked(method=choice("varimax"))
    def rotate(self, method: Literal["varimax"] = "varimax", n: int | None = None) -> Self:
        """A result with the leading `n` harmonics rotated, by default all, and sorted by variance.

        As in R's fda, the harmonics are not scaled, and there is no Kaiser normalisation. The
        reconstruction does not change.
        """
        fit, old, n = self.fit, self.fit.modes, int(n or self.n)
        if old.rotation:
            raise ValueError("These harmonics are already rotated. Rotate the original result.")
        whole(1, self.n, example=self.n).check("n", n, "rotate")
        vectors, variance = stacked(fit.harmonics_coefficients), old.variance.values.astype(float)
        modes, matrix = Harmonics(vectors, np.diag(variance)), np.eye(self.n)
        matrix[:n, :n] = Harmonics(vectors[:n], np.diag(variance[:n])).varimax(fit.frame.basis)
        matrix *= signs_of(fit, modes.turned(matrix), fit.basis_points.values)
        labelled = xr.Variable(
            ["unrotated_mode", "mode"], matrix, describe("varimax rotation", "1")
        )
        turn, scores = Rotation(method, n, None, labelled), old.scores.values @ matrix
        turned = modal_fields(
            fit, modes.turned(matrix), scores, fit.scale, old.total_variance, turn
        )
        layout = fit.layout.with_coords({"unrotated_mode": fit.layout.coords["mode"].values})
        return type(self)(replace(fit, layout=layout, **turned))

    def reconstruct(
        self, n: int | xr.DataArray | None = None, pcs: xr.DataArray | None = None
    ) -> Data:
        """The curves from the leading `n` modes, in the input's units.

        `pcs`, which may also come first, stands in for the fitted PCs.
        """
        fit, (pcs, last) = self.fit, self._chosen_pcs(n, pcs)
        pcs = pcs.transpose(..., "mode")
        numbers, values = pcs["mode"].values, pcs.values
        used = numbers <= last
        present = np.where(np.isnan(values).any(axis=-1, keepdims=True), np.nan, 1)
        maps = np.concatenate([present, values[..., used]], axis=-1)
        patterns = stacked(fit.patterns_coefficients)[numbers[used] - 1]
        terms = np.concatenate([stacked(fit.mean_coefficients)[None], patterns])
        space = {dim: size for dim, size in pcs.sizes.items() if dim != "mode"}
        designs = fit.frame.design @ terms.transpose(1, 2, 0)
        across = pcs.coords.to_dataset().drop_dims("mode").coords
        layout = fit.layout.with_coords(across, fit.layout.parts[0].space)
        return layout.wrap(self._fields(designs, [maps] * len(designs), space), fresh=True)

    def project(self, other: Data) -> xr.DataArray:
        """The PCs of new curves, which may have other gaps, points or years."""
        return project(self.fit, other)

    def plot(self, modes: Any = None) -> Figure:
        """The mean curve plus and minus a multiple of each harmonic, and maps of a grid's PCs."""
        return fpca_summary(self.fit, self.fit.frame.coord, self.fit.mean, modes)

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        rotated = ", varimax" if self.fit.modes.rotation else ""
        return f"xeof fpca: {self.n} harmonic{'s' * (self.n > 1)}{rotated}"

    def _facts(self) -> Facts:
        facts = super()._facts()
        if self.fit.harmonic_smoothing:
            facts["harmonic smoothing"] = f"{self.fit.harmonic_smoothing:.3g}"
        return facts | {"variance": self._shares()}
