"""Extend a field to cells that were never observed, by kriging from the others.

Such a cell has no past to learn from, so only space can help. Kriging the filled field is as good
as kriging the observations, since the fill is already their conditional mean.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, PerCell, PerValue, blend
from xeof.engine.tiles import Window
from xeof.fields import cf
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import masked
from xeof.filling.kriging.covariance import fit_covariance
from xeof.filling.kriging.solver import Schedule
from xeof.filling.kriging.stage import Kriging, Term
from xeof.filling.lowrank.stage import Limits, clip
from xeof.filling.tiles.geometry import Geometry, Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile, expand
from xeof.filling.uncertainty.errors import described
from xeof.filling.unseen.holes import depth_of
from xeof.filling.unseen.rehearsal import FITTED_VALUES, Piece, Rehearsed
from xeof.filling.unseen.shear import Shear
from xeof.linalg.masked import pair_products, solve_ridge, split_gaps
from xeof.records import Later

TILING = Tiling(side=320, span=8, longest_span=16, overlap=96, fewest_places=2)
"""Wide tiles reach across wide holes."""
ITERATIONS, ITERATIONS_PER_CELL, MOST_UPDATES = (30, 170), 6, 10**8
"""A hole takes more iterations the deeper it is, unless the field is very large."""
FEWEST_CELLS = 8
SLOPE_RIDGE = 3
"""As if so many more cells showed no slope."""


@dataclass(frozen=True, eq=False)
class Extension:
    """Of one variable. It works on departures from the mean of each image and level."""

    cells: xr.Variable
    """True at those that it fills."""
    unit: xr.Variable
    """(*level): the size of the departures."""
    kriging: Kriging
    shear: Shear
    tiling: Tiling
    rehearsed: Later[Rehearsed]

    @classmethod
    def fit(
        cls, layout: Layout, part: Part, cells: xr.Variable, filled: xr.Variable, seen: xr.Variable
    ) -> Self | None:
        """From a field that is `filled` at the other cells, and flags for its observations.

        A level that was never observed anywhere has nothing to extend.
        """
        lattice = Lattice.of(layout, part, TILING)
        plane, attrs = _plane(layout, lattice), cells.attrs
        if not (cells := cells & part.analysed.any(plane)).any():
            return None
        departures = _departures(part, filled, plane)[0]
        size = (masked(departures, part.analysed) ** 2).mean([*layout.samples.dims, *plane]) ** 0.5
        size = size.compute()
        unit = size.where(size > 0, 1.0)
        cells.attrs, unit.attrs = attrs, part.described("typical departure of {} within an image")
        pieces = _pieces(lattice, cells, departures / unit, seen * unit)
        tiles = [piece.tile for piece in pieces]
        depth, shear = max(depth_of(t.valid, t.seen.any(axis=0)) for t in tiles), Shear.of(tiles)
        wanted = min(ITERATIONS_PER_CELL * depth, max(MOST_UPDATES / filled.size, 56))
        covariance = fit_covariance([(t.residual, t.positions) for t in map(shear.tile, tiles)])
        kriging = Kriging([Term("modes", covariance, Schedule(int(np.clip(wanted, *ITERATIONS))))])
        rehearsed = Later(partial(Rehearsed.of, partial(_estimate, kriging, shear), pieces))
        return cls(cells, unit, kriging, shear, TILING, rehearsed)

    def predict(
        self, layout: Layout, part: Part, filled: xr.Variable, limits: Limits
    ) -> xr.Variable:
        """`filled`, with estimates in the gaps of its `cells`."""
        work = partial(_with_plane, self.kriging, self.shear)
        found, level = self._on_tiles(layout, part, filled, work)
        guess: Any = (found * self.unit + level).astype(part.dtype)
        guess = clip(np.exp(guess) if part.log else guess, limits)
        return filled.fillna(masked(guess, self.cells))

    def error(
        self,
        layout: Layout,
        part: Part,
        known: xr.Variable,
        was_filled: xr.Variable,
        others: xr.Variable,
    ) -> xr.Variable:
        """The standard error at its `cells`, given the field without its estimates there.

        `others` are the errors of the other cells.
        """
        inherited, work = (others / self.unit) ** 2, self.rehearsed.value.predict
        variance = self._on_tiles(layout, part, known, work, inherited=inherited)[0]
        error = (variance**0.5 * self.unit).astype(part.dtype)
        return masked((error * was_filled).where(was_filled | (known == known)), self.cells)

    def areas(self, layout: Layout, part: Part) -> xr.DataArray:
        """The fit's weights. Its `cells` get that of the nearest cell, in their row if any."""
        from scipy.ndimage import distance_transform_edt

        lattice, grid = Lattice.of(layout, part, self.tiling), layout.grids[part.number]
        known = lattice.maps(grid.variable)
        nearest = distance_transform_edt(np.isnan(known), (1e8, 1e4, 1), False, True)
        spread = np.broadcast_to(known[tuple(nearest)][:, None], lattice.geometry.shape)
        first = lattice.variable(spread).isel(dict.fromkeys(layout.samples.dims, 0))
        return grid.copy(data=grid.variable.fillna(masked(first, self.cells)).values)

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
    ) -> tuple[xr.Variable, xr.Variable]:
        """The blend of `work` on the departures, and the level that they are from."""
        lattice = Lattice.of(layout, part, self.tiling)
        departures, level = _departures(part, filled, _plane(layout, lattice))
        operands: dict[str, Any] = {
            "values": PerValue(lattice.field(departures / self.unit, np.nan)),
            "known": PerCell(lattice.maps(part.analysed)),
            "wanted": PerCell(lattice.maps(self.cells)),
        }
        operands |= {name: PerValue(lattice.field(own)) for name, own in fields.items()}
        kernel = partial(_on_tile, work, lattice.geometry)
        return lattice.variable(blend(lattice.geometry.tiles(), kernel, operands)), level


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
            known, others = field.where(~(flags & own.cells)), found[part.number]
            error = own.error(layout, part, known, flags, others).fillna(others)
            found[part.number] = described(error, part)
    return tuple(found)


