"""The EOFs of a field, with their labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Layout, Part, describe
from xeof.fields.matching import with_sample_dim
from xeof.fields.samples import Samples
from xeof.files.saved import Stored
from xeof.modes.correlation import correlation
from xeof.modes.decomposition import chosen_pcs
from xeof.modes.hints import first_mode_hint
from xeof.modes.observations import is_filled
from xeof.modes.orientation import orient
from xeof.modes.projection import project
from xeof.modes.rotation import rotate
from xeof.progress import progress_bar
from xeof.significance.assessment import Tests, assess
from xeof.significance.result import Significance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Data = TypeVar("Data", xr.DataArray, xr.Dataset)
SAVED_OF_PART = ("name", "suffix", "dims", "attrs", "dtype", "log")


class Result(Stored, Generic[Data], kind="eofs"):
    """Patterns, PCs and variances. `mean + xr.dot(pcs, patterns, dim="mode")` rebuilds the field.

    Members that are maps or fields are Datasets if the input was one.
    """

    def __init__(self, state: xr.Dataset, settings: Mapping[str, Any], layout: Layout) -> None:
        super().__init__(state, settings)
        self.layout = layout
        given = self.settings.pop("input", None)
        self.input: xr.DataArray | xr.Dataset | None = None if is_filled(self) else given
        """What was analysed, not a copy. None in a reopened result, and a fill has no need."""

    @classmethod
    def restore(cls, state: xr.Dataset, settings: Mapping[str, Any]) -> Self:
        settings = dict(settings)
        samples = Samples.of(state, settings.pop("sample_dims"))
        parts: list[Part] = []
        for saved in settings.pop("variables"):
            area = state["cell_weight" + saved["suffix"]]
            parts.append(
                Part(
                    **{**saved, "dims": tuple(saved["dims"])},
                    space=dict(area.sizes),
                    valid=np.flatnonzero(area.notnull().values),
                    start=parts[-1].cells.stop if parts else 0,
                    chunks=None if area.chunks is None else _chunks_of(state, saved["dims"]),
                )
            )
        return cls(state, settings, Layout(samples, tuple(parts)))

    def saved(self) -> tuple[xr.Dataset, dict[str, Any]]:
        parts = [{key: getattr(part, key) for key in SAVED_OF_PART} for part in self.layout.parts]
        return self.state, self.settings | {
            "sample_dims": self.layout.samples.dims,
            "variables": parts,
        }

    @property
    def n(self) -> int:
        """The number of modes."""
        return self.state.sizes["mode"]

    @property
    def patterns(self) -> Data:
        """(mode, *space), in data units: the anomaly that goes with a PC of 1."""
        return self.member("patterns")

    @property
    def pcs(self) -> xr.DataArray:
        """(sample, mode): `scores / sqrt(variance)`."""
        return self.state["pcs"]

    @property
    def vectors(self) -> Data:
        """(mode, *space): unit eigenvectors of the weighted anomalies, largest entry positive."""
        return self.member("vectors")

    @property
    def scores(self) -> xr.DataArray:
        """(sample, mode): the projections of the weighted anomalies on `vectors`."""
        return self.state["scores"]

    @property
    def variance(self) -> xr.DataArray:
        """The eigenvalues, with divisor N - 1."""
        return self.state["variance"]

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the total variance."""
        return self.state["variance_fraction"]

    @property
    def weights(self) -> Data:
        """Each cell's area, scaled to mean 1. The attribute `comment` says where it came from."""
        return self.member("cell_weight")

    @property
    def mean(self) -> Data:
        """All that was removed before the fit. With `anomaly` or `detrend` it varies in time."""
        if self.settings["anomaly"] is None and self.settings["trend_origin"] is None:
            return self.member("mean")
        fields = self._expand(self.pcs.isel(mode=[]), undo_log=False)
        for part, field in zip(self.layout.parts, fields, strict=True):
            field.attrs = describe(f"baseline removed from {part.title}", "{}", part.units)
        return self.wrap(fields, "mean")

    @property
    def climatology(self) -> Data:
        """The mean of each month or day of the year, if `anomaly` was given."""
        season = self.settings["anomaly"]
        if season is None:
            raise AttributeError("No climatology was removed. Ask for one with anomaly='month'.")
        cycle = self.member("climatology").rename(cycle_position=season)
        sampled = np.unique(self.layout.samples.terms(season).season)
        return cycle.isel({season: sampled}).assign_coords({season: sampled + 1})

    @property
    def trend(self) -> Data:
        """The linear trend of each cell, per year where there are dates, if `detrend` was given."""
        if self.settings["trend_origin"] is None:
            raise AttributeError("No trend was removed. Ask for one with detrend=True.")
        return self.member("trend")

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
        pcs, last = chosen_pcs(self.state, n, pcs)
        pcs = pcs.isel(mode=(pcs["mode"] <= last).values)
        fields = self._expand(pcs, undo_log=True)
        for part, field in zip(self.layout.parts, fields, strict=True):
            field.attrs = dict(part.attrs)
        return self.wrap(fields, None, pcs)

    def project(
        self, other: xr.DataArray | xr.Dataset, center: Literal["fit", "own"] = "fit"
    ) -> xr.DataArray:
        """The PCs of new data, with the fit's weights and scaling and by its method's own rule.

        Parameters
        ----------
        other : DataArray or Dataset
            On the fit's grid, in any order, and in its units. It may be one image, and may have
            other gaps and more dimensions. An image with no observation gets NaN. At the fit's
            own times, what its `mask` hid is left out.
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
        return project(self, other, center)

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
        return rotate(self, method, n, power)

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
        return orient(self, reference, mode, var)

    def correlation(self, data: xr.DataArray | xr.Dataset | None = None) -> Any:
        """(mode, *space): the correlation of each PC with each cell's observed anomalies.

        Filled values are never used. `data` may be any field at the fit's times, on any grid. It
        loses the same kind of baseline as the fit did. A reopened `pca`, `lseof` or `rseof` result
        does not hold its data, and needs them here.

        >>> import xeof
        >>> xeof.datasets.beckers_rixen()["truth"].eof.pca(3).correlation().sizes
        Frozen({'mode': 3, 'x': 50})
        """
        return correlation(self, data)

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
        """North's rule, a permutation test and a block bootstrap of the leading modes.

        Only observed values are used. Surrogates and resamples have the gaps too, and are refitted.

        Parameters
        ----------
        data : DataArray or Dataset, optional
            What was analysed. Only a reopened `pca`, `lseof` or `rseof` result needs it.
        n : int, optional
            How many modes to test. By default all, up to 10.
        alpha : float
            The level of the test. Intervals cover 1 - `alpha`.
        permutations, resamples : int
            The numbers of surrogates and of bootstrap resamples. 0 leaves that test out.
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
        tests = Tests(n, alpha, permutations, resamples, block, cells, seed)
        with progress_bar(progress, "significance") as bar:
            return assess(self, data, tests, bar.update)

    def plot(self) -> Figure:
        """A one-page summary: the leading patterns, their PCs and the variances."""
        from xeof.plots import summary

        return summary(self)

    def replaced(self, variables: Mapping[str, xr.Variable], **settings: Any) -> Self:
        """A result of the same class with these variables and settings changed or added."""
        changed = copy(self)
        changed.state, changed.settings = self.state.assign(variables), self.settings | settings
        return changed

    def member(self, name: str, keep_name: bool = False) -> Data:
        """The stored variables `<name>` or `<name>_<variable>`, shaped like the input."""
        variables = [self.state.variables[name + part.suffix] for part in self.layout.parts]
        return self.wrap(variables, None if keep_name else name)

    def wrap(
        self, variables: list[xr.Variable], name: str | None, samples: xr.DataArray | None = None
    ) -> Any:
        """Label one variable for each part. With no `name`, a DataArray takes the input's.

        The sample coordinates are the fit's own, or else those of `samples`.
        """
        labels = self.state.coords.to_dataset()
        if samples is not None:
            own, fitted = (s.coords.to_dataset().drop_dims("mode") for s in (samples, self.pcs))
            if not own.equals(fitted) or set(samples.dims) != set(self.pcs.dims):
                labels = labels.drop_dims(self.layout.samples.dims, errors="ignore")
                labels = labels.drop_vars(own.coords, errors="ignore").assign_coords(own.coords)
        dims = {dim for variable in variables for dim in variable.dims}
        labels = labels.drop_dims([dim for dim in labels.dims if dim not in dims])
        parts = self.layout.parts
        if self.layout.is_dataset:
            named = {part.name: variable for part, variable in zip(parts, variables, strict=True)}
            return xr.Dataset(named, labels.coords, None if name else self.state.attrs)
        return xr.DataArray(variables[0], labels.coords, name=name or parts[0].name)

    def baseline_at(self, samples: Samples) -> tuple[Array, Array]:
        """(row, term) and (cell, term) arrays, whose product is what is removed at `samples`."""
        anomaly, origin = self.settings["anomaly"], self.settings["trend_origin"]
        names = ["mean" if anomaly is None else "climatology"] + ["trend"] * (origin is not None)
        coefficients = np.column_stack([self.layout.columns(self.state, name) for name in names])
        terms = samples.terms_like(self.layout.samples, anomaly, origin)
        if anomaly is not None and self.settings["base_period"] and self.settings["center"]:
            coefficients[:, : terms.n_seasons] += self.layout.columns(self.state, "mean")[:, None]
        return terms.design(), coefficients

    def facts(self) -> dict[str, str]:
        """What the repr shows, by heading."""
        samples, settings = self.layout.samples, self.settings
        facts = {"samples": _sizes(dict(zip(samples.dims, samples.shape, strict=True)))}
        for part in self.layout.parts:
            weighting = self.state["cell_weight" + part.suffix].attrs["comment"]
            name = "cells" if part.name is None else f"cells of {part.name}"
            facts[name] = f"{len(part.valid):,} of {_sizes(part.space)}; weights: {weighting}"
        period = settings["base_period"]
        over = f" of {period[0] or 'the start'} to {period[1] or 'the end'}" if period else ""
        removed = {
            f"mean{over}": (settings["center"] or period) and not settings["anomaly"],
            f"climatology{over} by {settings['anomaly']}": settings["anomaly"],
            "trend": settings["trend_origin"] is not None,
            "standard deviation": settings["standardize"],
        }
        facts["removed"] = ", ".join(name for name, on in removed.items() if on) or "nothing"
        shares = self.variance_fraction.values
        leading = ", ".join(f"{share:.1%}" for share in shares[:6]) + ", ..." * (self.n > 6)
        facts["variance"] = f"{leading} ({shares.sum():.1%} in all)"
        if rotation := settings.get("rotation"):
            power = f", power {rotation['power']:g}" if "power" in rotation else ""
            facts["rotation"] = f"{rotation['method']} of the first {rotation['n']} modes{power}"
        if hint := first_mode_hint(self):
            facts["note"] = hint
        return facts

    @property
    def heading(self) -> str:
        return f"xeof {self.settings['method']}: {self.n} mode{'s' * (self.n > 1)}"

    def _expand(self, pcs: xr.DataArray, undo_log: bool) -> list[xr.Variable]:
        """The baseline plus the modes of `pcs`, for each variable."""
        given, pcs = pcs.dims, with_sample_dim(pcs, ["mode"], self.layout.samples)
        single = [dim for dim in pcs.dims if dim not in given]
        samples = Samples.of(pcs, [dim for dim in pcs.dims if dim != "mode"])
        design, coefficients = self.baseline_at(samples)
        patterns = self.layout.columns(self.state.sel(mode=pcs["mode"].values), "patterns")
        series = samples.unsort(np.hstack([design, samples.sort(pcs)]))
        maps = np.hstack([coefficients, patterns])
        return [
            part.field(
                partial(_product, part.log and undo_log),
                samples.dims,
                series.astype(part.dtype),
                part.scatter(maps),
            ).squeeze(single)
            for part in self.layout.parts
        ]


def _product(undo_log: bool, series: Array, maps: Array) -> Array:
    product = series @ maps.T
    return np.exp(product) if undo_log else product


def _sizes(sizes: Mapping[Any, int]) -> str:
    return " x ".join(f"{size:,} {dim}" for dim, size in sizes.items()) or "1 point"


def _chunks_of(state: xr.Dataset, dims: list[str]) -> dict[Any, Any]:
    fields = (v.chunksizes for v in state.data_vars.values() if list(v.dims) == dims)
    return dict(next(fields, {}))
