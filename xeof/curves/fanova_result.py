"""The result of functional ANOVA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from xeof.curves.anova import Anova
from xeof.curves.reading import Smoothed
from xeof.curves.result import CurveResult
from xeof.engine import Array
from xeof.fields.layout import describe
from xeof.modes.result import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GROUP = "group_label"
"""The stored dimension. The groups' own name is taken there, by the label of each curve."""


class FANOVAResult(CurveResult[Data], kind="fanova"):
    """Each smoothed curve as `mean` + its group's `effects` + `residuals`."""

    curve_members = ("effects", "fitted", "mean", "smoothed")
    new_dims = (GROUP, "permutation")

    @classmethod
    def of(
        cls, smoothed: Smoothed, fit: Anova, group: Array, labels: Array, **settings: Any
    ) -> Self:
        """`group` is each curve's position in `labels`."""
        result: Self = cls.begin(smoothed, p_value=fit.p_value, n_units=fit.n_units, **settings)
        first, dim, mean = result.parts[0], result.dim, fit.fitted.mean(axis=0)
        result.add_curves("mean", [], mean, "mean over the groups of {}", "{}")
        result.add_curves("effects", [GROUP], fit.fitted - mean, "group effect on {}", "{}")
        result.add_curves("fitted", [GROUP], fit.fitted, "group mean of {}", "{}")
        name = "standard error of the group effect on {}"
        result.add_each("effects_error", [GROUP, dim], fit.error, name, "{}")
        result.add_each("f", [dim], fit.f, "F ratio of {}", "1")
        name = "share of the variance of {} that the groups explain"
        result.add_each("r_squared", [dim], fit.r_squared, name, "1")
        attrs = describe("largest F with shuffled labels", "1")
        result.add("shuffled_f", ["permutation"], fit.shuffled_f, attrs)
        attrs = describe(f"position of each curve's group along {GROUP}, or -1", None)
        result.add("curve_group", list(first.space), first.scatter(group, -1, np.int32), attrs)
        sizes = np.bincount(group).astype(np.int32)
        result.add("group_size", [GROUP], sizes, describe("number of curves", "1"))
        result.state.coords[GROUP] = labels
        return result

    @property
    def effects(self) -> Data:
        """(group, dim): each group's curve less `mean`. They sum to zero at every point."""
        return self.member("effects")

    @property
    def effects_error(self) -> Data:
        """(group, dim): the standard error of `effects`, from the variance pooled over groups."""
        return self.member("effects_error")

    @property
    def fitted(self) -> Data:
        """(group, dim): each group's mean curve, which is `mean + effects`."""
        return self.member("fitted")

    @property
    def residuals(self) -> Data:
        """Each smoothed curve less the fitted curve of its group."""
        fitted = self.stacked("fitted_coefficients")[self.state["curve_group"].values]
        maps = np.moveaxis(self.stacked("smoothed_coefficients") - fitted, -2, 0)
        fields = self.fields(self.design, list(maps), in_data_units=False)
        for part, field in zip(self.parts, fields, strict=True):
            field.attrs = describe(f"residual of {part.title}", "{}", part.units)
        return self.wrap(fields, "residuals")

    @property
    def f(self) -> Data:
        """The classical F ratio at each point."""
        return self.member("f")

    @property
    def r_squared(self) -> Data:
        """The share of the variance between curves that the groups explain, at each point."""
        return self.member("r_squared")

    @property
    def p_value(self) -> float:
        """How often shuffled labels give as large a maximum of F, counting the real ones once."""
        return self.settings["p_value"]

    @property
    def group_sizes(self) -> xr.DataArray:
        """The number of curves analysed in each group."""
        return self._named(self.state["group_size"])

    @property
    def n_unlabelled(self) -> int:
        """The number of curves left out for having no group, whether or not they have data."""
        return self.settings["n_unlabelled"]

    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The lower and upper pointwise confidence bands of `effects`, from Student's t."""
        from scipy.special import stdtrit

        freedom = self.settings["n_units"] - self.state.sizes[GROUP]
        multiple = float(stdtrit(freedom, (1 + _checked(level)) / 2))
        bands = []
        for side, sign in (("lower", -1), ("upper", 1)):
            variables = []
            for part in self.parts:
                effects, error = (
                    self.state.variables[n + part.suffix] for n in ("effects", "effects_error")
                )
                variables.append(effects + sign * multiple * error)
                name = f"{side} {100 * level:g}% limit of the group effect on {part.title}"
                variables[-1].attrs = describe(name, "{}", part.units)
            bands.append(self.wrap(variables, side))
        return bands[0], bands[1]

    def critical_f(self, level: float = 0.95) -> float:
        """The F that the maximum stays under in a share `level` of the permutations.

        Points where `f` is above it differ between groups, allowing for having looked at them all.
        """
        shuffled = np.sort(self.state["shuffled_f"].values)
        rank = int(np.ceil(_checked(level) * (len(shuffled) + 1) - 1e-9))
        return float(shuffled[rank - 1]) if 0 < rank <= len(shuffled) else np.inf

    def plot(self) -> Figure:
        """The effects with their bands, each group's curve against the mean, and F."""
        from xeof.plots.curves import fanova_summary

        return fanova_summary(self)

    @property
    def heading(self) -> str:
        return f"xeof fanova: {self.state.sizes[GROUP]} groups by {self.settings['groups']}"

    def facts(self) -> dict[str, str]:
        sizes = zip(self.state[GROUP].values, self.state["group_size"].values, strict=True)
        groups = [f"{label} ({size:,})" for label, size in sizes]
        shares, count = self.stacked("r_squared"), self.state["shuffled_f"].size
        units = f"{self.settings['n_units']:,} {'blocks' if self.settings['blocked'] else 'curves'}"
        test = (
            f"p = {self.p_value:.3g}, from {count:,} permutations of {units} taken as independent"
        )
        return super().facts() | {
            "groups": ", ".join(groups[:8]) + ", ..." * (len(groups) > 8),
            "R squared": f"{np.nanmin(shares):.2f} to {np.nanmax(shares):.2f}",
            "largest F": f"{np.nanmax(self.stacked('f')):.3g}" + f"; {test}" * (count > 0),
        }

    def wrap(self, variables: Sequence[xr.Variable], *args: Any, **kwargs: Any) -> Any:
        return self._named(super().wrap(variables, *args, **kwargs))

    def _named(self, member: Any) -> Any:
        return member.rename({GROUP: self.settings["groups"]}) if GROUP in member.dims else member


def _checked(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level={level!r} must lie between 0 and 1, as in level=0.95.")
    return level
