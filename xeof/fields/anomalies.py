"""What is removed from a field before a fit, and the labelled record of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array, Blocks, PerCell
from xeof.fields.baseline import Baseline, Design
from xeof.fields.labels import Maps, SomeMaps, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field
from xeof.fields.preparing.filters import Band, band_passed, less_global_mean, spread_of
from xeof.fields.samples import CYCLES, Samples, ends_of
from xeof.keywords import BaselineKeywords, by_variable
from xeof.linalg.svd import Modes, Rounded, leading_modes
from xeof.messages import Advice, InputError, InputWarning, Option, warn

EVEN_STEPS = 0.25
"""How far from a whole number of steps a band-pass lets samples lie apart."""
FEWEST_ROUNDED = 2**20
"""In values. The EOFs of a smaller float32 field are found as quickly in float64."""
NARROWEST_GAPS = {True: 3e-5, False: 1e-7}
"""By whether the values are exact: see `Rounded`."""
WIDEST = 1e20
"""Past this total variance, or under its inverse, products near the ends of float32's range."""


@dataclass(frozen=True)
class Removal:
    """What one variable loses."""

    center: bool = True
    standardize: bool = False
    anomaly: str | None = None
    base_period: tuple[str | None, ...] | None = None
    trend_origin: float | None = None
    """The time that a trend is taken about, or None for no trend."""
    global_mean: bool = False
    band: Band | None = None
    """The periods that are kept, in days if there are dates, and else in the samples' units."""

    @property
    def unfiltered(self) -> Removal:
        """Only what each cell loses by its own baseline, which can be put back."""
        return replace(self, global_mean=False, band=None)

    @property
    def plain(self) -> Removal:
        """The same terms, fitted to the whole record and leaving no mean."""
        return Removal(anomaly=self.anomaly, trend_origin=self.trend_origin)

    @property
    def is_mean(self) -> bool:
        return self.anomaly is None and self.trend_origin is None

    @property
    def recentres(self) -> bool:
        """Whether a mean is removed on top of a climatology."""
        return bool(self.anomaly and self.base_period and self.center)

    def __str__(self) -> str:
        period = self.base_period
        over = f" of {period[0] or 'the start'} to {period[1] or 'the end'}" if period else ""
        shortest, longest = self.band or (None, None)
        removed = {
            f"mean{over}": (self.center or period) and not self.anomaly,
            f"climatology{over} by {self.anomaly}"
            + "s" * (self.anomaly == "harmonic"): self.anomaly,
            "trend": self.trend_origin is not None,
            "mean of each image": self.global_mean,
            "standard deviation": self.standardize,
            f"periods under {shortest or 0:g}": shortest,
            f"periods over {longest or 0:g}": longest,
        }
        return ", ".join(name for name, on in removed.items() if on) or "nothing"


Removals = tuple[Removal, ...]


def removals_of(layout: Layout, keywords: BaselineKeywords) -> Removals:
    """The shared keywords, for each variable."""
    names: Any = ("center", "standardize", "anomaly", "base_period", "detrend")
    names += ("remove_global_mean", "band")
    each = (by_variable(keywords.get(name), name, layout.names) for name in names)
    if layout.samples.doubtful and any(map(keywords.get, ("anomaly", "base_period"))):
        text = (
            "Each time is the turn of a month, and the bounds that say which month it stands for "
            "were left behind. It is taken as the month that begins, but CESM means the one that "
            "ends. Give a Dataset with the bounds, as in ds[['TS', 'time_bnds']].eof.pca(3)."
        )
        warn(InputWarning(text))
    return tuple(
        Removal(
            bool(center),
            bool(standardize),
            anomaly,
            None if period is None else ends_of(period),
            float(layout.samples.need_times().mean()) if detrend else None,
            bool(overall),
            None if band is None else _periods(band, layout.samples),
        )
        for center, standardize, anomaly, period, detrend, overall, band in zip(*each, strict=True)
    )


