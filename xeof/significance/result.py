"""What `Result.significance` returns."""

from typing import Any

import xarray as xr

from xeof.plots.significance import significance
from xeof.plots.types import Figure
from xeof.results import BaseResult, Facts
from xeof.significance.fit import Bootstrap, SignFlips, SignificanceFit


class Significance(BaseResult, of=SignificanceFit):
    """Three tests of each mode: is it more than noise, is it distinct, and how well is it known?

    The members of a test that was left out raise an AttributeError.
    """

    fit: SignificanceFit

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the variance, as in the result."""
        return self.fit.layout.array(self.fit.variance_fraction, "variance_fraction")

    @property
    def observed_variance_fraction(self) -> xr.DataArray:
        """The share of the variance of the observed values that each mode explains."""
        return self.fit.layout.array(
            self.fit.observed_variance_fraction, "observed_variance_fraction"
        )

    @property
    def effective_samples(self) -> xr.DataArray:
        """The number of independent samples that each PC is worth."""
        return self.fit.layout.array(self.fit.effective_samples, "effective_samples")

    @property
    def north_error(self) -> xr.DataArray:
        """The standard error of each eigenvalue, by North's rule."""
        return self.fit.layout.array(self.fit.north_error, "north_error")

    @property
    def separated(self) -> xr.DataArray:
        """Whether a mode's eigenvalue, give or take `north_error`, is clear of its neighbours'."""
        return self.fit.layout.array(self.fit.separated, "separated")

    @property
    def p_value(self) -> xr.DataArray:
        """The chance that unrelated cells give the mode of this number as large a share."""
        return self.fit.layout.array(self._sign_flips().p_value, "p_value")

    @property
    def significant(self) -> xr.DataArray:
        """Whether `p_value` is at most `alpha` for this mode and for all before it."""
        return self.fit.layout.array(self._sign_flips().significant, "significant")

    @property
    def n_significant(self) -> int:
        """How many of the leading modes are `significant`."""
        return int(self.significant.sum())

    @property
    def tested_fraction(self) -> xr.DataArray:
        """The test statistic: each mode's share when the data are refitted like a surrogate."""
        return self.fit.layout.array(self._sign_flips().tested_fraction, "tested_fraction")

    @property
    def null_fraction(self) -> xr.DataArray:
        """The share that `tested_fraction` must exceed."""
        return self.fit.layout.array(self._sign_flips().null_fraction, "null_fraction")

    @property
    def variance_interval(self) -> xr.DataArray:
        """(quantile, mode): bootstrap limits of the eigenvalues."""
        return self.fit.layout.array(self._bootstrap().variance_interval, "variance_interval")

    @property
    def fraction_interval(self) -> xr.DataArray:
        """(quantile, mode): bootstrap limits of the shares of variance."""
        return self.fit.layout.array(self._bootstrap().fraction_interval, "fraction_interval")

    @property
    def pattern_interval(self) -> Any:
        """(quantile, mode, *space): bootstrap limits of the patterns, cell by cell."""
        return self.fit.layout.wrap(self._bootstrap().pattern_interval, "pattern_interval")

    @property
    def congruence(self) -> xr.DataArray:
        """The median cosine between a pattern and its match in a resample: 1 if it is stable."""
        return self.fit.layout.array(self._bootstrap().congruence, "congruence")

    def plot(self) -> Figure:
        """The shares of variance with their errors, and beside those of the surrogates."""
        fit, members = self.fit, {"mode": self.fit.layout.coords.variables["mode"]}
        for record in filter(None, (fit, fit.sign_flips, fit.bootstrap)):
            members |= vars(record)
        if not fit.gappy:
            del members["observed_variance_fraction"]
        return significance(members, self.heading.removeprefix("xeof "), fit.alpha)

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        n = self.fit.variance.size
        return f"xeof significance of {self.fit.method}: {n} mode{'s' * (n > 1)}"

    def _facts(self) -> Facts:
        fit, facts = self.fit, Facts()
        if fit.sign_flips:
            facts["sign flips"] = (
                f"{self.n_significant} significant at {100 * fit.alpha:g}%, against "
                f"{fit.sign_flips.count} surrogates of {fit.cells:,} cells"
            )
        if fit.bootstrap:
            facts["bootstrap"] = (
                f"{100 - 100 * fit.alpha:g}% intervals from {fit.bootstrap.count} resamples in "
                f"blocks of {fit.bootstrap.block}"
            )
        return facts | {f"mode {at + 1}": self._verdict(at) for at in range(fit.variance.size)}

    def _verdict(self, at: int) -> str:
        fit = self.fit
        words = [f"{fit.variance_fraction.values[at]:.1%}"]
        if fit.bootstrap:
            words[0] += " ({:.1%} to {:.1%})".format(*fit.bootstrap.fraction_interval.values[:, at])
        if fit.gappy:
            words.append(f"{fit.observed_variance_fraction.values[at]:.1%} of observed")
        if fit.sign_flips:
            words.append(f"p = {fit.sign_flips.p_value.values[at]:.3g}")
        return ", ".join([*words, "separated" if fit.separated[at] else "not separated"])

    def _sign_flips(self) -> SignFlips:
        if self.fit.sign_flips is None:
            raise AttributeError("That test was left out. Use significance(permutations=199).")
        return self.fit.sign_flips

    def _bootstrap(self) -> Bootstrap:
        if self.fit.bootstrap is None:
            raise AttributeError("That test was left out. Use significance(resamples=200).")
        return self.fit.bootstrap