def _plane(layout: Layout, lattice: Lattice) -> list[Hashable]:
    """The dimensions along which one level of an image has neighbours."""
    part, dims, steps = lattice.part, list(lattice.orders), lattice.geometry.steps[1:]
    if all(own is None for own in steps):
        raise ValueError(
            f"Cells that were never observed need neighbours, and {list(part.space)} has none. "
            "Give every one a position, as in da.assign_coords(lat=('site', y), lon=('site', x))."
        )
    if len(part.valid) < FEWEST_CELLS:
        raise ValueError(
            f"Cells that were never observed need at least {FEWEST_CELLS} others that were, and "
            f"there are {len(part.valid)}. Give more, as in xeof.open_files('sst_*.nc')."
        )
    if lattice.nodes is not None:
        return dims[-1:]
    linked = [dim for dim, own in zip(dims[::-1], steps[::-1], strict=False) if own is not None]
    return [d for d in linked if not cf.is_a("vertical", layout.grids[part.number][d])] or linked


def _departures(
    part: Part, filled: xr.Variable, plane: Sequence[Hashable]
) -> tuple[xr.Variable, xr.Variable]:
    """From the mean of the analysed cells in the `plane`, and that mean. Both may be in logs."""
    values: Any = np.log(filled.where(filled > 0)) if part.log else filled
    level = masked(values, part.analysed).astype(np.float64).mean(plane).compute().fillna(0)
    return values - level.astype(values.dtype), level


def _tile(geometry: Geometry, windows: Sequence[Window], values: Array, valid: Array) -> Tile:
    """Its baseline is the plane that best fits each image, and its one mode is 0.

    A cosine basis would mirror a slope at the edges, and take that kink for small features.
    """
    positions, (zeroed, seen) = geometry.positions(windows), split_gaps(values)
    terms = np.zeros((*valid.shape, 4))
    terms[..., 0], known = 1, np.nonzero(seen.any(axis=0) & valid)
    for axis, places in enumerate(positions[1:]):
        if places is not None and known[axis].size:
            own = places[known[axis]]
            # Beyond the last observations the slope ends.
            along = (places.clip(own.min(), own.max()) - own.mean()) / (own.std() + 1)
            terms[..., 1 + axis] = np.expand_dims(along, 1 - axis)
    design = terms[valid].T
    normal, rhs = pair_products(design) @ seen[:, valid].T, design @ zeroed[:, valid].T
    series = solve_ridge(normal, np.array([1e-6, SLOPE_RIDGE, SLOPE_RIDGE, 1]), rhs).T
    return Tile.of(values, series, np.where(valid[..., None], terms, np.nan), 3, 1.0, positions)


def _on_tile(
    work: Callable[..., Array],
    geometry: Geometry,
    windows: Sequence[Window],
    values: Array,
    known: Array,
    wanted: Array,
    **fields: Array,
) -> Array:
    if not wanted.any():
        return np.zeros(values.shape, np.float32)
    return work(_tile(geometry, windows, values, known | wanted), **fields)


def _estimate(kriging: Kriging, shear: Shear, tile: Tile) -> Array:
    return shear.undone(kriging.predict(shear.tile(tile)), tile.valid.shape)


def _with_plane(kriging: Kriging, shear: Shear, tile: Tile) -> Array:
    return _estimate(kriging, shear, tile) + expand(tile.series, tile.maps)


def _pieces(
    lattice: Lattice, cells: xr.Variable, departures: xr.Variable, units: xr.Variable
) -> list[Piece]:
    """Some tiles that have both kinds of cell."""
    tiles, fields = (
        lattice.geometry.tiles(),
        (lattice.field(departures, np.nan), lattice.field(units)),
    )
    known, wanted = lattice.maps(lattice.part.analysed), lattice.maps(cells)

    def of_cells(maps: Array, windows: Sequence[Window]) -> Array:
        return maps[windows[0].start][np.ix_(windows[2].index, windows[3].index)]

    def piece(windows: Sequence[Window]) -> Piece:
        layer, time, y, x = windows
        values, unit = (own[layer.start][time.index][:, y.index][:, :, x.index] for own in fields)
        valid = of_cells(known, windows) | of_cells(wanted, windows)
        return Piece(_tile(lattice.geometry, windows, np.asarray(values), valid), np.asarray(unit))

    every = [own for own in map(tiles.windows, tiles.keys) if of_cells(known, own).any()]
    every = [own for own in every if of_cells(wanted, own).any()] or every
    size = np.prod([len(window.taper) for window in every[0]])
    count = min(len(every), max(2, FITTED_VALUES // size))
    return [piece(every[(2 * n + 1) * len(every) // (2 * count)]) for n in range(count)]
