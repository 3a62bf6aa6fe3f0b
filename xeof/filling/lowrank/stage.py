"""The first stage of a fill: how it is fitted, what it saves, and what it predicts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, PerCell, PerSample, PerValue
from xeof.fields.anomalies import Removals, design_of
from xeof.fields.labels import Maps, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field, Images
from xeof.fields.samples import Samples
from xeof.filling.lowrank.cycles import Cycles
from xeof.filling.lowrank.fitting import Request, Solution, best_solution
from xeof.filling.lowrank.series import Factors, image_series
from xeof.linalg.masked import fill_nan

Limits = tuple[float | None, ...]
"""The least and the greatest value that may be filled in."""


@dataclass(frozen=True, eq=False)
class LowRank:
    """Each value as a sum of series times maps, in the units of the analysis."""

    series: xr.Variable
    """(*sample, term)."""
    maps: Maps
    """(term, *space)."""
    weight: Maps
    """Of each cell, when the series of a new image are fitted."""
    n_fixed: int
    """The number of leading terms that are the baseline and not modes. The cycles end them."""
    cycles: Cycles
    variances: Array
    """Of each mode's series, about its cycles."""
    removals: Removals
    """What that baseline is made of."""
    units: tuple[float, ...]
    """The size of each variable's typical anomaly."""

    @classmethod
    def fit(cls, field: Field, request: Request) -> tuple[Self, Solution]:
        """The stage, and the working that led to it, from which it can be rehearsed."""
        found, layout = best_solution(field, request), field.layout
        factors = found.factors
        term, area = [unused("fill_term", layout.taken)], found.problem.area
        weight, name = area / area.sum() / found.scale**2, "weight of each cell of {} in the fill"
        # In float64, since float32 cannot hold the squares of very small or large units.
        weights = (
            xr.Variable(list(p.space), p.scatter(weight, dtype=float), p.described(name, None))
            for p in layout.parts
        )
        stage = cls(
            series=layout.series(factors.series, term, {"long_name": "series of the fill"}),
            maps=layout.maps(factors.maps, term, "maps of the fill of {}", None),
            weight=tuple(weights),
            n_fixed=factors.n_fixed,
            cycles=factors.cycles,
            variances=factors.variances,
            removals=found.removals,
            units=found.units,
        )
        return stage, found

    def factors(self, layout: Layout) -> Factors:
        series, maps = layout.samples.sort(self.series), layout.columns(self.maps)
        return Factors(series, maps, self.n_fixed, self.cycles, self.variances)

    def for_images(self, images: Images, fitted: Samples, noise: float) -> Self:
        """The same maps for new images: the baseline by their dates, the modes by their values."""
        layout = images.layout
        design = design_of(layout, self.removals, fitted).matrix
        constant = np.ones((len(design), self.n_fixed - design.shape[1] - self.cycles.size))
        fixed = np.hstack([design, constant, self.cycles.waves(layout.samples)])
        maps, weight = layout.columns(self.maps), layout.columns(self.weight)
        # With no date to tell the season, the modes must find it.
        prior = np.ones_like(self.variances) if layout.samples.dates is None else self.variances
        (rows,) = image_series(images.values, fixed, maps, weight, prior, np.array([noise]))
        series = layout.series(rows, [unused("term", layout.taken)], {})
        return replace(self, series=series, variances=prior)

    def predict(
        self,
        samples: Samples,
        part: Part,
        observed: xr.Variable,
        limits: Limits,
        added: xr.Variable | None,
    ) -> xr.Variable:
        """One variable with its gaps filled. `added` is from later stages, in `units`."""
        return part.field(
            _fill,
            samples.sizes,
            observed=PerValue(observed),
            series=PerSample(self.series.transpose(*samples.dims, ...).values.astype(part.dtype)),
            maps=PerCell(
                self.maps[part.number]
                .transpose(*part.space, ...)
                .values.astype(part.dtype, copy=False)
            ),
            limits=limits,
            log=part.log,
            added=None if added is None else PerValue(added),
            unit=self.units[part.number],
        )

    def view(self, images: Images, bounds: tuple[Limits, ...] = ()) -> Blocks:
        """The same for the matrix, filled whenever it is read, so the source is not read again."""
        layout, ends, own = images.layout, None, np.array(bounds, dtype=np.float64)
        if np.isfinite(own).any():
            logs = [part.log for part in layout.parts]
            with np.errstate(divide="ignore"):
                own[logs] = np.log(own[logs].clip(0))
            own = np.where(np.isnan(own), [-np.inf, np.inf], own).astype(layout.dtype)
            ends = PerCell(layout.per_cell(own))
        series = layout.samples.sort(self.series).astype(layout.dtype)
        maps = PerCell(layout.columns(self.maps, layout.dtype, copy=False))
        return images.values.then(_fill_block, series=series, maps=maps, ends=ends)


def limits_of(part: Part) -> Limits:
    """The least and the greatest value that may be filled in."""
    return part.possible[:2] if part.possible else (None, None)


def clip(values: Any, limits: Limits) -> Any:
    return values if limits == (None, None) else values.clip(*limits)


def _fill(
    observed: Array,
    series: Array,
    maps: Array,
    limits: Limits,
    log: bool,
    added: Array | None,
    unit: float,
) -> Array:
    guess = series @ maps.T
    if added is not None:
        guess += added * guess.dtype.type(unit)
    if log:
        np.exp(guess, out=guess)
    if limits != (None, None):
        # NumPy is three times faster with both limits than with one.
        low, high = limits
        guess.clip(-np.inf if low is None else low, np.inf if high is None else high, out=guess)
    return fill_nan(observed, guess)


def _fill_block(block: Array, series: Array, maps: Array, ends: Array | None) -> Array:
    guess = series @ maps.T
    if ends is not None:
        # `clip` is five times slower with a limit for each cell.
        for bound, end in zip((np.maximum, np.minimum), ends.T.copy(), strict=True):
            bound(guess, end, out=guess)
    return fill_nan(block, guess)
