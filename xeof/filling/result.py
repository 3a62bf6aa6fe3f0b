"""The result of a gap filler."""

from dataclasses import replace
from functools import partial
from typing import Self

import xarray as xr

from xeof.fields.labels import unused
from xeof.files.raw import PathLike
from xeof.filling.applying import memory_of
from xeof.filling.combining.applying import apply_combined
from xeof.filling.fit import FilledFit
from xeof.filling.flow.maps import motion_of
from xeof.filling.uncertainty.outliers import score
from xeof.filling.uncertainty.regional import (
    BAND,
    RegionWeights,
    draw,
    interval_ends,
    periods,
    region_weights,
    regional_mean,
    shifted,
)
from xeof.keywords import Helpers, Mask, Noises
from xeof.modes.result import Result
from xeof.parameters import Data, checked, one_seed
from xeof.results import Facts


class FilledResult(Result[Data], of=FilledFit):
    """A filled field with its errors, its EOFs, and how well it predicted held-out values.

    Each read of a member gives a copy, so keep `filled` in a variable if you loop over it.
    """

    fit: FilledFit

    @property
    def filled(self) -> Data:
        """The input with its gaps filled and its observations untouched.

        With `merge` or `noise`, each observation is replaced by the best estimate of the truth.
        """
        return self.fit.layout.wrap(self.fit.need_field().filled)

    @property
    def was_filled(self) -> Data:
        """True where `filled` holds an estimate."""
        return self.fit.layout.wrap(self.fit.need_field().was_filled, "was_filled")

    @property
    def observed_fraction(self) -> Data:
        """The share of each image's analysed cells that was observed."""
        return self.fit.layout.wrap(self.fit.observed_fraction, "observed_fraction")

    @property
    def error(self) -> Data:
        """The standard error of each filled value, and 0 at observations. Computed when read.

        Under a log it is in natural-log units. With `merge` or `noise`, it is the error against the
        truth, and is not 0 at observations.
        """
        return self.fit.layout.wrap(self.fit.errors(), "error")

    @property
    def sensors(self) -> xr.Dataset | None:
        """Each sensor's `bias` against the first, and its `noise`. None unless they were merged.

        Under a log both are in natural-log units. For a Dataset the names end in the variable's.
        """
        return self.fit.combined.table(self.fit.layout) if self.fit.combined else None

    @property
    def memory(self) -> int:
        """How many time steps back the `history` of `apply` can matter."""
        return memory_of(self.fit)

    @property
    def flow(self) -> xr.Dataset:
        """How the smaller features of the filled field move, in cells for each time step.

        There is a variable such as `flow_lat` for each dimension of the images, which is positive
        towards higher labels. For a Dataset the names end in the variable's. Computed when read.
        """
        layout, members = self.fit.layout, {}
        for part in layout.parts:
            filled = self.fit.levelled(part)
            for dim, own in motion_of(self.fit.pipeline, layout, part, filled).items():
                members[layout.joined(f"flow_{dim}", part.number)] = own
        return layout.table(members, fresh=True)

    @property
    def validation(self) -> xr.Dataset:
        """The EOF stage's held-out `mask` and the `rmse` of each `trial`, with choices as attrs.

        The attribute `rmse` is that of the whole fill. It counts long gaps and scarce cells by
        their shares of the gaps, and `holdout_rmse` is then that under clouds alone. For a Dataset
        the names end in the variable's, as in `rmse_u`.
        """
        field = self.fit.field
        return self.fit.validation.labelled(self.fit.layout, field.held_out if field else None)

    @checked()
    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The lower and upper bound of each value, in data units. They are skewed under a log.

        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["observed"].eof.dineof(6)
        >>> lower, upper = result.interval(0.9)
        >>> bool(((lower < upper) == result.was_filled).all())
        True
        """
        fit, layout = self.fit, self.fit.layout
        pairs = zip(layout.parts, fit.pipeline.bounds, strict=True)
        moves = [partial(shifted, log=part.log, limits=limits) for part, limits in pairs]
        lower, upper = interval_ends(level, fit.need_field().filled, fit.errors(), moves)
        return layout.wrap(lower, "lower", fresh=True), layout.wrap(upper, "upper", fresh=True)

    @checked()
    def sample(self, size: int = 10, seed: int = 0) -> Data:
        """An ensemble of fills that keep the observations, with realistic correlated errors.

        The new dimension is `member`, or `draw` if the data have that already.

        >>> import xeof
        >>> xeof.datasets.beckers_rixen()["observed"].eof.dineof(6).sample(3).dims
        ('member', 'time', 'x')
        """
        layout, ensembles, seed = self.fit.layout, [], one_seed(seed)
        dim = unused("draw", layout.taken) if "member" in layout.taken else "member"
        for part, limits in zip(layout.parts, self.fit.pipeline.bounds, strict=True):
            field = self.fit.uncertain(part)
            draws = [draw(field, limits, seed, member) for member in range(size)]
            ensembles.append(xr.Variable.concat(draws, dim))
            ensembles[-1].attrs = dict(field.filled.attrs)
        return layout.wrap(tuple(ensembles), fresh=True)

    def propagate(self, weights: RegionWeights = None, freq: str | None = None) -> xr.Dataset:
        """An area-weighted mean at each time, with an error that includes the correlated terms.

        `weights` is None for the whole field, or True inside a region, whose cells count by their
        areas. Numbers are taken as the weights themselves. `freq`, such as "MS", averages over
        periods too. The result holds `value`, `error` and, for comparison, `independent_error`.
        For a Dataset these end in the variable's name, and `weights` may be a Dataset too.
        A time at which the region has a gap left open is NaN, and does not count in its period.

        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()["observed"]
        >>> list(field.eof.dineof(6).propagate(field["x"] < 3))
        ['value', 'error', 'independent_error']
        """
        layout, dims = self.fit.layout, self.fit.layout.samples.dims
        period, rows, labels = periods(layout.samples, freq)
        means: list[dict[str, xr.Variable]] = []
        for part, mask in zip(layout.parts, self.fit.analysis_mask, strict=True):
            field = self.fit.uncertain(part)
            areas = self.fit.areas(part)
            own = region_weights(weights, areas, part.name)
            missing = field.filled.isnull() & areas.variable.notnull()
            means.append(
                regional_mean(field, own, missing if mask is None else missing & mask, period, rows)
            )
        if labels is not None:
            layout = layout.with_coords({dims[-1]: labels}, dims[-1:])
        members = {name: tuple(own[name] for own in means) for name in means[0]}
        return layout.table(members, fresh=True).assign_attrs(comment=BAND)

    @checked()
    def outliers(self, threshold: float = 3.5) -> xr.Dataset:
        """A `score` for each observation, and a `mask` of those above `threshold`.

        The score is about a number of standard deviations. Nothing is removed: to do so, fit again
        on `da.where(~result.outliers()["mask"])`. For a Dataset the names end in the variable's.

        >>> import xeof
        >>> list(xeof.datasets.beckers_rixen()["observed"].eof.dineof(6).outliers())
        ['score', 'mask']
        """
        layout, scores, masks = self.fit.layout, [], []
        for part in layout.parts:
            observed = self.fit.staged(part)
            own = self.fit.pipeline.on_tiles(layout, part, observed, score)
            scores.append(own.where(observed.notnull()).astype(part.dtype))
            masks.append(scores[-1] > threshold)
            scores[-1].attrs = part.described("outlier score of {}", "1")
            masks[-1].attrs = {"long_name": f"whether the outlier score is above {threshold}"}
        return layout.table({"score": tuple(scores), "mask": tuple(masks)}, fresh=True)

    @checked()
    def apply(
        self,
        new: Data,
        mask: Mask = None,
        *,
        history: Data | list[Data] | None = None,
        background: Helpers = None,
        noise: Noises = None,
    ) -> xr.Dataset:
        """Fill new images with the fitted model, which stays as it is.

        With no `history`, each image is filled on its own. `history` holds earlier observed images,
        and may be long or empty. Each new image is then helped by those of them, and of `new`, that
        come before it. Either way, no image depends on a later one.

        A model that was fitted with a `background` needs one that covers the new images and the
        last `memory` steps before them. One that merges sensors takes images with that dimension,
        of which some may be absent. Where no `noise` is given, each sensor has its usual one.

        The result holds `filled`, `error` and `was_filled`. For a Dataset they are `<name>`,
        `<name>_error` and `<name>_was_filled`. `mask` is True where `new` is analysed, and for a
        Dataset may be a dict by variable. The fit's `min_coverage` holds, but not its `max_gap`.

        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()["observed"]
        >>> int(field[:90].eof.dineof(6).apply(field[95])["filled"].count())
        50
        >>> int(field[:90].eof.dineof(6).apply(field[95], history=field)["filled"].count())
        50
        """
        return apply_combined(self.fit, new, mask, history, background, noise)

    @checked()
    def to_netcdf(self, path: PathLike, field: bool = True) -> None:
        """Save the result for `xeof.open_result`. The file appears whole or not at all.

        With `field=False` all that is as large as the field is left out, and `apply` still works.
        """
        Result.to_netcdf(self if field else self.without_field(), path)

    def without_field(self) -> Self:
        """The model and the EOFs alone."""
        masks = (None,) * len(self.fit.analysis_mask)
        return type(self)(replace(self.fit, field=None, analysis_mask=masks))

    def _facts(self) -> Facts:
        fit, method, facts = self.fit, self.fit.method, super()._facts()
        smoothing = "no time filter" if method.smoothing is None else "a time filter"
        facts["fill"] = f"rank {method.rank}, shrinkage {method.shrinkage:.3g}, {smoothing}" + (
            "" if fit.validation.converged else "; did not converge"
        )
        if cycles := str(fit.pipeline.lowrank.cycles):
            facts["cycles"] = cycles
        for part, stages, found in zip(
            fit.layout.parts, fit.pipeline.stages, fit.validation.scores.value, strict=True
        ):
            of = f" of {part.name}" if fit.layout.is_dataset else ""
            if fit.combined:
                facts |= fit.combined.facts(part, of)
            if part.possible is not None:
                facts["limits" + of] = str(part.possible)
            for stage in (stage for stage in stages if stage.is_kept):
                gain = "" if stage.gain is None else f"{_percent(stage.gain)} less error: "
                facts[stage.kind + of] = gain + stage.describe()
            if left := [stage.kind for stage in stages if not stage.is_kept]:
                facts["no gain from" + of.replace("of", "for", 1)] = ", ".join(left)
            if extension := fit.extensions[part.number]:
                facts["cells never observed" + of] = extension.describe(part)
            units = "in natural logs" if part.log else part.units or ""
            held = found.rmse if found.holdout_rmse is None else found.holdout_rmse
            error = f"RMSE {held:.4g} {units}".strip()
            if found.holdout_rmse is not None:
                error = f"RMSE {found.rmse:.4g} {units}".strip() + f" over all gaps; {held:.4g}"
            alone = "" if found.eof_rmse is None else f" (EOFs alone: {found.eof_rmse:.4g})"
            facts["validation" + of] = f"{error} at {found.points:,} held-out values{alone}"
        return facts


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}"
