"""Refine the estimate by the measured covariances of neighbouring series, lags included.

A covariance that is the same everywhere misses coasts, valleys and weather that travels. A long
record shows them, so this stage has tiles of few cells and many times, and learns from each anew.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.engine.tiles import Cut, Tiles
from xeof.filling.lagged.autoregression import Autoregression
from xeof.filling.scoring.records import joined, on_records, records_of, some_boxes
from xeof.filling.scoring.weights import lowers_error, reliability
from xeof.filling.stages import (
    HeldTile,
    Stage,
    all_left,
    at_held,
    boxes_of,
    needed_gain,
    weigh,
)
from xeof.filling.tiles.departures import Departures, named, powers_for
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import Tile

SERIES, MOST_SERIES = 144, 200
"""How many a tile has, and how many a field may have that is not cut at all."""
FEWEST_ROWS, FEWEST_ROWS_PER_SERIES = 120, 3
TRIED_VALUES, FEWEST_TRIED = 200_000, 2
VIEWS = (("baseline", 0.005), ("modes", 0.3))
"""Backgrounds and ridges."""
QUICK: dict[str, Any] = {"draws": 1, "iterations": 8}
"""Enough to choose among them, and for a small gain."""
THOROUGH: dict[str, Any] = {"draws": 1, "iterations": 12}
FEW_SERIES = 64
"""With so few, it costs little."""
LARGE_GAIN = 0.08
"""It is worth the thorough fit, and worth the time on a field of any size."""
WORTH, WORK = 0.01, 15


@dataclass(frozen=True, eq=False)
class Lagged(Stage):
    kind: ClassVar[str] = "lagged covariances"
    model: Autoregression | None = None
    background: str = "baseline"
    power: float = 1.0
    sides: tuple[int, ...] = ()
    """A tile's most cells along y and x."""
    weights: tuple[float, ...] = (1.0, 1.0)
    """In an image of which the tile shows nothing, and in one of which it shows all."""
    span: int = 9000
    longest_step: float = 10
    """In typical steps. Images further apart are unrelated."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if it is left: two quick fits to each of a few tiles."""
        records = [joined(own) for own in records_of(cases) if own[0].tile.positions[0] is not None]
        records = [own for own in records if len(own.rows) >= FEWEST_ROWS]
        if not records:
            return cls(), []
        stage = cls(sides=_sides(records[0].tile.valid))
        tried, trials = stage._tried(records), []
        for background, ridge in VIEWS:
            trials.append(
                replace(stage, model=Autoregression(ridge, **QUICK), background=background)
            )
        stage, error = min((own._weighed(tried) for own in trials), key=lambda pair: pair[1])
        for power in powers_for([case.tile for case in tried])[1:]:
            other = replace(stage, power=power)._weighed(tried)
            stage, error = min((stage, error), other, key=lambda pair: pair[1])
        worth = min(needed_gain(cases, WORTH, WORK), LARGE_GAIN)
        if error > 1 - worth:
            return cls(), []
        stage = stage._bolder(tried, error)
        assert stage.model is not None
        if error < 1 - LARGE_GAIN or tried[0].tile.valid.sum() <= FEW_SERIES:
            stage = replace(stage, model=replace(stage.model, **THOROUGH))
        changes = on_records(stage._in_boxes, cases)
        stage, error = stage._weighed(cases, changes)
        corrections = [own @ np.array(stage.weights, np.float32) for own in changes]
        is_kept = error < 1 - worth and lowers_error(cases, corrections)
        return (stage, corrections) if is_kept else (cls(), [])

    def predict(self, tile: Tile) -> Array:
        return self._changes(tile) @ np.array(self.weights, np.float32)

    @property
    def is_kept(self) -> bool:
        return self.model is not None

    def describe(self) -> str:
        return f"{np.mean(self.weights):.2f} {named(self.background, self.power)}"

    def tiles(self, geometry: Geometry) -> Tiles:
        return self._tiles(geometry.shape, geometry.periodic)

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        weights = np.array(self.weights, np.float32)
        return [own @ weights for own in on_records(self._in_boxes, cases)]

    def linked(self, steps: Array) -> Array:
        """Whether each image follows the one before."""
        return np.append(False, steps <= self.longest_step)

    def _tiles(self, shape: Sequence[int], periodic: bool = False) -> Tiles:
        layers, times, ny, nx = shape
        down, across = self.sides
        y, x = (
            Cut.of(ny, down, down // 3),
            Cut.of(nx, across, across // 3, periodic and nx > across),
        )
        return Tiles((Cut.of(layers, 1), Cut.of(times, self.span, self.span // 100), y, x))

    def _in_boxes(self, record: Tile) -> Array:
        total = np.zeros((*record.residual.shape, 2), np.float32)
        boxes = list(boxes_of(self._tiles((1, *record.residual.shape))))
        changes = thread_map(self._changes, [record.part(box) for box, _ in boxes])
        for (box, taper), change in zip(boxes, changes, strict=True):
            total[box] += change * taper()[..., None]
        return total

    def _change(self, tile: Tile) -> Array:
        change, valid = np.zeros_like(tile.residual), tile.valid
        if self.model is None or tile.positions[0] is None or not valid.any():
            return change
        view = Departures.about(tile, self.background, self.power)
        values, linked = view.of(tile.completed), self.linked(tile.steps)
        values[:, valid] = self.model.complete(values[:, valid], tile.seen[:, valid], linked)
        return (view.back(values) - tile.completed) * valid

    def _changes(self, tile: Tile) -> Array:
        """(time, y, x, 2): the change, shared between the `weights` by each image's coverage."""
        shown = np.sqrt(tile.seen.sum(axis=(1, 2), keepdims=True) / max(int(tile.valid.sum()), 1))
        return self._change(tile)[..., None] * np.stack([1 - shown, shown], axis=-1)

    def _tried(self, records: Sequence[HeldTile]) -> list[HeldTile]:
        boxes = [
            (record, box)
            for record in records
            for box, _ in boxes_of(self._tiles((1, *record.held.shape)))
        ]

        def wanted(shape: tuple[int, ...]) -> int:
            size = math.prod(shape)
            return max(FEWEST_TRIED if size < TRIED_VALUES else 1, TRIED_VALUES // size)

        return some_boxes(boxes, wanted)

    def _bolder(self, cases: Sequence[HeldTile], error: float) -> Self:
        """With a second lag and less ridge, if they help, as in a smooth field with no noise."""
        best, rows = self, len(cases[0].rows) / max(int(cases[0].tile.valid.sum()), 1)
        assert self.model is not None
        options: list[dict[str, Any]] = [{"ridge": self.model.ridge / 5}]
        if FEWEST_ROWS_PER_SERIES <= rows < self.model.rows_per_series:
            options.append({"rows_per_series": FEWEST_ROWS_PER_SERIES})
        for option in options:
            assert best.model is not None
            other, found = replace(best, model=replace(best.model, **option))._weighed(cases)
            if found < (1 - WORTH / 3) * error:
                best, error = other, found
        return best

    def _weighed(
        self, cases: Sequence[HeldTile], changes: Sequence[Array] = ()
    ) -> tuple[Self, float]:
        """With the best weights, and the share of the error that they leave."""
        changes = changes or list(thread_map(self._changes, [case.tile for case in cases]))
        scale = reliability(cases)
        left = all_left(cases) * scale
        weights, error = weigh(at_held(cases, changes) * scale[:, None], left)
        share = error / float(np.linalg.norm(left)) if left.any() else 1.0
        return replace(self, weights=tuple(weights.tolist())), share


def _sides(valid: Array) -> tuple[int, int]:
    """Those of a box with about `SERIES` cells of a grid that is as full as this one."""
    if valid.sum() <= MOST_SERIES:
        return max(valid.shape[0], 3), max(valid.shape[1], 3)
    area = SERIES / _fullness(valid)
    short = int(min(area**0.5, *valid.shape))
    sides = max(short, 3), max(int(area // short), 3)
    return sides if valid.shape[0] <= valid.shape[1] else sides[::-1]


def _fullness(valid: Array) -> float:
    """The share of cells that are valid around a well-surrounded one. A coast does not lower it."""
    from scipy.ndimage import uniform_filter

    return float(np.quantile(uniform_filter(valid.astype(float), 9)[valid], 0.9))
