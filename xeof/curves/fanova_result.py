"""The result of functional ANOVA."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.curves.fit import GROUP, FanovaFit, stacked
from xeof.curves.result import CurveResult
from xeof.fields.labels import Maps
from xeof.parameters import Data, checked
from xeof.plots.curves import fanova_summary
from xeof.plots.types import Figure
from xeof.results import Facts


class FANOVAResult(CurveResult[Data], of=FanovaFit):
    """Each smoothed curve as `mean` + its group's `effects` + `residuals`."""

    fit: FanovaFit

    @property
    def effects(self) -> Data:
        """(group, dim): each group's curve less `mean`. They sum to zero at every point."""
        return self._named(self.fit.layout.wrap(self.fit.effects, "effects"))

    @property
    def effects_error(self) -> Data:
        """(group, dim): the standard error of `effects`, from the variance pooled over groups."""
        return self._named(self.fit.layout.wrap(self.fit.effects_error, "effects_error"))

    @property
    def fitted(self) -> Data:
        """(group, dim): each group's mean curve, which is `mean + effects`."""
        return self._named(self.fit.layout.wrap(self.fit.fitted, "fitted"))

    @property
    def residuals(self) -> Data:
        """Each smoothed curve less the fitted curve of its group."""
        fit = self.fit
        fitted = stacked(fit.fitted_coefficients)[fit.curve_group.values]
        maps = np.moveaxis(stacked(fit.smoothed_coefficients) - fitted, -2, 0)
        fields = self._fields(fit.frame.design, list(maps), in_data_units=False)
        for part, field in zip(fit.layout.parts, fields, strict=True):
            field.attrs = part.described("residual of {}")
        return fit.layout.wrap(fields, "residuals", fresh=True)

    @property
    def f(self) -> Data:
        """The classical F ratio at each point."""
        return self.fit.layout.wrap(self.fit.f, "f")

    @property
    def r_squared(self) -> Data:
        """The share of the variance between curves that the groups explain, at each point."""
        return self.fit.layout.wrap(self.fit.r_squared, "r_squared")

    @property
    def p_value(self) -> float:
        """How often shuffled labels give as large a maximum of F, counting the real ones once."""
        return self.fit.p_value

    @property
    def group_sizes(self) -> xr.DataArray:
        """The number of curves analysed in each group."""
        return self._named(self.fit.layout.array(self.fit.group_size, "group_size"))

    @property
    def n_unlabelled(self) -> int:
        """The number of curves left out for having no group, whether or not they have data."""
        return self.fit.n_unlabelled

    def evaluate(self, at: Any, member: str | None = None) -> Data:
        """`effects`, or else `fitted`, `mean` or `smoothed`, at any positions along the dimension.

        Periodic curves repeat, and others are NaN beyond the data.
        """
        return self._named(super().evaluate(at, member))

    @checked()
    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The lower and upper pointwise confidence bands of `effects`, from Student's t."""
        lower, upper = self._bands(level)
        wrap = self.fit.layout.wrap
        return self._named(wrap(lower, "lower")), self._named(wrap(upper, "upper"))

    @checked()
    def critical_f(self, level: float = 0.95) -> float:
        """The F that the maximum stays under in a share `level` of the permutations.

        Points where `f` is above it differ between groups, allowing for having looked at them all.
        """
        shuffled = np.sort(self.fit.shuffled_f.values)
        rank = int(np.ceil(level * (len(shuffled) + 1) - 1e-9))
        return float(shuffled[rank - 1]) if 0 < rank <= len(shuffled) else np.inf

    def plot(self) -> Figure:
        """The effects with their bands, each group's curve against the mean, and F."""
        fit, (lower, upper) = self.fit, self._bands(0.95)
        return fanova_summary(
            fit.layout,
            fit.frame.coord,
            {"effects": fit.effects, "lower": lower, "upper": upper}
            | {"fitted": fit.fitted, "mean": fit.mean, "f": fit.f},
            fit.layout.coords[GROUP].rename(fit.groups),
            self.critical_f(0.95),
            fit.p_value,
        )

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        return f"xeof fanova: {self.fit.group_size.size} groups by {self.fit.groups}"

    def _facts(self) -> Facts:
        fit = self.fit
        sizes = zip(fit.layout.coords[GROUP].values, fit.group_size.values, strict=True)
        groups = [f"{label} ({size:,})" for label, size in sizes]
        shares, count = stacked(fit.r_squared), fit.shuffled_f.size
        units = f"{fit.n_units:,} {'blocks' if fit.blocked else 'curves'}"
        test = f"p = {fit.p_value:.3g}, from {count:,} permutations of {units} taken as independent"
        return super()._facts() | {
            "groups": ", ".join(groups[:8]) + ", ..." * (len(groups) > 8),
            "R squared": f"{np.nanmin(shares):.2f} to {np.nanmax(shares):.2f}",
            "largest F": f"{np.nanmax(stacked(fit.f)):.3g}" + f"; {test}" * (count > 0),
        }

    def _bands(self, level: float) -> tuple[Maps, Maps]:
        from scipy.special import stdtrit

        fit = self.fit
        multiple = float(stdtrit(fit.n_units - fit.group_size.size, (1 + level) / 2))

        def band(side: str, sign: int) -> Maps:
            name, ends = f"{side} {100 * level:g}% limit of the group effect on {{}}", []
            for part, own, error in zip(
                fit.layout.parts, fit.effects, fit.effects_error, strict=True
            ):
                ends.append(own + sign * multiple * error)
                ends[-1].attrs = part.described(name)
            return tuple(ends)

        return band("lower", -1), band("upper", 1)

    def _named(self, member: Any) -> Any:
        return member.rename({GROUP: self.fit.groups}) if GROUP in member.dims else member
