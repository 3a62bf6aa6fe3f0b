"""What the results of functional PCA and ANOVA share."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from xeof.curves.axis import as_labels, as_numbers, is_timed
from xeof.curves.fit import CurveFit, Smoothing
from xeof.engine import Array
from xeof.fields.labels import Maps
from xeof.parameters import Data, choice
from xeof.results import BaseResult, Facts, reading_facts


class CurveResult[Data: (xr.DataArray, xr.Dataset)](BaseResult):
    """Members that are curves or fields are Datasets if the input was one."""

    fit: CurveFit

    @property
    def mean(self) -> Data:
        """The mean curve."""
        return self.fit.layout.wrap(self.fit.mean, "mean")

    @property
    def smoothed(self) -> Data:
        """Every curve after smoothing, with its gaps filled, in the input's units."""
        return self.evaluate(None, "smoothed")

    @property
    def weights(self) -> xr.DataArray:
        """Each curve's area, scaled to mean 1. The attribute `comment` says where it came from."""
        return self.fit.layout.array(self.fit.layout.weights[0], "curve_weight")

    @property
    def n_curves(self) -> int:
        """The number of curves analysed."""
        return len(self.fit.layout.parts[0].valid)

    @property
    def n_empty(self) -> int:
        """The number of curves left out for having no data."""
        return prod(self.fit.layout.parts[0].space.values()) - self.n_curves - self.fit.n_unlabelled

    @property
    def choices(self) -> dict[str, Any]:
        """The `basis`, `n_basis`, `period` and `smoothing` used, as keywords for another fit."""
        basis, penalties = self.fit.frame.basis, [report.smoothing for report in self.fit.reports]
        by_name = dict(zip(self.fit.layout.names, penalties, strict=True))
        return {
            "basis": "fourier" if basis.periodic else "bspline",
            "n_basis": basis.size,
            "period": basis.stop - basis.start if basis.periodic else None,
            "smoothing": by_name if len(penalties) > 1 else penalties[0],
        }

    def evaluate(self, at: Any, member: str | None = None) -> Data:
        """`harmonics`, or else `patterns`, `mean` or `smoothed`, at any positions on the dimension.

        Periodic curves repeat, and others are NaN beyond the data.
        """
        frame, layout, known = self.fit.frame, self.fit.layout, self.fit.curves()
        member, design = member or next(iter(known)), frame.design
        choice(*known, "smoothed").check("member", member, "evaluate")
        if at is not None:
            labels = as_labels(at, frame.coord)
            design = frame.basis(as_numbers(labels, frame.coord))
            layout = layout.with_coords({labels.name: labels.variable}, [frame.dim])
        if member == "smoothed":
            maps = [own.values for own in self.fit.smoothed_coefficients]
            curves = layout.wrap(self._fields(design, maps), fresh=True)
        else:
            variables = (
                xr.Variable(like.dims, (own.values @ design.T).astype(like.dtype), like.attrs)
                for like, own in zip(*known[member], strict=True)
            )
            curves = layout.wrap(tuple(variables), member, fresh=True)
        return curves.squeeze(frame.dim) if at is not None and np.ndim(at) == 0 else curves

    def _facts(self) -> Facts:
        fit, layout, basis = self.fit, self.fit.layout, self.fit.frame.basis
        sizes = " x ".join(f"{size:,} {dim}" for dim, size in layout.parts[0].space.items())
        weighting = layout.weights[0].attrs["comment"]
        facts: Facts = {"curves": f"{self.n_curves:,} of {sizes}; weights: {weighting}"}
        if self.n_empty or fit.n_unlabelled:
            counts = {"data": self.n_empty, "group": fit.n_unlabelled}
            facts["left out"] = ", ".join(f"{n:,} with no {k}" for k, n in counts.items() if n)
        kind = "cubic B-splines"
        if basis.periodic:
            days = " d" * is_timed(fit.frame.coord)
            kind = f"Fourier functions of period {basis.stop - basis.start:g}{days}"
        facts["basis"] = f"{basis.size} {kind} along {fit.frame.dim} ({fit.reason})"
        for name, report in zip(layout.names, fit.reports, strict=True):
            facts["smoothing" + f" of {name}" * layout.is_dataset] = (
                f"{report.smoothing:.3g}, by {report.chosen_by}: "
                f"{report.degrees_of_freedom:.1f} degrees of freedom, "
                f"RMS misfit {report.misfit:.2g}"
                + f", {report.gaps:.1%} gaps" * (report.gaps > 0)
                + "; raise n_basis for finer detail" * self._is_cramped(report)
            )
        return facts | reading_facts(layout)

    def _is_cramped(self, report: Smoothing) -> bool:
        """Whether GCV used nearly all of a basis that is much smaller than the data."""
        points, size = self.fit.frame.coord.size, self.fit.frame.basis.size
        full = report.degrees_of_freedom > 0.97 * size
        return report.chosen_by == "GCV" and full and 2 * size < points

    def _fields(
        self,
        design: Array,
        maps: Sequence[Array],
        space: Mapping[Hashable, int] | None = None,
        in_data_units: bool = True,
    ) -> Maps:
        """`design @ maps.T` for each variable, lazily if the input was. Maps are (*space, term)."""
        parts, fields = self.fit.layout.parts, []
        designs = np.broadcast_to(design, (len(parts), *design.shape[-2:]))
        for part, series, own in zip(parts, designs, maps, strict=True):
            part = part if space is None else replace(part, space=dict(space))
            fields.append(part.expand([self.fit.frame.dim], series, own, in_data_units))
            fields[-1].attrs = dict(part.attrs)
        return tuple(fields)
