"""The EOFs of a field, with their labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from xeof.fields.labels import refuse_taken
from xeof.fields.preparing.merging import merged
from xeof.fields.preparing.seasons import season_of
from xeof.fields.samples import CYCLES
from xeof.grouping import Grouped
from xeof.keywords import Mask
from xeof.modes.applying import apply_modes
from xeof.modes.fit import ModesFit
from xeof.modes.hints import ensemble_hint, first_mode_hint
from xeof.modes.matching import match_modes
from xeof.modes.observations import correlation, observed_anomalies
from xeof.modes.orientation import orient
from xeof.modes.projection import expand, explained_fraction, project, reconstruct
from xeof.modes.regression import FIELD, LAGS, regress
from xeof.modes.rotation import rotate
from xeof.parameters import Data, checked, choice
from xeof.plots import summary
from xeof.plots.types import Figure
from xeof.progress import progress_bar
from xeof.results import Facts, ModalResult, reading_facts
from xeof.significance.assessment import Tests, assess
from xeof.significance.north import north_errors
from xeof.significance.result import Significance


class Result(ModalResult[Data], of=ModesFit):
    """Patterns, PCs and variances. `mean + xr.dot(pcs, patterns, dim="mode")` rebuilds the field.

    Members that are maps or fields are Datasets if the input was one. Each read of a member gives
    a copy, so editing one leaves the result alone.
    """

    fit: ModesFit

    @property
    def method(self) -> str:
        """The name of the method that was fitted, such as "pca" or "fill"."""
        return self.fit.method.name

    @property
    def north_error(self) -> xr.DataArray:
        """The standard error of each eigenvalue, by North's rule."""
        return self.fit.layout.array(north_errors(self.fit)[0], "north_error")

    @property
    def weights(self) -> Data:
        """Each cell's area, scaled to mean 1. The attribute `comment` says where it came from."""
        return self.fit.layout.wrap(self.fit.layout.weights, "cell_weight")

    @property
    def mean(self) -> Data:
        """All that was removed before the fit. With `anomaly` or `detrend` it varies in time."""
        layout, removed = self.fit.layout, self.fit.removed
        if all(removal.is_mean for removal in removed.removals):
            return layout.wrap(removed.mean, "mean")
        fields = expand(self.fit, layout, np.empty((layout.samples.size, 0)), slice(0), False)
        for part, field in zip(layout.parts, fields, strict=True):
            field.attrs = part.described("baseline removed from {}")
        return layout.wrap(fields, "mean", fresh=True)

    @property
    def climatology(self) -> Data:
        """The mean of each month or day of the year, if `anomaly` was given."""
        layout, removed = self.fit.layout, self.fit.removed
        if all(cycle is None for cycle in removed.climatology):
            raise AttributeError("No climatology was removed. Ask for one with anomaly='month'.")
        cycles: list[xr.Variable | None] = list(removed.climatology)
        for number, removal in enumerate(removed.removals):
            cycle: Any = cycles[number]
            if cycle is not None:
                dim = CYCLES[str(removal.anomaly)]
                refuse_taken([dim], cycle.dims)
                sampled = np.unique(layout.samples.terms(removal.anomaly).season)
                layout = layout.with_coords({dim: sampled + 1})
                dims = (dim, *cycle.dims[1:])
                cycles[number] = xr.Variable(dims, cycle.data[sampled], cycle.attrs)
        return layout.wrap(tuple(cycles), "climatology")

    @property
    def trend(self) -> Data:
        """The linear trend of each cell, per year where there are dates, if `detrend` was given."""
        if all(trend is None for trend in self.fit.removed.trend):
            raise AttributeError("No trend was removed. Ask for one with detrend=True.")
        return self.fit.layout.wrap(self.fit.removed.trend, "trend")

    def reconstruct(
        self, n: int | xr.DataArray | None = None, pcs: xr.DataArray | None = None
    ) -> Data:
        """The field from the leading `n` modes, in the input's units.

        `pcs`, which may also come first, stands in for the fitted PCs. It may be what `project`
        returned, or hold only some of the modes.

        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3)
        >>> result.reconstruct(result.pcs.isel(time=0)).dims
        ('x',)
        """
        pcs, last = self._chosen_pcs(n, pcs)
        return reconstruct(self.fit, pcs.isel(mode=(pcs["mode"] <= last).values))

    @checked(center=choice("fit", "own"))
    def project(
        self, other: xr.DataArray | xr.Dataset, center: Literal["fit", "own"] = "fit"
    ) -> xr.DataArray:
        """The PCs of new data, with the fit's weights and scaling and by its method's own rule.

        Parameters
        ----------
        other : DataArray or Dataset
            On a grid that contains the fit's, in any order, and in its units, or in K for degC
            or the reverse. It may be one image, and may have other gaps and more dimensions. An
            image with no observation gets NaN. At the fit's own times, what its `mask` hid is
            left out. The fit's `season`, `band` and `remove_global_mean` are repeated.
        center : "fit" or "own"
            Remove the fit's mean, climatology and trend, or fit the same terms to `other`, which
            takes out a model's bias. Each label of a dimension that the fit lacked gets its own.

        Examples
        --------
        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()
        >>> result = field["truth"].eof.pca(4)
        >>> pcs = result.project(field["observed"])
        >>> round(float(xr.corr(pcs, result.pcs, "time").sel(mode=1)), 2)
        1.0
        """
        return project(self.fit, other, center)

    @checked(center=choice("own", "fit"))
    def explained_fraction(
        self, other: xr.DataArray | xr.Dataset, center: Literal["fit", "own"] = "own"
    ) -> xr.DataArray:
        """The share of the weighted variance of new data that each mode explains.

        The arguments are those of `project`, but the variance is by default about the data's own
        baseline. Only observed values count. A dimension that the fit lacked is kept.

        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()["truth"]
        >>> result = field.eof.pca(3)
        >>> np.allclose(result.explained_fraction(field), result.variance_fraction)
        True
        """
        return explained_fraction(self.fit, other, center)

    def match(self, other: Result | Grouped) -> xr.Dataset:
        """The modes of another result, in this one's order and sign.

        Modes are paired so that the sum of their `congruence` is greatest. That is the cosine
        between two patterns, with this result's weights, over the cells that both have.

        Parameters
        ----------
        other : Result or Grouped
            On a grid that contains this one's. If it has fewer modes, some here get no partner.

        Returns
        -------
        Dataset
            The other's `patterns`, `pcs`, `variance` and `variance_fraction`, its own number for
            each mode as `other_mode`, the `sign` that it was given, the `congruence`, and the
            `pattern_correlation`, which first removes each pattern's mean.

        Examples
        --------
        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()
        >>> matched = field["truth"].eof.pca(2).match(field["noisy"].eof.pca(4))
        >>> bool((matched["pattern_correlation"] > 0.99).all())
        True
        """
        if isinstance(other, Grouped):
            return other.map(self.match)
        if not isinstance(other, ModalResult):
            raise TypeError("match takes another result, as in result.match(model.eof.pca(5)).")
        return match_modes(self.fit, other.fit)

    def apply(self, new: Data, mask: Mask = None) -> xr.Dataset:
        """Fill the gaps of new images with the reconstruction from their projected PCs.

        The result holds `filled` and `was_filled`. For a Dataset they are `<name>` and
        `<name>_was_filled`. `mask` is True where `new` is analysed.

        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()
        >>> int(field["truth"].eof.pca(6).apply(field["observed"][95])["filled"].count())
        50
        """
        return apply_modes(self.fit, new, mask)

    @checked(method=choice("varimax", "promax"))
    def rotate(
        self,
        method: Literal["varimax", "promax"] = "varimax",
        n: int | None = None,
        *,
        power: float = 4,
    ) -> Self:
        """A result with the leading `n` modes rotated, by default all, and the same reconstruction.

        The loadings are scaled by the eigenvalues and Kaiser-normalised. Varimax keeps the PCs
        uncorrelated. Promax, with its exponent `power`, lets them correlate for simpler patterns.

        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(4)
        >>> xr.testing.assert_allclose(result.rotate().reconstruct(), result.reconstruct())
        """
        return type(self)(rotate(self.fit, method, n, power))

    def orient(self, reference: Any, mode: Any = None, *, var: Hashable = None) -> Self:
        """A result with the signs of its modes set by a reference.

        Parameters
        ----------
        reference : dict, DataArray, Dataset or Result
            A point, such as ``{"lat": 38, "lon": -26}``, where the patterns are to be positive; a
            pattern that they are to resemble; an index that the PCs are to follow; or another
            result. A reference with a `mode` dimension sets each mode by its namesake.
        mode : int or list of int, optional
            The modes to set. By default all.
        var : str, optional
            The variable of a Dataset that a point or a single pattern refers to.

        Examples
        --------
        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3).orient({"x": 2.0})
        >>> (result.patterns.sel(x=2.0, method="nearest") > 0).values
        array([ True,  True,  True])
        """
        if isinstance(reference, ModalResult):
            reference = merged(reference.patterns, renames=self.fit.layout.renames or {})
        return type(self)(orient(self.fit, reference, mode, var))

    def correlation(self, data: xr.DataArray | xr.Dataset | None = None) -> Any:
        """(mode, *space): the correlation of each PC with each cell's observed anomalies.

        Filled values are never used. `data` may be any field on any grid. It is used where its
        times overlap the fit's, as in `regress`, and loses the same kind of baseline as the fit
        did. A reopened `pca`, `lseof` or `rseof` result does not hold its data, and needs them.

        >>> import xeof
        >>> xeof.datasets.beckers_rixen()["truth"].eof.pca(3).correlation().sizes
        Frozen({'mode': 3, 'x': 50})
        """
        return correlation(self.fit, data)

    @checked(field=FIELD, lags=LAGS)
    def regress(
        self,
        field: xr.DataArray | xr.Dataset,
        lags: int | Sequence[int] | None = None,
        *,
        alpha: float = 0.05,
    ) -> xr.Dataset:
        """Maps of the regression of a field on each PC, with a test that respects autocorrelation.

        Only observed values are used. The same kind of baseline as the fit's is fitted along with
        each slope. Draw the result with `xeof.plots.regression`.

        Parameters
        ----------
        field : DataArray or Dataset
            On any grid. Its times are paired with the fit's by month, day or season, wherever in
            those their stamps lie, and the overlap is used.
        lags : int or list of int, optional
            In time steps. At a positive lag the field follows the PC. They add a dimension `lag`.
        alpha : float
            The false discovery rate that `significant` keeps to, in each map (Wilks 2016).

        Returns
        -------
        Dataset
            `slope`, in the field's units for a PC of 1, `r`, `p_value`, `significant` and each
            cell's effective `degrees_of_freedom`. For a Dataset the names end in the variable's.

        Examples
        --------
        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()
        >>> field["truth"].eof.pca(2).regress(field["observed"], lags=[-1, 0, 1])["slope"].sizes
        Frozen({'mode': 2, 'lag': 3, 'x': 50})
        """
        return regress(self.fit, field, lags, alpha)

    @checked()
    def significance(
        self,
        data: xr.DataArray | xr.Dataset | None = None,
        *,
        n: int | None = None,
        alpha: float = 0.05,
        permutations: int = 199,
        resamples: int = 200,
        block: int | None = None,
        cells: int | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> Significance:
        """North's rule, a sign-flip test and a block bootstrap of the leading modes.

        Only observed values are used. Surrogates and resamples have the gaps too, and are refitted.

        Parameters
        ----------
        data : DataArray or Dataset, optional
            What was analysed. A reopened `pca`, `lseof` or `rseof` result needs it, and so does a
            fill without its field.
        n : int, optional
            How many modes to test. By default all, up to 10.
        alpha : float
            The level of the test. Intervals cover 1 - `alpha`.
        permutations, resamples : int
            The numbers of sign-flipped surrogates and of bootstrap resamples. 0 leaves that test
            out.
        block : int, optional
            The samples in a block. By default it follows from the PCs' autocorrelation.
        cells : int, optional
            How many cells are refitted. More find weaker modes, and take longer.
        seed : int
            Seeds all draws.
        progress : bool, optional
            Show a progress bar. By default, only on a terminal or in a notebook.

        Examples
        --------
        >>> import xeof
        >>> tests = xeof.datasets.beckers_rixen()["noisy"].eof.pca(6).significance()
        >>> bool(tests.significant.sel(mode=1)), bool(tests.significant.sel(mode=6))
        (True, False)
        """
        fit, tests = self.fit, Tests(n, alpha, permutations, resamples, block, cells, seed)
        tests.check(fit, fit.removed)
        anomalies = observed_anomalies(fit, data, "significance")
        with progress_bar(progress, "significance") as bar:
            return Significance(assess(fit, fit.removed, anomalies, fit.method, tests, bar.update))

    def plot(self) -> Figure:
        """A one-page summary: the leading patterns, their PCs and the variances."""
        return summary(self)

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        return f"xeof {self.method}: {self.n} mode{'s' * (self.n > 1)}"

    def _facts(self) -> Facts:
        layout, removals = self.fit.layout, self.fit.removed.removals
        facts: Facts = {"samples": _sizes(layout.samples.sizes)}
        for part, weight in zip(layout.parts, layout.weights, strict=True):
            name = "cells" if part.name is None else f"cells of {part.name}"
            cells = f"{len(part.valid):,} of {_sizes(part.space)}"
            facts[name] = f"{cells}; weights: {weight.attrs['comment']}"
        if season := season_of(layout):
            facts["season"] = f"means of {season}"
        facts |= reading_facts(layout)
        for part, removal in zip(layout.parts, removals, strict=True):
            text = f"{removal}" + " (in days)" * (
                bool(removal.band) and layout.samples.dates is not None
            )
            facts["removed" + f" from {part.name}" * (len(set(removals)) > 1)] = text
        facts["variance"] = self._shares()
        if rotation := self.fit.modes.rotation:
            power = f", power {rotation.power:g}" if rotation.power else ""
            facts["rotation"] = f"{rotation.method} of the first {rotation.n} modes{power}"
        if hint := first_mode_hint(self.fit):
            facts["note"] = hint
        if hint := ensemble_hint(layout):
            facts["ensemble"] = hint
        return facts


def _sizes(sizes: Mapping[Any, int]) -> str:
    return " x ".join(f"{size:,} {dim}" for dim, size in sizes.items()) or "1 point"
