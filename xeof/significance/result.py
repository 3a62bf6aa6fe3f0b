"""What `Result.significance` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.files.saved import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Significance(Stored, kind="significance"):
    """Three tests of each mode: is it more than noise, is it distinct, and how well is it known?

    The members of a test that was left out raise an AttributeError.
    """

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the variance, as in the result."""
        return self.state["variance_fraction"]

    @property
    def observed_variance_fraction(self) -> xr.DataArray:
        """The share of the variance of the observed values that each mode explains."""
        return self.state["observed_variance_fraction"]

    @property
    def effective_samples(self) -> xr.DataArray:
        """The number of independent samples that each PC is worth."""
        return self.state["effective_samples"]

    @property
    def north_error(self) -> xr.DataArray:
        """The standard error of each eigenvalue, by North's rule."""
        return self.state["north_error"]

    @property
    def separated(self) -> xr.DataArray:
        """Whether a mode's eigenvalue, give or take `north_error`, is clear of its neighbours'."""
        return self.state["separated"]

    @property
    def p_value(self) -> xr.DataArray:
        """The chance that unrelated cells give the mode of this number as large a share."""
        return self._of_test("p_value", "permutations")

    @property
    def significant(self) -> xr.DataArray:
        """Whether `p_value` is at most `alpha` for this mode and for all before it."""
        return self._of_test("significant", "permutations")

    @property
    def n_significant(self) -> int:
        """How many of the leading modes are `significant`."""
        return int(self.significant.sum())

    @property
    def tested_fraction(self) -> xr.DataArray:
        """The test statistic: each mode's share when the data are refitted like a surrogate."""
        return self._of_test("tested_fraction", "permutations")

    @property
    def null_fraction(self) -> xr.DataArray:
        """The share that `tested_fraction` must exceed."""
        return self._of_test("null_fraction", "permutations")

    @property
    def variance_interval(self) -> xr.DataArray:
        """(quantile, mode): bootstrap limits of the eigenvalues.

        A gap filler's are those of the filled field, which varies less than the true one.
        """
        return self._of_test("variance_interval", "resamples")

    @property
    def fraction_interval(self) -> xr.DataArray:
        """(quantile, mode): bootstrap limits of the shares of variance."""
        return self._of_test("fraction_interval", "resamples")

    @property
    def pattern_interval(self) -> Any:
        """(quantile, mode, *space): bootstrap limits of the patterns, cell by cell."""
        maps = {
            name: self._of_test("pattern_interval" + suffix, "resamples")
            for name, suffix in self.settings["variables"]
        }
        return xr.Dataset(maps) if self.settings["variables"][0][1] else maps.popitem()[1]

    @property
    def congruence(self) -> xr.DataArray:
        """The median cosine between a pattern and its match in a resample: 1 if it is stable."""
        return self._of_test("congruence", "resamples")

    def plot(self) -> Figure:
        """The shares of variance with their errors, and beside those of the surrogates."""
        from xeof.plots.significance import significance

        return significance(self)

    @property
    def heading(self) -> str:
        n = self.state.sizes["mode"]
        return f"xeof significance of {self.settings['method']}: {n} mode{'s' * (n > 1)}"

    def facts(self) -> dict[str, str]:
        settings, facts = self.settings, {}
        if settings["permutations"]:
            facts["permutation"] = (
                f"{self.n_significant} significant at {100 * settings['alpha']:g}%, against "
                f"{settings['permutations']} surrogates of {settings['cells']:,} cells"
            )
        if settings["resamples"]:
            facts["bootstrap"] = (
                f"{100 - 100 * settings['alpha']:g}% intervals from {settings['resamples']} "
                f"resamples in blocks of {settings['block']}"
            )
        for number in self.state["mode"].values:
            facts[f"mode {number}"] = self._verdict(self.state.sel(mode=number))
        return facts

    def _verdict(self, mode: xr.Dataset) -> str:
        words = [f"{float(mode['variance_fraction']):.1%}"]
        if self.settings["resamples"]:
            words[0] += " ({:.1%} to {:.1%})".format(*np.asarray(mode["fraction_interval"]))
        if self.settings["gappy"]:
            words.append(f"{float(mode['observed_variance_fraction']):.1%} of observed")
        if self.settings["permutations"]:
            words.append(f"p = {float(mode['p_value']):.3g}")
        return ", ".join([*words, "separated" if mode["separated"] else "not separated"])

    def _of_test(self, name: str, keyword: str) -> xr.DataArray:
        if not self.settings[keyword]:
            raise AttributeError(
                f"There is no {name} without a test: use significance({keyword}=199)."
            )
        return self.state[name]
