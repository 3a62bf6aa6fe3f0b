"""Far from any observation of its own, an image is forecast from the two before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array
from xeof.filling.stages import HeldTile, Stage, all_left
from xeof.filling.tiles.departures import Departures
from xeof.filling.tiles.tile import Tile

RIDGE, WORTH = 0.05, 0.005


@dataclass(frozen=True, eq=False)
class Forecast(Stage):
    """The earlier stages are weighed for clouds. This mends what they then do in an empty image."""

    kind: ClassVar[str] = "forecast"
    weights: Sequence[float] = ()
    """Of the change since the image before, of the change before that, and of the anomaly."""
    reach_cells: float = 6
    least_density: float = 0.01
    """Where fewer values than this are seen within reach, it has half its effect or more."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """By least squares, among whose options is to repeat the image before."""
        # The large errors after an outage would outweigh those of an ordinary day.
        usual = [case for case in cases if case.tile.seen[-2].any()]
        if not usual:
            return cls(), []
        stage, left = cls(), all_left(usual)
        columns = np.hstack([stage._columns(case.tile)[:, case.held[-1]] for case in usual])
        normal = (columns @ columns.T).astype(np.float64)
        ridge = np.diag(RIDGE * np.diag(normal) + 1e-9)
        weights = np.linalg.solve(normal + ridge, columns @ left)
        if np.linalg.norm(left - weights @ columns) >= (1 - WORTH) * np.linalg.norm(left):
            return stage, []
        stage = replace(stage, weights=weights.tolist())
        return stage, stage.rehearse(cases)

    def predict(self, tile: Tile) -> Array:
        change = np.zeros_like(tile.residual)
        change[-1] = np.tensordot(np.array(self.weights, np.float32), self._columns(tile), 1)
        return change

    @property
    def is_kept(self) -> bool:
        return bool(self.weights)

    def describe(self) -> str:
        return ", ".join(f"{weight:.2f}" for weight in self.weights)

    def _columns(self, tile: Tile) -> Array:
        recent, last = (tile.part(np.s_[-count:, :, :]) for count in (3, 1))
        first, second, third = Departures.about(recent, "baseline").of(recent.completed)
        density = last.density(0, self.reach_cells)[0]
        if all(places is None for places in tile.positions[1:]):
            density = last.seen.sum() / max(tile.valid.sum(), 1)
        share = tile.valid * self.least_density / (density + self.least_density)
        return np.stack([third - second, second - first, third]) * share.astype(np.float32)
