"""The result of a gap filler."""

import os
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Layout, Part, describe
from xeof.filling.applying import Masks, apply_model
from xeof.filling.lattice import Lattice
from xeof.filling.pipeline import Filler, masked, standard_error
from xeof.filling.uncertainty import regional
from xeof.filling.uncertainty.calibration import LESSONS
from xeof.filling.validation import PREFIX
from xeof.modes.result import Data, Result

FIELDS = ("filled", "was_filled", "error", "analysis_mask", PREFIX + "mask")


class FilledResult(Result[Data], kind="filled"):
    """A filled field with its errors, its EOFs, and how well it predicted held-out values."""

    @property
    def filled(self) -> Data:
        """The input with its gaps filled and its observations untouched."""
        return self.wrap([self._field("filled", part) for part in self.layout.parts], None)

    @property
    def was_filled(self) -> Data:
        """True where `filled` holds an estimate."""
        return self.wrap([self._field("was_filled", p) for p in self.layout.parts], "was_filled")

    @property
    def observed_fraction(self) -> Data:
        """The share of each image's analysed cells that was observed."""
        return self.member("observed_fraction")

    @property
    def error(self) -> Data:
        """The standard error of each filled value, and 0 at observations. Computed when read.

        Under a log it is in natural-log units.
        """
        return self.wrap(self._errors, "error")

    @property
    def validation(self) -> xr.Dataset:
        """The EOF stage's held-out `mask` and the `rmse` of each `trial`, with choices as attrs.

        The attribute `rmse` is that of the whole fill. For a Dataset the names end in the
        variable's, as in `rmse_u`.
        """
        names = [str(name) for name in self.state.data_vars if str(name).startswith(PREFIX)]
        report = self.state[names].drop_attrs(deep=False)
        report = report.rename({name: name.removeprefix(PREFIX) for name in names})
        report = report.set_coords(["n", "shrinkage", "time_filter"])
        return report.assign_attrs(self.settings["validation"])

    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The lower and upper bound of each value, in data units. They are skewed under a log.

        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["observed"].eof.dineof(6)
        >>> lower, upper = result.interval(0.9)
        >>> bool(((lower < upper) == result.was_filled).all())
        True
        """
        if not 0 < level < 1:
            raise ValueError(f"level={level} must lie between 0 and 1, as in interval(0.95).")
        width = NormalDist().inv_cdf((1 + level) / 2)

        def bound(name: str, sign: int) -> Data:
            ends = []
            for part, error, limits in zip(
                self.layout.parts, self._errors, self.settings["bounds"], strict=True
            ):
                end = regional.shifted(
                    self._field("filled", part), sign * width * error, part.log, limits
                )
                end.attrs = describe(
                    f"{name} bound of the {level:.4g} interval", "{}", part.attrs.get("units")
                )
                ends.append(end)
            return self.wrap(ends, name)

        return bound("lower", -1), bound("upper", 1)

    def sample(self, size: int = 10, seed: int = 0) -> Data:
        """An ensemble of fills that keep the observations, with realistic correlated errors.

        The new dimension is `member`, or `draw` if the data have that already.

        >>> import xeof
        >>> xeof.datasets.beckers_rixen()["observed"].eof.dineof(6).sample(3).dims
        ('member', 'time', 'x')
        """
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"size={size!r} must be a whole number of fields, as in sample(20).")
        dim = "draw" if "member" in {*self.state.dims, *self.state.coords} else "member"
        ensembles = []
        for number, limits in enumerate(self.settings["bounds"]):
            field = self._uncertain(number)
            draws = [regional.draw(field, limits, (seed, number, k)) for k in range(size)]
            ensembles.append(xr.Variable.concat(draws, dim))
            ensembles[-1].attrs = dict(field.filled.attrs)
        return self.wrap(ensembles, None)

    def propagate(self, weights: regional.Region = None, freq: str | None = None) -> xr.Dataset:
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
        samples = self.layout.samples
        period, rows, labels = regional.periods(samples, freq)
        coords = self.pcs.isel(mode=0, drop=True).coords.to_dataset()
        if labels is not None:
            coords = coords.drop_dims(samples.dims[-1:]).assign_coords({samples.dims[-1]: labels})
        means = {}
        for number, part in enumerate(self.layout.parts):
            area = self.state["cell_weight" + part.suffix]
            field, mask = self._uncertain(number), self._mask(part)
            missing = field.filled.isnull() & area.variable.notnull()
            own = regional.region_weights(weights, area, part.name)
            found = regional.regional_mean(
                field, own, missing if mask is None else missing & mask, period, rows.size
            )
            for name, (values, attrs) in found.items():
                means[name + part.suffix] = (
                    samples.dims,
                    rows.unsort(values).astype(part.dtype),
                    attrs,
                )
        return xr.Dataset(means, coords.coords, {"comment": regional.BAND})

    def outliers(self, threshold: float = 3.5) -> xr.Dataset:
        """A `score` for each observation, and a `mask` of those above `threshold`.

        The score is about a number of standard deviations. Nothing is removed: to do so, fit again
        on `da.where(~result.outliers()["mask"])`. For a Dataset the names end in the variable's.

        >>> import xeof
        >>> list(xeof.datasets.beckers_rixen()["observed"].eof.dineof(6).outliers())
        ['score', 'mask']
        """
        found: dict[str, xr.Variable] = {}
        for part, filler in zip(self.layout.parts, self._fillers, strict=True):
            observed = self._observed(part)
            score = filler.outlier_score(observed).where(observed.notnull()).astype(part.dtype)
            mask = score > threshold
            score.attrs = describe(f"outlier score of {part.title}", "1")
            mask.attrs = {"long_name": f"whether the outlier score is above {threshold}"}
            found |= {"score" + part.suffix: score, "mask" + part.suffix: mask}
        return xr.Dataset(found, self.filled.coords)

    def apply(self, new: Data, mask: Masks = None) -> xr.Dataset:
        """Fill new images with the fitted model, which stays as it is.

        Each image is filled on its own, so its values never depend on those that come with it.
        The result holds `filled`, `error` and `was_filled`. For a Dataset they are `<name>`,
        `<name>_error` and `<name>_was_filled`. `mask` is True where `new` is analysed, and for a
        Dataset may be a dict by variable. The fit's `min_coverage` holds, but not its `max_gap`.

        >>> import xeof
        >>> field = xeof.datasets.beckers_rixen()["observed"]
        >>> int(field[:90].eof.dineof(6).apply(field[95])["filled"].count())
        50
        """
        return apply_model(self, self._fillers, new, mask)

    def to_netcdf(self, path: str | os.PathLike[str], field: bool = True) -> None:
        """Save the result for `xeof.open_result`. The file appears whole or not at all.

        With `field=False` all that is as large as the field is left out, and `apply` still works.
        """
        Result.to_netcdf(self if field else self.without_field(), path)

    def without_field(self) -> Self:
        """The model and the EOFs alone."""
        names = [name + part.suffix for name in FIELDS for part in self.layout.parts]
        return type(self)(self.state.drop_vars(names, errors="ignore"), self.settings, self.layout)

    def saved(self) -> tuple[xr.Dataset, dict[str, Any]]:
        state, settings = super().saved()
        parts = self.layout.parts
        if "filled" + parts[0].suffix in state:
            state = state.assign(
                {"error" + p.suffix: e for p, e in zip(parts, self._errors, strict=True)}
            )
        return state, settings | {"calibration": {k: settings["calibration"][k] for k in LESSONS}}

    def facts(self) -> dict[str, str]:
        chosen = self.settings["validation"]
        smoothing = "no time filter" if chosen["time_filter"] < 0 else "a time filter"
        facts = super().facts() | {
            "fill": f"rank {chosen['n']}, shrinkage {chosen['shrinkage']:.3g}, {smoothing}"
            + ("" if chosen["converged"] else "; did not converge")
        }
        for part, stages in zip(
            self.layout.parts, self.settings["calibration"]["stages"], strict=True
        ):
            of = f" of {part.name}" if part.suffix else ""
            units = "in natural logs" if part.log else part.units or ""
            error = f"RMSE {chosen['rmse' + part.suffix]:.4g} {units}".strip()
            error += f" at {chosen['points' + part.suffix]:,} held-out values"
            if self.settings["method"] == "fill":
                about = ", ".join(f"{s['weight']:.2f} about the {s['background']}" for s in stages)
                facts["kriging" + of] = about or "none, since it did not lower the error"
                error += f" (EOFs alone: {chosen['eof_rmse' + part.suffix]:.4g})"
            facts["validation" + of] = error
        return facts

    @cached_property
    def _fillers(self) -> list[Filler]:
        layout, settings = self.layout, self.settings
        series = layout.samples.sort(self.state["fill_series"])
        maps = layout.columns(self.state, "fill_maps")
        return [
            Filler(
                Lattice.of(self.state["cell_weight" + part.suffix], part, layout.samples),
                series,
                maps,
                settings["n_fixed"],
                unit,
                limits,
            )
            for part, unit, limits in zip(
                layout.parts, settings["units"], settings["bounds"], strict=True
            )
        ]

    @cached_property
    def _errors(self) -> list[xr.Variable]:
        errors = []
        for number, part in enumerate(self.layout.parts):
            if "error" + part.suffix in self.state:
                errors.append(self._field("error", part))
                continue
            observed, model = self._observed(part), self.settings["calibration"]["variance"][number]
            error = self._fillers[number].error(observed, self._coverage(part), model)
            errors.append(standard_error(error, self._field("was_filled", part), observed, part))
        return errors

    def _field(self, name: str, part: Part) -> xr.Variable:
        if name + part.suffix not in self.state:
            raise ValueError(
                "This result was saved with field=False, so it holds only the model. Fill images "
                "with it, as in result.apply(da)."
            )
        return self.state.variables[name + part.suffix]

    def _mask(self, part: Part) -> xr.Variable | None:
        return self.state.variables.get("analysis_mask" + part.suffix)

    def _observed(self, part: Part) -> xr.Variable:
        seen, mask = ~self._field("was_filled", part), self._mask(part)
        return masked(self._field("filled", part), seen if mask is None else seen & mask)

    def _coverage(self, part: Part) -> Array:
        return self.layout.samples.sort(self.state["observed_fraction" + part.suffix])

    def _uncertain(self, number: int) -> regional.Uncertain:
        part, correlations = self.layout.parts[number], self.settings["calibration"]["correlation"]
        return regional.Uncertain(
            self._fillers[number].lattice,
            self._field("filled", part),
            self._errors[number],
            self._coverage(part),
            correlations[number],
        )


def model_variables(
    layout: Layout, series: Array, maps: Array, weight: Array
) -> dict[str, xr.Variable]:
    """What the state keeps of the low-rank model."""
    return {
        "fill_series": layout.series(series, ["fill_term"], {"long_name": "series of the fill"}),
        **layout.maps("fill_maps", maps, ["fill_term"], "maps of the fill of {}", None),
        **layout.maps("fill_weight", weight, [], "weight of each cell of {} in the fill", None),
    }
