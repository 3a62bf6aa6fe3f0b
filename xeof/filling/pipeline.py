"""The stages of a fill together, and the fields that they make tile by tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, PerCell, PerSample, PerValue, blend, hold
from xeof.engine.tiles import Tiles, Window
from xeof.engine.transpose import coarsened
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Images, load_blocks
from xeof.filling.lowrank.stage import Limits, LowRank
from xeof.filling.stages import Stage, Stages
from xeof.filling.tiles.geometry import Geometry, Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The low-rank stage, which all variables share, and then the local stages of each."""

    lowrank: LowRank
    stages: Stages
    bounds: tuple[Limits, ...]
    tiling: Tiling

    def predict(self, images: Images, reused: bool = False) -> Maps:
        """Each variable with every gap filled. Local work that will be `reused` is done now."""
        layout, fields = images.layout, []
        for part, source, stages in zip(layout.parts, images.sources, self.stages, strict=True):
            observed, limits, added = source.observed, self.bounds[part.number], None
            for stage in (stage for stage in stages if stage.is_kept):
                own = self.on_tiles(layout, part, observed, _Correct(stage), stage.tiles, added)
                added = own if added is None else added + own
                del own  # It may lie in scratch, beside all that the next stage needs.
                added = added.copy(data=hold(added.data)) if reused else added
            fields.append(self.lowrank.predict(layout.samples, part, observed, limits, added))
        return tuple(fields)

    def matrix(self, images: Images, complete: Maps) -> Blocks:
        """What `predict` gave, as blocks."""
        if not any(stage.is_kept for stages in self.stages for stage in stages):
            return self.lowrank.view(images, self.bounds)
        layout = images.layout
        return Blocks.join(
            [load_blocks(complete[p.number], layout.samples, p.log)[0] for p in layout.parts]
        )

    def on_tiles(
        self,
        layout: Layout,
        part: Part,
        observed: xr.Variable,
        work: Callable[..., Array],
        cut: Callable[[Geometry], Tiles] = Geometry.tiles,
        added: xr.Variable | None = None,
        **operands: Any,
    ) -> xr.Variable:
        """The blend of `work(tile, **operands)` over one variable's tiles."""
        lowrank, lattice = self.lowrank, Lattice.of(layout, part, self.tiling)
        maps = lattice.maps(lowrank.maps[part.number])

        def on_lattice(field: xr.Variable) -> PerValue:
            return PerValue(lattice.field(field.copy(deep=False, data=coarsened(field.data))))

        operands |= {
            "observed": on_lattice(observed),
            "added": None if added is None else on_lattice(added),
            "series": PerSample(layout.samples.sort(lowrank.series)),
            "maps": PerCell(maps),
        }
        if getattr(work, "needs_levels", False):
            operands |= _levels(operands["observed"].values, maps)
        unit = lowrank.units[part.number]
        kernel = _OnTile(work, lattice.geometry, lowrank.n_fixed, unit, part.log)
        return lattice.variable(blend(cut(lattice.geometry), kernel, operands))


def _levels(observed: Any, maps: Array) -> dict[str, Any]:
    """The operands for the levels before and after each. Beyond the ends, no cell is used."""
    layers = np.arange(len(maps))
    before, after = (layers - 1).clip(0), (layers + 1).clip(max=layers[-1])
    beside = np.stack([maps[before], maps[after]], axis=-2)
    beside[0, ..., 0, :] = beside[-1, ..., 1, :] = np.nan
    fields = {"before": PerValue(observed[before]), "after": PerValue(observed[after])}
    return fields | {"maps_beside": PerCell(beside)}


@dataclass(frozen=True)
class _Correct:
    stage: Stage

    @property
    def needs_levels(self) -> bool:
        return self.stage.needs_levels

    def __call__(self, tile: Tile) -> Array:
        return self.stage.predict(tile)


@dataclass(frozen=True)
class _OnTile:
    work: Callable[..., Array]
    geometry: Geometry
    n_fixed: int
    unit: float
    log: bool

    def __call__(
        self,
        windows: Sequence[Window],
        observed: Array,
        series: Array,
        maps: Array,
        added: Array | None,
        maps_beside: Array | None = None,
        **operands: Any,
    ) -> Array:
        def tile_of(observed: Array, maps: Array) -> Tile:
            unused, positions = np.isnan(maps[..., 0]), self.geometry.positions(windows)
            values = np.log(np.where(unused, 1, observed)) if self.log else observed
            return Tile.of(values, series, maps, self.n_fixed, self.unit, positions)

        maps = self._varying(maps)
        if np.isnan(maps[..., 0]).all():
            return np.zeros_like(observed, np.float32)
        tile = replace(tile_of(observed, maps), added=added)
        if maps_beside is not None:
            fields = operands.pop("before"), operands.pop("after")
            levels = map(
                tile_of, fields, np.moveaxis(self._varying(maps_beside), -2, 0), strict=True
            )
            tile = replace(tile, levels=tuple(own for own in levels if own.valid.any()))
        return self.work(tile, **operands)

    def _varying(self, maps: Array) -> Array:
        """A constant cell has no loadings, keeps its value, and says nothing of its neighbours."""
        return np.where(maps[..., self.n_fixed :].any(axis=-1, keepdims=True), maps, np.nan)
