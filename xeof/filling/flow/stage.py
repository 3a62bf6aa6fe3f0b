"""Krige along the motion, so that a front moves through a gap and does not fade across it.

The images before and after each one are moved onto it. In that stack features stand still, and
the covariance in time is long again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.engine.kernels import even_ranges
from xeof.filling.flow.motion import Tracking, Warp, carried
from xeof.filling.kriging.covariance import Covariance, fit_covariance
from xeof.filling.kriging.solver import Schedule, krige
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, if_worthwhile, weigh
from xeof.filling.tiles.departures import Departures, named, powers_for
from xeof.filling.tiles.tile import Positions, Tile

BACKGROUNDS = ("level", "baseline")
SMALLEST_SHAPE = (3, 12, 12)
TRIED_IMAGES, TRIED_TILES = 16, 3
MOVING = 0.75
"""The stage is tried if the motion leaves under this share of the squared change between images."""
WORTH = 0.02
STACKED_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class Flow(Stage):
    kind: ClassVar[str] = "flow"
    covariance: Covariance | None = None
    weight: float = 0.0
    background: str = "level"
    power: float = 1.0
    tracking: Tracking = Tracking()  # noqa: RUF009
    schedule: Schedule = Schedule(16)  # noqa: RUF009
    reach: int = 3
    """How many images on each side are used."""
    reach_cells: float = 4
    least_density: float = 0.02
    """Where fewer values than this are seen within reach, the earlier estimate stands."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if nothing moves: the motion in a few dozen small images."""
        tried = [_shortened(case) for case in cases if can_track(case.tile)]
        tried = sorted(tried, key=lambda case: -len(case.truth))[:TRIED_TILES]
        if not tried or not cls()._moves(tried):
            return cls(), []
        views = product(BACKGROUNDS, powers_for([case.tile for case in tried]))
        stages = [cls(None, 1.0, *view)._fitted(tried) for view in views]
        columns = (at_held(tried, stage.rehearse(tried))[:, None] for stage in stages)
        stage = stages[np.argmin([weigh(own, all_left(tried))[1] for own in columns])]
        if (found := if_worthwhile(stage, cases, WORTH)) is None:
            return cls(), []
        weight, corrections = found
        return replace(stage, weight=weight), corrections

    def predict(self, tile: Tile) -> Array:
        if self.covariance is None or not can_track(tile):
            return np.zeros_like(tile.residual)
        view = Departures.about(tile, self.background, self.power)
        return self._change(tile, view, *self._stacks(tile, view))

    def _change(self, tile: Tile, view: Departures, stack: Array, masks: Array) -> Array:
        assert self.covariance is not None
        found = np.empty_like(tile.residual)
        for rows in even_ranges(len(found), min(len(found), 1 + stack.size // STACKED_VALUES)):
            operands = stack[:, rows] * masks[:, rows], masks[:, rows], self._positions(tile)
            found[rows] = krige(*operands, self.covariance, self.schedule)[self.reach]
        density = tile.smooth(masks.mean(axis=0), 0, self.reach_cells)
        trust = density / (density + self.least_density) * tile.valid
        return (view.back(found) - tile.completed) * trust * np.float32(self.weight)

    @property
    def is_kept(self) -> bool:
        return self.covariance is not None

    def describe(self) -> str:
        return f"{self.weight:.2f} {named(self.background, self.power)}"

    def motion(self, tile: Tile, view: Departures) -> tuple[Array, Array, Array]:
        values, steps = view.of(tile.completed) * tile.valid, tile.steps
        return values, self.tracking.motion(values, tile.seen, steps), steps

    def _stacks(self, tile: Tile, view: Departures) -> tuple[Array, Array]:
        values, motion, steps = self.motion(tile, view)
        return carried(values, tile.seen, motion, steps, self.reach)

    def _positions(self, tile: Tile) -> Positions:
        return np.arange(2.0 * self.reach + 1), *tile.positions[1:]

    def _fitted(self, cases: Sequence[HeldTile]) -> Self:
        def fields(tile: Tile) -> list[tuple[Array, Positions]]:
            stack, masks = self._stacks(tile, Departures.about(tile, self.background, self.power))
            some = np.where(masks > 0, stack, np.nan).swapaxes(0, 1)[1::3]
            return [(own, self._positions(tile)) for own in some]

        each = thread_map(fields, [case.tile for case in cases])
        return replace(self, covariance=fit_covariance([f for own in each for f in own]))

    def _moves(self, cases: Sequence[HeldTile]) -> bool:
        """Whether the motion explains the changes of the smaller features."""

        def squares(tile: Tile) -> list[float]:
            values, motion, steps = self.motion(tile, Departures.about(tile, "baseline"))
            values = values - tile.smooth(values, 0, self.tracking.broadest)
            there = Warp.by(motion * np.minimum(steps, self.reach).astype("f4")[:, None, None])
            both = tile.seen[:-1] * tile.seen[1:] * (there(tile.seen[1:]) > 0.99) * there.inside
            changes = there(values[1:], cubic=True) - values[:-1], np.diff(values, axis=0)
            return [float(np.vdot(own * both, own)) for own in changes]

        moved, still = np.sum(list(thread_map(squares, [case.tile for case in cases])), axis=0)
        return bool(moved < MOVING * still)


@dataclass(frozen=True, eq=False)
class LatestFlow(Flow):
    """The same for the last image of a tile alone, at a fraction of the cost."""

    kind: ClassVar[str] = "flow into the latest image"
    tracked: int = 6
    """How many images the motion is found from."""

    def predict(self, tile: Tile) -> Array:
        total = np.zeros_like(tile.residual)
        if self.covariance is None or not can_track(tile):
            return total
        recent, last = (tile.part(np.s_[-count:, :, :]) for count in (self.tracked, 1))
        values, motion, steps = self.motion(
            recent, Departures.about(recent, self.background, self.power)
        )
        stacks = carried(values, recent.seen, motion, steps, self.reach, slice(-1, None))
        view = Departures.about(last, self.background, self.power)
        total[-1:] = self._change(last, view, *stacks)
        return total


def can_track(tile: Tile) -> bool:
    large = np.greater_equal(tile.residual.shape, SMALLEST_SHAPE).all()
    return bool(large) and all(places is not None for places in tile.positions)


def _shortened(case: HeldTile) -> HeldTile:
    """The run of a few images that has the most hidden values."""
    hidden = np.convolve(
        case.held.sum(axis=(1, 2)), np.ones(min(TRIED_IMAGES, len(case.held))), "valid"
    )
    return case.part(np.s_[hidden.argmax() : hidden.argmax() + TRIED_IMAGES, :, :])
