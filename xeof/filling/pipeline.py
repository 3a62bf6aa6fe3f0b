"""A fitted gap filler, and the fields that it makes tile by tile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Part, describe
from xeof.filling.geometry import Geometry
from xeof.filling.kriging.stage import Stage, correct
from xeof.filling.lattice import Lattice
from xeof.filling.lowrank.series import doubts
from xeof.filling.tile import Tile
from xeof.filling.uncertainty import outliers
from xeof.filling.uncertainty import variance as errors
from xeof.linalg.masked import fill_nan


@dataclass(frozen=True)
class Filler:
    """The estimate of one variable at some samples: `series @ maps.T`, plus the local stages."""

    lattice: Lattice
    series: Array
    maps: Array
    """For the cells of all variables."""
    n_fixed: int
    unit: float
    """The size of a typical anomaly, in the units of the analysis."""
    limits: Sequence[float | None]

    def correction(self, observed: xr.Variable, stages: Sequence[Mapping[str, Any]]) -> Any:
        """What the stages add to the EOF estimate, in typical anomalies. None if there are none."""
        work = partial(_correct, [Stage(**stage) for stage in stages])
        return self._blend(work, observed, self.series) if stages else None

    def filled(self, given: xr.Variable, correction: xr.Variable | None) -> xr.Variable:
        """`given` with its gaps filled, in data units and within the limits."""
        part, samples = self.lattice.part, self.lattice.samples
        filled = part.field(
            partial(_fill, self.limits, part.log, self.unit),
            samples.dims,
            samples.unsort(self.series).astype(part.dtype),
            part.scatter(self.maps),
            *([given] if correction is None else [given, correction]),
        )
        filled.attrs = dict(part.attrs)
        return filled

    def error(self, observed: xr.Variable, coverage: Array, model: Sequence[float]) -> xr.Variable:
        """The standard error that an estimate would have at each value."""
        steps = self.lattice.geometry.steps[0]
        doubt = doubts(
            self.series[:, self.n_fixed :], coverage, None if steps is None else steps[:-1]
        )
        variance = self._blend(partial(_variance, model), observed, np.hstack([self.series, doubt]))
        return variance.copy(
            data=np.sqrt(variance.data).astype(self.lattice.part.dtype) * self.unit
        )

    def outlier_score(self, observed: xr.Variable) -> xr.Variable:
        return self._blend(_score, observed, self.series)

    def _blend(
        self, work: Callable[..., Array], observed: xr.Variable, series: Array
    ) -> xr.Variable:
        lattice, maps = self.lattice, self.lattice.maps(self.maps)
        # A constant cell has no loadings. It keeps its value, and says nothing of its neighbours.
        maps[~maps[..., self.n_fixed :].any(axis=-1)] = np.nan
        kernel = partial(
            _on_tile, work, lattice.geometry, self.n_fixed, self.unit, lattice.part.log
        )
        tiles = lattice.geometry.tiles()
        return lattice.variable(tiles.blend(kernel, series, maps, lattice.field(observed)))


def masked(given: xr.Variable, mask: xr.Variable | None) -> xr.Variable:
    return given if mask is None else given.where(mask).transpose(*given.dims)


def keep_unfilled(
    complete: xr.Variable, given: xr.Variable, *conditions: xr.Variable | None
) -> tuple[xr.Variable, xr.Variable]:
    """`complete` where all conditions hold and `given` elsewhere, and flags for the estimates."""
    filled = complete
    for condition in conditions:
        filled = filled if condition is None else filled.where(condition, given)
    filled = xr.Variable(filled.dims, filled.data, complete.attrs).transpose(*given.dims)
    flags = (filled == filled) & (given != given)
    flags.attrs = {"long_name": "whether the value was filled"}
    return filled, flags


def standard_error(
    error: xr.Variable, was_filled: xr.Variable, observed: xr.Variable, part: Part
) -> xr.Variable:
    """`error` where a value was filled, 0 where it was observed, and NaN elsewhere."""
    known = was_filled | (observed == observed)
    own: Any = (error * was_filled).where(known)
    own.attrs = describe(f"standard error of {part.title}", "{}", part.units) | {
        "comment": "How far a filled value may lie from what would have been observed. It is 0 "
        "at observations, which are kept as they are: sensor error is not estimated."
    }
    return own


def clip(values: Any, limits: Sequence[float | None]) -> Any:
    return values if list(limits) == [None, None] else values.clip(*limits)


def _on_tile(
    work: Callable[..., Array],
    geometry: Geometry,
    n_fixed: int,
    unit: float,
    log: bool,
    windows: Any,
    series: Array,
    maps: Array,
    values: Array,
) -> Array:
    series, extra = np.split(series, [maps.shape[-1]], axis=1)
    if np.isnan(maps[..., 0]).all():
        return np.zeros(values.shape, np.float32)
    if log:
        values = np.log(np.where(np.isnan(maps[..., 0]), 1, values))
    tile = Tile.of(values, series, maps, n_fixed, unit, geometry.positions(windows))
    return work(tile, extra)


def _correct(stages: Sequence[Stage], tile: Tile, _: Array) -> Array:
    return correct(tile, stages)


def _variance(model: Sequence[float], tile: Tile, doubt: Array) -> Array:
    return errors.variance(tile, doubt, model) * tile.valid


def _score(tile: Tile, _: Array) -> Array:
    return outliers.score(tile)


def _fill(
    limits: Any, log: bool, unit: float, series: Array, maps: Array, given: Array, *local: Array
) -> Array:
    guess = series @ maps.T
    for correction in local:
        guess += correction * guess.dtype.type(unit)
    return fill_nan(given, clip(np.exp(guess, out=guess) if log else guess, limits))
