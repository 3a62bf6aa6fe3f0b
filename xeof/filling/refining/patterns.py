"""Refine each image by the patterns that the other images show in the same place.

The EOFs hold such patterns for the whole field, and kriging has one covariance for every place. A
front that recurs, a valley or a town needs one of its own, which the completed images measure.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.engine.tiles import Cut, Tiles
from xeof.filling.refining.tapered import taper_of, towards_mean
from xeof.filling.scoring.records import joined, on_records, records_of, some_boxes
from xeof.filling.scoring.weights import is_vector, lowers_error, reliability
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_in, needed_gain, weigh
from xeof.filling.tiles.departures import Departures, named
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import Tile

FEWEST_POINTS = 1000
TRIED_VALUES, INVERSE_ROWS = 400_000, 70
"""The size of the trial, in which a box's inverse costs what so many more images do."""
WORTH = 0.002
"""The share by which it must lower the error of a long record. A short one pays more for it."""
WORK, MOST_GAIN = 3, 0.04
LEAST_EFFECT = 0.04
"""A background is dropped if its correction is under this share of the error that is left."""


@dataclass(frozen=True, eq=False)
class LocalPatterns(Stage):
    kind: ClassVar[str] = "local patterns"
    least_gain: ClassVar[float] = 0
    backgrounds: Sequence[str] = ()
    weights: Sequence[float] = ()
    side: int = 24
    overlap: int = 6
    span: int = 1000
    tile_values: int = 10**6
    length: float = 10
    """Of the taper, in cells."""
    nugget: float = 0.003
    iterations: int = 4
    persistence: float = 0.7
    """The share of the regression on the images before and after that is first taken out."""
    longest_step: float = 3

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if it is left: a few boxes."""
        stage, idle = cls(("level", "modes")), cls()
        cases_in_space = any(own is not None for case in cases for own in case.tile.positions[1:])
        has_few = sum(len(case.truth) for case in cases) < FEWEST_POINTS
        if not cases_in_space or has_few or is_vector(cases):
            return idle, []
        rows = max(sum(len(case.rows) for case in own) for own in records_of(cases))
        if (worth := needed_gain(cases, WORTH, WORK) * (1 + INVERSE_ROWS / rows)) > MOST_GAIN:
            return idle, []
        tried, worth = stage._tried(cases), max(worth, cls.least_gain)
        stage = stage._weighed(tried, thread_map(stage._changes, [c.tile for c in tried]), worth)
        if not stage.is_kept:
            return idle, []
        changes = on_records(stage._in_boxes, cases)
        if not (kept := stage._weighed(cases, changes, worth)).is_kept:
            return idle, []
        used = np.isin(stage.backgrounds, kept.backgrounds)
        corrections = [own[..., used] @ np.array(kept.weights, np.float32) for own in changes]
        return (kept, corrections) if lowers_error(cases, corrections) else (idle, [])

    def predict(self, tile: Tile) -> Array:
        return self._in_boxes(tile) @ np.array(self.weights, np.float32)

    @property
    def is_kept(self) -> bool:
        return bool(self.backgrounds)

    def describe(self) -> str:
        pairs = zip(self.weights, self.backgrounds, strict=True)
        return ", ".join(f"{weight:.2f} {named(own, 1)}" for weight, own in pairs)

    def tiles(self, geometry: Geometry) -> Tiles:
        """They hold long periods, and a whole number of boxes along each side."""
        layers, times, ny, nx = geometry.shape
        step = self.side - self.overlap
        count = np.clip((self.tile_values / min(times, self.span)) ** 0.5 // step, 1, 6)
        side = int(count) * step + self.overlap
        y = Cut.of(ny, side, self.overlap)
        x = Cut.of(nx, side, self.overlap, geometry.periodic and nx > side)
        return Tiles((Cut.of(layers, 1), Cut.of(times, self.span, self.span // 100), y, x))

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        return on_records(self.predict, cases)

    def _boxes(self, tile: Tile) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
        return boxes_in(tile, self.side, self.overlap)

    def _in_boxes(self, tile: Tile) -> Array:
        total = np.zeros((len(self.backgrounds), *tile.residual.shape), np.float32)
        boxes = list(self._boxes(tile))
        changes = thread_map(lambda box: self._changes(tile.part(box[0])), boxes)
        for (box, taper), change in zip(boxes, changes, strict=True):
            total[:, *box] += np.moveaxis(change, -1, 0) * taper()
        return np.moveaxis(total, 0, -1)

    def _changes(self, box: Tile) -> Array:
        """(time, y, x, background). An image changes only if the box shows a part of it."""
        found = np.zeros((len(self.backgrounds), len(box.series), box.valid.size), np.float32)
        cells = np.flatnonzero(box.valid)
        seen = box.seen.reshape(len(box.series), -1).take(cells, axis=1)
        counts = seen.sum(axis=1)
        if (rows := np.flatnonzero((counts > 0) & (counts < len(cells)))).size:
            taper = self._taper(box, cells)
            for change, background in zip(found, self.backgrounds, strict=True):
                values = Departures.about(box, background).of(box.completed)
                values = values.reshape(len(seen), -1).take(cells, axis=1)
                values, examples = self._examples(box, values, seen)
                given = values[rows], seen[rows], examples, taper
                change[np.ix_(rows, cells)] = towards_mean(*given, self.nugget, self.iterations)
        return np.moveaxis(found.reshape(-1, *box.residual.shape), 0, -1)

    def _taper(self, box: Tile, cells: Array) -> Array:
        places = (
            np.zeros(size) if own is None else (own - own[0]).round(2) / self.length
            for own, size in zip(box.positions[1:], box.valid.shape, strict=True)
        )
        taper = taper_of(*map(tuple, places))
        return taper if len(cells) == len(taper) else taper[cells].take(cells, axis=1)

    def _examples(self, box: Tile, values: Array, seen: Array) -> tuple[Array, Array]:
        """What the images beside each leave of it, and the same with every image of one size.

        Images that are unrelated must not sway each other, so the modes are their examples.
        """
        if box.positions[0] is None:
            return values, _modes(box)
        linked, beside = (box.steps <= self.longest_step)[:, None], np.zeros_like(values)
        beside[1:] += values[:-1] * linked
        beside[:-1] += values[1:] * linked
        shown = beside * seen
        slope = float(np.vdot(shown, values) / (np.vdot(shown, beside) + 1e-12))
        values = values - self.persistence * slope * beside
        squares = np.vecdot(values, values)[:, None]
        return values, values / np.sqrt(squares + 0.1 * squares.mean() + 1e-12)

    def _tried(self, cases: Sequence[HeldTile]) -> list[HeldTile]:
        records = map(joined, records_of(cases))
        boxes = [(record, box) for record in records for box, _ in self._boxes(record.tile)]

        def wanted(shape: tuple[int, ...]) -> int:
            return -(-TRIED_VALUES // ((shape[0] + INVERSE_ROWS) * shape[1] * shape[2]))

        return some_boxes(boxes, wanted)

    def _weighed(self, cases: Sequence[HeldTile], changes: Iterable[Array], worth: float) -> Self:
        """With the backgrounds that help, or none if they gain under the share `worth`."""
        scale = reliability(cases)
        columns, left = at_held(cases, list(changes)) * scale[:, None], all_left(cases) * scale
        weights, error = weigh(columns, left)
        useful = weights * np.linalg.norm(columns, axis=0) > LEAST_EFFECT * error
        weights, error = weigh(columns[:, useful], left)
        useful &= error < (1 - worth) * np.linalg.norm(left)
        backgrounds = list(compress(self.backgrounds, useful))
        return replace(self, backgrounds=backgrounds, weights=weights.tolist())


@dataclass(frozen=True, eq=False)
class LatestPatterns(LocalPatterns):
    """The same in the window of a new image, whose few images teach less than the modes do."""

    kind: ClassVar[str] = "local patterns of the latest images"
    least_gain: ClassVar[float] = 0.05
    """Each new image pays for the inverses anew, and a few windows overrate a small gain."""

    def _examples(self, box: Tile, values: Array, seen: Array) -> tuple[Array, Array]:
        return values, _modes(box)


def _modes(box: Tile) -> Array:
    """(mode, valid cell)."""
    return box.maps[box.valid][:, box.n_fixed :].T
