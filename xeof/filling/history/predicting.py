"""The pipeline of a fill, run on the window of each new image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, PerCell, PerSample
from xeof.engine.kernels import even_ranges, marked
from xeof.engine.tiles import Cut, Tiles, Window
from xeof.fields.labels import unused
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.filling.history.filter import Evidence
from xeof.filling.history.model import WithHistory
from xeof.filling.history.reading import Timeline
from xeof.filling.history.recalled import Saved
from xeof.filling.history.window import LevelTile, Windows, window_of
from xeof.filling.pipeline import Pipeline
from xeof.filling.stages import Stage
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.posterior import ImagePosterior

WINDOWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class WindowPipeline(Pipeline):
    """Its `lowrank` has the series of the new images, and its tiles are their windows."""

    timeline: Timeline
    windows: Windows
    fixed: Array
    """(row, term): the series of the baseline through the timeline."""
    modes: Array
    """(image, slot, mode)."""
    unknown: Array
    """(image, pair): the covariances of the leading modes."""
    reach: int

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        fitted: Samples,
        model: WithHistory,
        timeline: Timeline,
        posterior: ImagePosterior | None,
    ) -> Self:
        layout, rows, n_fixed = timeline.sources[-1].layout, timeline.new, pipeline.lowrank.n_fixed
        maps, weight = map(layout.columns, (pipeline.lowrank.maps, pipeline.lowrank.weight))
        baselines, each = [], []
        for images in timeline.sources:
            lowrank = pipeline.lowrank.for_images(images, fitted, 1.0)
            baselines.append(images.layout.samples.sort(lowrank.series)[:, :n_fixed])
            each.append(Evidence.of(images.values, baselines[-1], maps, weight))
        evidence = Evidence(*map(timeline.joined, zip(*each, strict=True)))
        windows = model.memory.windows(timeline.times, timeline.shown, rows)
        modes, unknown, prior = [], [], lowrank.variances
        for some in even_ranges(len(rows), 1 + len(rows) // WINDOWS_AT_ONCE):
            own = Windows(*(slots[some] for slots in windows))
            given = evidence.in_slots(rows[some], own), own.ages, prior
            modes.append(model.filter.smoothed(*given)[0])
            unknown.append(model.unknown(*given, posterior) if posterior else own.ages[:, :0])
        series = np.hstack([baselines[-1], np.concatenate(modes)[:, -1]])
        return cls(
            replace(lowrank, series=layout.series(series, [unused("term", layout.taken)], {})),
            tuple([_InTurn(own)] for own in model.stages),
            pipeline.bounds,
            pipeline.tiling,
            timeline,
            windows,
            timeline.joined(baselines),
            np.concatenate(modes).astype(np.float32),
            np.concatenate(unknown),
            model.memory.reach,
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
        """The blend of `work` in the last slot of each window, which the timeline fills."""
        samples, rows, size = layout.samples, self.timeline.new, len(self.fixed)
        dims, image = (samples.dims[-1], *part.space), np.full(size, -1)
        image[rows] = np.arange(len(rows))
        listed = Samples(dims[:1], (size,), np.arange(size), None, None)
        series = np.pad(self.fixed, [(0, 0), (0, self.modes.shape[-1])])
        lowrank = replace(self.lowrank, series=xr.Variable((dims[0], object()), series))
        in_time = _looking_back(size, self.reach)
        turn = np.repeat(*zip(*((c.start, c.stop - c.start) for c in in_time.cores), strict=True))

        def tiles(geometry: Geometry) -> Tiles:
            layers, _, *space = cut(geometry).cuts
            return Tiles((layers, in_time, *space))

        layers, _, *space = Lattice.of(layout, part, self.tiling).geometry.shape
        level = np.broadcast_to(np.arange(layers, dtype=np.int32)[:, None, None], (layers, *space))
        by_image = marked(operands, PerSample)
        operands |= {name: PerSample(own[image]) for name, own in by_image.items()}
        found = Pipeline(lowrank, self.stages, self.bounds, self.tiling).on_tiles(
            replace(layout, samples=listed),
            replace(part, dims=dims, chunks=None),
            xr.Variable(dims, self.timeline.observed(part)),
            _EachWindow(work, list(by_image)),
            tiles,
            level=PerCell(level),
            turn=PerSample(turn),
            image=PerSample(image),
            lags=PerSample(self.windows.lags[image]),
            ages=PerSample(self.windows.ages[image]),
            modes=PerSample(self.modes[image]),
            **operands,
        )
        values = found.data[rows[np.argsort(samples.order)]]
        values = values.reshape(*samples.shape, *part.space.values())
        found = xr.Variable((*samples.dims, *part.space), values).transpose(*part.dims)
        return found.chunk(part.chunks) if part.chunks else found


@dataclass(frozen=True, eq=False)
class _InTurn(Stage):
    """All stages on one tile, since each needs what the others added in every slot."""

    stages: Sequence[Stage]

    @classmethod
    def fit(cls, cases: Any, earlier: Any = ()) -> Any:
        raise NotImplementedError("Each of its stages is fitted on its own.")

    def predict(self, tile: Tile) -> Array:
        total = np.zeros_like(tile.residual)
        for stage in (stage for stage in self.stages if stage.is_kept):
            total = total + stage.predict(replace(tile, added=total))
        return total

    @property
    def is_kept(self) -> bool:
        return any(stage.is_kept for stage in self.stages)

    @property
    def needs_levels(self) -> bool:  # type: ignore[override]
        return any(stage.needs_levels and stage.is_kept for stage in self.stages)

    def describe(self) -> str:
        return "; ".join(stage.describe() for stage in self.stages if stage.is_kept)

    def tiles(self, geometry: Geometry) -> Tiles:
        whole = (stage.tiles(geometry) for stage in self.stages if isinstance(stage, Saved))
        return next(whole, geometry.tiles())


def _looking_back(size: int, reach: int) -> Cut:
    """Each window of the cut also has the `reach` rows before its core, with no share in them."""
    cores, windows = even_ranges(size, max(1, size // (2 * reach))), []
    for core in cores:
        rows = np.arange(max(core.start - reach, 0), core.stop)
        windows.append(Window(int(rows[0]), (rows >= core.start).astype(np.float32), size))
    return Cut(cores, windows)


@dataclass(frozen=True)
class _EachWindow:
    """The `work` on the window of each new image in the core of a tile."""

    work: Callable[..., Array]
    by_image: Sequence[str]
    """The operands of which every slot gets the image's own row."""

    @property
    def needs_levels(self) -> bool:
        return getattr(self.work, "needs_levels", False)

    def __call__(
        self,
        record: Tile,
        level: Array,
        turn: Array,
        image: Array,
        lags: Array,
        ages: Array,
        modes: Array,
        **operands: Any,
    ) -> Array:
        found, record = np.zeros_like(record.residual), LevelTile.at(record, int(level.flat[0]))
        wanted = (turn == turn[-1]) & (image >= 0) & Windows(lags, ages).have_history
        for row in np.flatnonzero(wanted).tolist():
            window = window_of(record, row, lags[row], ages[row], modes[row])
            own = {name: operands[name][np.full(lags.shape[1], row)] for name in self.by_image}
            found[row] = self.work(window, **operands | own)[-1]
        return found
