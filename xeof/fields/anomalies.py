"""What is removed from a field before a fit, and the labelled record of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.baseline import Baseline, Design
from xeof.fields.labels import Maps, SomeMaps, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field
from xeof.fields.samples import Samples, ends_of
from xeof.keywords import EofKeywords, by_variable
from xeof.messages import InputWarning, warn


@dataclass(frozen=True)
class Removal:
    """What one variable loses."""

    center: bool = True
    standardize: bool = False
    anomaly: str | None = None
    base_period: tuple[str | None, ...] | None = None
    trend_origin: float | None = None
    """The time that a trend is taken about, or None for no trend."""

    @property
    def plain(self) -> "Removal":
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
        removed = {
            f"mean{over}": (self.center or period) and not self.anomaly,
            f"climatology{over} by {self.anomaly}": self.anomaly,
            "trend": self.trend_origin is not None,
            "standard deviation": self.standardize,
        }
        return ", ".join(name for name, on in removed.items() if on) or "nothing"


Removals = tuple[Removal, ...]


def removals_of(layout: Layout, keywords: EofKeywords) -> Removals:
    """The shared keywords, for each variable."""
    names: Any = ("center", "standardize", "anomaly", "base_period", "detrend")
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
        )
        for center, standardize, anomaly, period, detrend in zip(*each, strict=True)
    )


def design_of(layout: Layout, removals: Sequence[Removal], fit: Samples | None = None) -> Design:
    """The terms at the layout's samples. If they were fitted at others, those are `fit`."""
    keys = [replace(removal, standardize=False) for removal in removals]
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

    @classmethod
    def of(cls, field: Field, removals: Removals, values: Blocks | None = None) -> "Anomalies":
        """Fit the baseline and the scales to `values`, which are the field's own unless given."""
        values, design = values or field.values, design_of(field.layout, removals)
        baseline, season = design.fit(values), removals[0].anomaly
        if not (baseline.spread * field.area).any():
            raise ValueError(
                "The field has no variance left to analyse: every weighted cell is constant, or "
                f"seen only once{f' in each {season}' if season else ''}. EOFs need values that "
                "change along the sample dimension."
            )
        scale = _scales(field, [own.standardize for own in removals], baseline.spread)
        return cls(field, removals, values, design, baseline, scale)

    @property
    def blocks(self) -> Blocks:
        return self.baseline.anomalies(self.values, self.scale)


@dataclass(frozen=True)
class Removed:
    """The baseline and the scales of a fit, as maps."""

    removals: Removals
    mean: SomeMaps
    """Beside a climatology, the mean that it left, if that was removed too."""
    climatology: SomeMaps
    trend: SomeMaps
    cell_scale: Maps

    @classmethod
    def of(cls, anomalies: Anomalies) -> "Removed":
        layout, removals = anomalies.field.layout, anomalies.removals
        mean, climatology, trend = zip(*(_terms(anomalies, p) for p in layout.parts), strict=True)
        scale = layout.maps(anomalies.scale, [], "divisor of the anomalies of {}")
        return cls(removals, mean, climatology, trend, scale)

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
    first = next(own.anomaly for own in removals if own.anomaly)
    dim = unused("cycle_position" if removal.anomaly == first else "other_cycle", layout.taken)
    return mean, part.map(levels, [dim], f"climatology of {{}} by {removal.anomaly}"), trend
