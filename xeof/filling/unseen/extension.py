"""Extend a field to cells that were never observed, by kriging from the others.

Such a cell has no past to learn from, so only space can help. Kriging the filled field is as good
as kriging the observations, since the fill is already their conditional mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, PerCell, PerSample, PerValue, blend, thread_map
from xeof.engine.tiles import Window
from xeof.fields.devices import fetched, next_to
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import masked
from xeof.filling.kriging.covariance import fit_covariance
from xeof.filling.kriging.solver import Schedule
from xeof.filling.kriging.stage import Kriging, Term
from xeof.filling.lowrank.stage import Limits, clip
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.geometry import Geometry, Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.errors import described
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.variance import Missed, Variance
from xeof.filling.unseen.holes import depth_of, holes_like
from xeof.filling.unseen.shear import Shear
from xeof.records import Later

TILING = Tiling(side=320, span=8, longest_span=16, overlap=96)
"""Wide tiles reach across wide holes."""
FITTED_VALUES = 400_000
ITERATIONS, ITERATIONS_PER_CELL, MOST_UPDATES = (30, 250), 6, 10**8
"""A hole takes more iterations the deeper it is, unless the field is very large."""
MARGIN = 1.25
"""Of the variance. Holes do not lie at random, so their values differ more than rehearsed ones."""


@dataclass(frozen=True)
class Rehearsed:
    """What hiding other cells showed."""

    variance: Variance
    rmse: float
    points: int


@dataclass(frozen=True, eq=False)
class Extension:
    """Of one variable."""

    cells: xr.Variable
    """True at those that it fills."""
    kriging: Kriging
    shear: Shear
    unit: float
    tiling: Tiling
    rehearsed: Later[Rehearsed]

    @classmethod
    def fit(
        cls, layout: Layout, part: Part, cells: xr.Variable, filled: xr.Variable, seen: xr.Variable
    ) -> Self:
        """From a field that is `filled` at the other cells, and flags for its observations."""
        lattice = Lattice.of(layout, part, TILING)
        if all(steps is None for steps in lattice.geometry.steps[1:]):
            raise ValueError(
                f"Cells that were never observed need neighbours, and {list(part.space)} has none. "
                "Give positions, as in da.assign_coords(lat=('site', lat), lon=('site', lon))."
            )
        pieces = _pieces(lattice, cells, fetched(filled), fetched(seen))
        residuals = np.concatenate([tile.residual[tile.seen > 0] for tile, _ in pieces])
        unit = float(np.sqrt(np.mean(residuals.astype(np.float64) ** 2))) or 1.0
        pieces = [(_scaled(tile, unit), flags) for tile, flags in pieces]
        depth = max(depth_of(tile.valid, tile.seen.any(axis=0)) for tile, _ in pieces)
        wanted = min(ITERATIONS_PER_CELL * depth, max(MOST_UPDATES / filled.size, 56))
        shear = Shear.of([tile for tile, _ in pieces])
        sheared = (shear.tile(tile) for tile, _ in pieces)
        covariance = fit_covariance([(tile.residual, tile.positions) for tile in sheared])
        kriging = Kriging([Term("modes", covariance, Schedule(int(np.clip(wanted, *ITERATIONS))))])
        rehearsed = Later(partial(_rehearse, partial(_estimate, kriging, shear), pieces, unit))
        return cls(cells, kriging, shear, unit, TILING, rehearsed)

    def predict(
        self, layout: Layout, part: Part, filled: xr.Variable, limits: Limits
    ) -> xr.Variable:
        """`filled`, with estimates in the gaps of its `cells`."""
        work, known = partial(_estimate, self.kriging, self.shear), fetched(filled)
        guess: Any = self._on_tiles(layout, part, known, work).astype(part.dtype)
        guess = guess * self.unit + _level(part, known).astype(part.dtype)
        guess = clip(np.exp(guess) if part.log else guess, limits)
        return filled.fillna(next_to(masked(guess, self.cells), filled))

    def error(
        self,
        layout: Layout,
        part: Part,
        known: xr.Variable,
        was_filled: xr.Variable,
        others: xr.Variable,
    ) -> xr.Variable:
        """The standard error at its `cells`, given the field without its estimates there.

        Rehearsals are scored under clear skies. So the errors of the `others` nearby, which were
        filled under cloud, are added.
        """
        work = partial(_variance, self.rehearsed.value.variance)
        variance = self._on_tiles(
            layout, part, fetched(known), work, inherited=(fetched(others) / self.unit) ** 2
        )
        error = next_to(variance.astype(part.dtype) ** 0.5 * self.unit, known)
        return masked((error * was_filled).where(was_filled | (known == known)), self.cells)

    def describe(self, part: Part) -> str:
        found, units = self.rehearsed.value, "in natural logs" if part.log else part.units or ""
        error = f"RMSE {found.rmse:.4g} {units}".strip()
        return f"{int(self.cells.sum()):,}, kriged; {error} at {found.points:,} held-out values"

    def _on_tiles(
        self,
        layout: Layout,
        part: Part,
        filled: xr.Variable,
        work: Callable[..., Array],
        **fields: xr.Variable,
    ) -> xr.Variable:
        lattice = Lattice.of(layout, part, self.tiling)
        kernel = _OnTile(work, lattice.geometry, self.unit, part.log)
        operands = _operands(lattice, self.cells, filled)
        operands |= {name: PerValue(lattice.field(own)) for name, own in fields.items()}
        return lattice.variable(blend(lattice.geometry.tiles(), kernel, operands))


Extensions = tuple[Extension | None, ...]


def extended(
    extensions: Extensions, layout: Layout, filled: Maps, bounds: Sequence[Limits]
) -> Maps:
    return tuple(
        field if own is None else own.predict(layout, part, field, limits)
        for own, part, field, limits in zip(extensions, layout.parts, filled, bounds, strict=True)
    )


def with_their_errors(
    extensions: Extensions, layout: Layout, filled: Maps, was_filled: Maps, errors: Maps
) -> Maps:
    """The `errors` of the other cells, and those of the extensions."""
    found = list(errors)
    for part, own, field, flags in zip(layout.parts, extensions, filled, was_filled, strict=True):
        if own is not None:
            known = field.where(~(flags & next_to(own.cells, flags)))
            error = own.error(layout, part, known, flags, found[part.number]).fillna(
                found[part.number]
            )
            found[part.number] = described(error, part)
    return tuple(found)


@dataclass(frozen=True)
class _OnTile:
    work: Callable[..., Array]
    geometry: Geometry
    unit: float
    log: bool

    def tile(self, windows: Sequence[Window], values: Array, level: Array, valid: Array) -> Tile:
        """Its baseline is the level of each image, and its one mode is 0."""
        maps = np.where(valid[..., None], [1.0, 0.0], np.nan)
        values = np.log(np.where(valid, values, 1)) if self.log else values
        series, positions = np.column_stack([level, 0 * level]), self.geometry.positions(windows)
        return Tile.of(values, series, maps, 1, self.unit, positions)

    def __call__(
        self,
        windows: Sequence[Window],
        values: Array,
        level: Array,
        known: Array,
        wanted: Array,
        **fields: Array,
    ) -> Array:
        if not wanted.any():
            return np.zeros(values.shape, np.float32)
        return self.work(self.tile(windows, values, level, known | wanted), **fields)


def _operands(lattice: Lattice, cells: xr.Variable, filled: xr.Variable) -> dict[str, Any]:
    part = lattice.part
    return {
        "values": PerValue(lattice.field(filled, np.nan)),
        "level": PerSample(lattice.samples.sort(_level(part, filled))),
        "known": PerCell(lattice.maps(part.analysed)),
        "wanted": PerCell(lattice.maps(cells)),
    }


def _pieces(
    lattice: Lattice, cells: xr.Variable, filled: xr.Variable, seen: xr.Variable
) -> list[tuple[Tile, Array]]:
    """Some tiles that have both kinds of cell, and where their values were observed."""
    tiles, flags = lattice.geometry.tiles(), lattice.field(seen)
    values, level, known, wanted = (o.values for o in _operands(lattice, cells, filled).values())
    kernel = _OnTile(lambda tile: tile.zeroed, lattice.geometry, 1.0, lattice.part.log)

    def of_cells(maps: Array, windows: Sequence[Window]) -> Array:
        return maps[windows[0].start][np.ix_(windows[2].index, windows[3].index)]

    def of_values(field: Any, windows: Sequence[Window]) -> Array:
        layer, time, y, x = windows
        return np.asarray(field[layer.start][time.index][:, y.index][:, :, x.index])

    every = [own for own in map(tiles.windows, tiles.keys) if of_cells(known, own).any()]
    every = [own for own in every if of_cells(wanted, own).any()] or every
    size = np.prod([len(window.taper) for window in every[0]])
    count, pieces = min(len(every), max(2, FITTED_VALUES // size)), []
    for own in (every[(2 * n + 1) * len(every) // (2 * count)] for n in range(count)):
        valid = of_cells(known, own) | of_cells(wanted, own)
        tile = kernel.tile(own, of_values(values, own), level[own[1].index], valid)
        pieces.append((tile, of_values(flags, own)))
    return pieces


def _level(part: Part, filled: xr.Variable) -> xr.Variable:
    """The mean of each image, in the units of the analysis."""
    values: Any = masked(filled, part.analysed)
    values = (np.log(values) if part.log else values).astype(np.float64)
    return values.mean(list(part.space)).compute().fillna(0)


def _scaled(tile: Tile, unit: float) -> Tile:
    return replace(tile, residual=tile.residual / unit, maps=tile.maps / unit)


def _unknown(tile: Tile) -> Unknown:
    """There are no modes to be unsure of."""
    rows, cells = np.zeros((len(tile.series), 1), "f4"), np.zeros((*tile.valid.shape, 2), "f4")
    return Unknown(rows[:, 0] + 1, rows, rows, cells, [1])


def _estimate(kriging: Kriging, shear: Shear, tile: Tile) -> Array:
    return shear.undone(kriging.predict(shear.tile(tile)), tile.valid.shape)


def _variance(model: Variance, tile: Tile, inherited: Array) -> Array:
    sums = (np.nan_to_num(inherited).astype(np.float32) * tile.seen, tile.seen)
    near, far = model.features.wide, model.features.far
    total, count = (tile.smooth(own, 0, near) + 0.01 * tile.smooth(own, 0, far) for own in sums)
    return (model.predict(tile, _unknown(tile)) + total / (count + 1e-6)) * tile.valid


def _rehearse(
    estimate: Callable[[Tile], Array], pieces: Sequence[tuple[Tile, Array]], unit: float
) -> Rehearsed:
    """Hide cells in the shapes of the holes, and score the values that were observed there."""
    cases, rng = [], np.random.default_rng(0)
    folds = int(np.clip(FITTED_VALUES // sum(tile.residual.size for tile, _ in pieces), 2, 4))
    for tile, observed in pieces:
        known = np.asarray(tile.seen.any(axis=0))
        for hole in holes_like(tile.valid & ~known, known, folds, rng):
            hidden = replace(tile, residual=np.where(hole, np.float32(np.nan), tile.residual))
            if (held := hole & observed & (tile.seen > 0)).any():
                cases.append(HeldTile(hidden, held, tile.residual[held], 0, np.zeros(0), hole))
    errors = list(thread_map(lambda case: case.truth - estimate(case.tile)[case.held], cases))
    missed = [Missed(c, _unknown(c.tile), own) for c, own in zip(cases, errors, strict=True)]
    count = sum(map(len, errors))
    rmse = unit * np.sqrt(sum(float(own @ own) for own in errors) / (count or np.nan))
    return Rehearsed(Variance.fit([missed], MARGIN), float(rmse), count)