def _periods(band: Any, samples: Samples) -> Band:
    """The keyword `band`, in the units of `Removal.band`."""
    given, step = Option("band", band), _step(samples)

    def length(end: Any) -> float:
        if isinstance(end, Real) and not isinstance(end, np.timedelta64):
            return float(end) * step
        samples.need_dates(given)
        return pd.to_timedelta(end, errors="coerce") / pd.Timedelta(days=1)

    shortest, longest = (None if end is None else length(end) for end in band)
    span = step * samples.shape[-1]
    low, high = 0 if shortest is None else shortest, np.inf if longest is None else longest
    if not (0 <= low < high and low < span and high > 2 * step):
        raise InputError(
            given,
            " must give a shorter and then a longer period, which the record can show: durations "
            "such as '20D', or numbers of samples, as in ",
            Advice("band", (3, samples.shape[-1] // 2)),
            ".",
        )
    return shortest, longest


def _step(samples: Samples) -> float:
    """The mean step in the units of `Removal.band`, if a band-pass can take these samples."""
    steps = samples.steps[np.isfinite(samples.steps)]
    whole = np.maximum(np.rint(steps), 1)
    if not steps.size or (np.abs(steps - whole) > EVEN_STEPS)[whole < 4].mean() > 0.05:
        raise ValueError(
            "A band-pass needs a series of evenly spaced times, though some may be absent. Give "
            "one, as with da.resample(time='1D').mean()."
        )
    step = samples.step * float(steps[whole < 4].sum() / whole[whole < 4].sum())
    return step if samples.dates is None else step * samples.days_per_year


def filtered(
    anomalies: Blocks,
    layout: Layout,
    removals: Removals,
    area: Array | None,
    cells: Array | slice = slice(None),
) -> Blocks:
    """The anomalies of `cells` less any global mean, weighted by `area`, and then band-passed."""
    variable = layout.per_cell(range(len(removals)))[cells]
    if any(overall := [own.global_mean for own in removals]):
        assert area is not None
        anomalies = less_global_mean(anomalies, area * layout.per_cell(overall)[cells], variable)
    if any(own.band for own in removals):
        step = _step(layout.samples)
        bands = [tuple(end and end / step for end in own.band or (None, None)) for own in removals]
        anomalies = band_passed(anomalies, layout.samples.steps, bands, variable)
    return anomalies


def design_of(layout: Layout, removals: Sequence[Removal], fit: Samples | None = None) -> Design:
    """The terms at the layout's samples. If they were fitted at others, those are `fit`."""
    keys = [replace(removal.unfiltered, standardize=False) for removal in removals]
    distinct, samples = list(dict.fromkeys(keys)), layout.samples
    terms = [
        samples.terms(own.anomaly, own.base_period, own.trend_origin, own.center)
        if fit is None
        else samples.terms_like(fit, own.anomaly, own.trend_origin)
        for own in distinct
    ]
    return Design(terms, layout.per_cell(np.array(list(map(distinct.index, keys)), np.int16)))


@dataclass(frozen=True)
class Anomalies:
    """(values - baseline) / scale, for the cells of a field."""

    field: Field
    removals: Removals
    values: Blocks
    design: Design
    baseline: Baseline
    scale: Array
    unscaled: Blocks | None = None
    """Those that have been `filtered`, if any filter was asked for."""

    @classmethod
    def of(cls, field: Field, removals: Removals, values: Blocks | None = None) -> Anomalies:
        """Fit the baseline and the scales to `values`, which are the field's own unless given."""
        values, design = values or field.values, design_of(field.layout, removals)
        baseline, season = design.fit(values), removals[0].anomaly
        spread, unscaled = baseline.spread, None
        if any(own != own.unfiltered for own in removals):
            unscaled = baseline.anomalies(values, np.ones(len(spread)))
            unscaled = filtered(unscaled, field.layout, removals, field.whole_area)
            spread = spread_of(unscaled)
        if not (spread * field.area).any():
            raise ValueError(
                "The field has no variance left to analyse: every weighted cell is constant, or "
                f"seen only once{f' in each {season}' if season else ''}. EOFs need values that "
                "change along the sample dimension."
            )
        scale = _scales(field, [own.standardize for own in removals], spread)
        return cls(field, removals, values, design, baseline, scale, unscaled)

    @property
    def blocks(self) -> Blocks:
        if self.unscaled is not None:
            return self.unscaled.then(_divide, scale=PerCell(self.scale))
        return self.baseline.anomalies(self.values, self.scale)

    def modes(self, n: int, present: Array | None = None, is_exact: bool = True) -> Modes:
        """The EOFs of values that are complete, in the rows that are `present` if not in all.

        Values that are estimates need no more digits than they have.
        """
        area, blocks, rounded = self.field.area, self.blocks, None
        rows = blocks.n_samples if present is None else int(present.sum())
        total = float(area @ (self.baseline.spread / self.scale) ** 2)
        is_plain = self.field.layout.dtype == np.float32 and self.unscaled is None
        is_in_range = 1 / WIDEST < total < WIDEST and self.scale.min() > 1 / WIDEST
        if is_plain and is_in_range and rows * len(area) >= FEWEST_ROUNDED:
            rounded = self.baseline.rounded(self.values, self.scale)
        if present is not None and not present.all():
            blocks = blocks.then(_zero_rows, empty=~present)
            rounded = None if rounded is None else rounded.then(_zero_rows, empty=~present)
        fast = None if rounded is None else Rounded(rounded, total, NARROWEST_GAPS[is_exact])
        return leading_modes(blocks, area, n, rows - 1, fast)


def _zero_rows(block: Array, empty: Array) -> Array:
    return np.where(empty[:, None], 0, block)


def _divide(block: Array, scale: Array) -> Array:
    return block / scale


@dataclass(frozen=True)
class Removed:
    """The baseline and the scales of a fit, as maps."""

    removals: Removals
    mean: SomeMaps
    """Beside a climatology, the mean that it left, if that was removed too."""
    climatology: SomeMaps
    trend: SomeMaps
    cell_scale: Maps
    global_weight: Maps | None = None
    """Each cell's weight in the global mean, if any was removed."""

    @classmethod
    def of(cls, anomalies: Anomalies) -> Removed:
        layout, removals = anomalies.field.layout, anomalies.removals
        mean, climatology, trend = zip(*(_terms(anomalies, p) for p in layout.parts), strict=True)
        scale = layout.maps(anomalies.scale, [], "divisor of the anomalies of {}")
        area, weight = anomalies.field.whole_area, None
        if area is not None and any(own.global_mean for own in removals):
            weight = layout.maps(area, [], "weight of each cell in the global mean of {}", "1")
        return cls(removals, mean, climatology, trend, scale, weight)

    def anomalies(self, fit: Layout, images: Layout, departures: Blocks) -> Blocks:
        """What the fit analyses of new `images`, given their `departures` from a baseline."""
        area = None if self.global_weight is None else fit.columns(self.global_weight)
        unscaled = filtered(departures, images, self.removals, area)
        return unscaled.then(_divide, scale=PerCell(fit.columns(self.cell_scale)))

    def baseline(self, fit: Layout, samples: Samples) -> Baseline:
        """What the fit removes at any `samples`. Its `spread` is the fit's scale."""
        design = design_of(replace(fit, samples=samples), self.removals, fit.samples)
        matrix = design.matrix
        coefficients = np.zeros((len(design.choice), matrix.shape[1]))
        for part, mean, cycle, trend in zip(
            fit.parts, self.mean, self.climatology, self.trend, strict=True
        ):
            level = mean if cycle is None else cycle
            terms = [part.gather(term) for term in (level, trend) if term is not None]
            own = np.column_stack(terms).astype(float)
            start = design.starts[design.choice[part.start]]
            if cycle is not None and mean is not None:
                own[:, : len(cycle)] += part.gather(mean)[:, None]
            coefficients[part.cells, start : start + own.shape[1]] = own
        return Baseline(matrix, coefficients, fit.columns(self.cell_scale))


def _scales(field: Field, standardize: Sequence[bool], spread: Array) -> Array:
    """Each cell's divisor: its own spread, or that of its variable if there are several.

    The components of a vector share one, so that a rotation of the axes changes nothing.
    """
    groups = field.groups
    if not any(groups) and not any(standardize):
        return np.ones(len(spread))
    group = field.layout.per_cell(groups)
    total = np.bincount(group, field.area)[group]
    typical = np.sqrt(np.bincount(group, field.area * spread**2)[group] / total)
    typical[typical == 0] = 1
    if not any(standardize):
        return typical
    _, place, components = np.unique(
        field.site * len(groups) + group, return_inverse=True, return_counts=True
    )
    spread = np.sqrt(np.bincount(place, spread**2) / components)[place]
    # What is left of a constant cell is rounding, which must not be blown up.
    return np.where(
        field.layout.per_cell(standardize) & (spread > 1e-10 * typical), spread, typical
    )


def _terms(anomalies: Anomalies, part: Part) -> tuple[xr.Variable | None, ...]:
    """One variable's mean, climatology and trend, each if it has one."""
    layout, design, removals = anomalies.field.layout, anomalies.design, anomalies.removals
    removal, choice = removals[part.number], design.choice[part.start]
    seasons = slice(design.starts[choice], design.starts[choice] + design.terms[choice].n_seasons)
    coefficients, mean, trend = anomalies.baseline.coefficients, None, None
    levels = coefficients[:, seasons]
    if removal.trend_origin is not None:
        dated = layout.samples.dates is not None
        name = "trend of {} per " + ("year" if dated else "unit of the sample coordinate")
        trend = part.map(coefficients[:, seasons.stop], [], name, "({})/year" if dated else None)
    if removal.anomaly is None:
        return part.map(levels[:, 0], [], "mean removed from {}"), None, trend
    if removal.recentres:
        uncentred = replace(design, terms=[replace(own, center=False) for own in design.terms])
        cycle = uncentred.fit(anomalies.values).coefficients[:, seasons]
        name = "mean departure of {} from the climatology"
        mean, levels = part.map(levels[:, 0] - cycle[:, 0], [], name), cycle
    # Months and days in one Dataset need a dimension each.
    first = next(CYCLES[own.anomaly] for own in removals if own.anomaly)
    dim = "cycle_position" if CYCLES[removal.anomaly] == first else "other_cycle"
    dim = unused(dim, layout.taken)
    return mean, part.map(levels, [dim], f"climatology of {{}} by {removal.anomaly}"), trend
