"""Coupled modes, with their labels."""

from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from xeof.dynamics.coupled.fit import CoupledFit, SideFit, rotate
from xeof.dynamics.coupled.pairing import SIDES
from xeof.dynamics.result import CompletedResult, listed
from xeof.engine import Array
from xeof.fields.labels import describe
from xeof.modes.projection import project, reconstruct
from xeof.parameters import Data, checked, choice
from xeof.plots.dynamics.summaries import coupled_summary, side_summary
from xeof.plots.types import Figure
from xeof.results import BaseResult, Facts

ALPHA = 0.05


class CoupledField(CompletedResult[Data], of=SideFit):
    """One field's side of coupled modes. `variance` is what each mode carries of that field.

    `vectors` are the weighted patterns at unit length: for `mca`, the singular vectors.
    """

    fit: SideFit

    @property
    def homogeneous(self) -> Data:
        """The correlation of each cell's observed anomalies with this field's PCs."""
        return self.fit.layout.wrap(self.fit.homogeneous, "homogeneous")

    @property
    def heterogeneous(self) -> Data:
        """The correlation of each cell's observed anomalies with the other field's PCs."""
        return self.fit.layout.wrap(self.fit.heterogeneous, "heterogeneous")

    def project(self, other: xr.DataArray | xr.Dataset) -> xr.DataArray:
        """The PCs of new data on this field's grid, which may be one image and have gaps."""
        return project(self.fit, other, "fit")

    def plot(self) -> Figure:
        """The leading patterns of this field, beside its PCs."""
        return side_summary(self)

    def _facts(self) -> Facts:
        basis = self.fit.basis
        return super()._facts() | ({"PCs used": str(len(basis.variance))} if basis else {})


class CoupledResult(BaseResult, of=CoupledFit):
    """Pairs of patterns in two fields, whose series go together."""

    fit: CoupledFit

    @property
    def left(self) -> CoupledField:
        """The first field's `patterns`, `pcs` and maps of correlation."""
        return CoupledField(self.fit.left)

    @property
    def right(self) -> CoupledField:
        """The same for the second field."""
        return CoupledField(self.fit.right)

    @property
    def n(self) -> int:
        """The number of modes."""
        return self.left.n

    @property
    def method(self) -> str:
        """Either "mca" or "cca"."""
        return self.left.method

    @property
    def singular_values(self) -> xr.DataArray:
        """For `mca`, the covariance of each mode's two scores. For `cca`, their correlation."""
        values = self.fit.covariance if self.method == "mca" else self.fit.pc_correlation
        return self._by_mode(values, "singular_values", "singular value", None)

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """Each mode's squared covariance, over the sum of that between all pairs of cells."""
        shares = self.fit.covariance**2 / self.fit.total_squared_covariance
        return self._by_mode(shares, "squared_covariance_fraction", "share of squared covariance")

    @property
    def pc_correlation(self) -> xr.DataArray:
        """The correlation of each mode's two PCs. The fit inflates it: see `p_value`."""
        return self._by_mode(self.fit.pc_correlation, "pc_correlation", "correlation of the PCs")

    @property
    def p_value(self) -> xr.DataArray:
        """The chance of so strong a coupling, were the earlier modes all that the fields share.

        It allows for autocorrelation and for gaps that the fields share. The test runs when this is
        first read, or when the result is saved.
        """
        if self.fit.p_value is None:
            raise AttributeError(
                "Rotated modes have no test. Test first, with a.eof.mca(b).p_value."
            )
        return self.fit.layout.array(self.fit.p_value.value, "p_value")

    @property
    def significant(self) -> xr.DataArray:
        """Whether `p_value` is at most 0.05."""
        return (self.p_value <= ALPHA).rename("significant").drop_attrs(deep=False)

    def predict(
        self,
        left: xr.DataArray | xr.Dataset | None = None,
        *,
        right: xr.DataArray | xr.Dataset | None = None,
    ) -> Any:
        """The right field that goes with new data of the left, or the reverse, in its own units.

        The new data are projected, and may have gaps. The other side's PCs follow by regression.

        >>> import xeof
        >>> wave = xeof.datasets.travelling_wave()["truth"]
        >>> wave[:, :4].eof.mca(wave[:, 4:], 2).predict(wave[-1, :4]).sizes
        Frozen({'lat': 4, 'lon': 24})
        """
        given = left if right is None else right
        if given is None or (left is not None and right is not None):
            raise ValueError("Give one field, as in predict(new_left) or predict(right=new_right).")
        way = 1 if right is None else -1
        known, wanted = self.fit.sides[::way]
        own, other = np.arange(2 * self.n).reshape(2, -1)[::way]
        correlations = self.fit.correlations[own]
        slopes = np.linalg.lstsq(correlations[:, own], correlations[:, other])[0]
        pcs = project(known, given, "fit")
        return reconstruct(wanted, pcs.copy(data=pcs.values @ slopes))

    @checked(method=choice("varimax", "promax"))
    def rotate(
        self,
        method: Literal["varimax", "promax"] = "varimax",
        n: int | None = None,
        *,
        power: float = 4,
    ) -> Self:
        """A result with the leading `n` modes of both fields rotated together, by default all.

        Reconstructions and predictions stay the same.
        """
        return type(self)(rotate(self.fit, method, n, power))

    def plot(self) -> Figure:
        """A one-page summary: the leading pairs of patterns, beside their PCs."""
        return coupled_summary(self)

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        return self.left.heading

    def _by_mode(self, values: Array, name: str, title: str, units: str | None = "1") -> Any:
        dtype = np.result_type(*(side.modes.variance.dtype for side in self.fit.sides))
        variable = xr.Variable("mode", values.astype(dtype), describe(title, units))
        return self.fit.layout.array(variable, name)

    def _facts(self) -> Facts:
        facts: Facts = {"shared samples": f"{self.fit.n_samples:,}"}
        for name, side in zip(SIDES, (self.left, self.right), strict=True):
            facts |= {f"{name} {key}": fact for key, fact in side._facts().items()}
        facts["squared covariance"] = listed(self.squared_covariance_fraction.values, ".1%")
        facts["PC correlation"] = listed(self.fit.pc_correlation, ".2f")
        return facts
