"""The local stages of a fill. Each adds to the estimate of those before it, tile by tile."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.engine.tiles import Cut, Tiles, taper
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import FAR, Tile

RIDGE = 0.03
FREE_VALUES, PRICE, HIGHEST_PRICE = 3e6, 0.01 / 4e6, 0.1


@dataclass(frozen=True, eq=False)
class HeldTile:
    """A tile with some observations hidden, and their departures from its EOF estimate."""

    tile: Tile
    held: Array
    truth: Array
    variable: int
    rows: Array
    cells: Array
    """Those of the rehearsal that the tile shows. The cells are (y, x), with -1 for none."""
    record: object = None
    """Tiles that are periods of one place under one holdout have the same."""
    size: int = 0
    """The number of values in the whole variable."""

    @property
    def left(self) -> Array:
        """The errors of the stages so far."""
        return self.truth if self.tile.added is None else self.truth - self.tile.added[self.held]

    def after(self, correction: Array) -> HeldTile:
        added = correction if self.tile.added is None else self.tile.added + correction
        return replace(self, tile=replace(self.tile, added=added))

    def part(self, box: tuple[slice, ...]) -> HeldTile:
        """A (time, y, x) box of it."""
        truth, held = np.zeros(self.held.shape, np.float32), self.held[box]
        truth[self.held] = self.truth
        own = self.tile.part(box), held, truth[box][held], self.variable
        return HeldTile(*own, self.rows[box[0]], self.cells[box[1:]], self.record, self.size)

    @staticmethod
    def joined(periods: Sequence[HeldTile]) -> HeldTile:
        """Periods of one `record`, in order of time, as one."""
        tiles, rows = [own.tile for own in periods], np.concatenate([own.rows for own in periods])
        steps = np.concatenate([np.append(1, own.steps) for own in tiles])
        steps[1:][np.diff(rows) > 1] = FAR
        tile = replace(
            tiles[0],
            residual=np.concatenate([own.residual for own in tiles]),
            series=np.concatenate([own.series for own in tiles]),
            positions=(np.cumsum(steps), *tiles[0].positions[1:]),
            added=np.concatenate([own.completed for own in tiles]),
        )
        held = np.concatenate([own.held for own in periods])
        truth = np.concatenate([own.truth for own in periods])
        return replace(periods[0], tile=tile, held=held, truth=truth, rows=rows)


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """Its fields are saved with the model, and must hold every number that `predict` uses."""

    kind: ClassVar[str]
    needs_levels: ClassVar[bool] = False
    """Whether its tiles come with their `levels`."""
    gain: float | None = field(default=None, kw_only=True)
    """The share by which it lowered the error at the held-out values."""

    @classmethod
    @abstractmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """The stage that best predicts the hidden values, and if it is kept, its `rehearse`."""

    @abstractmethod
    def predict(self, tile: Tile) -> Array:
        """What to add to the estimate at each value, in typical anomalies."""

    @property
    @abstractmethod
    def is_kept(self) -> bool:
        """Whether it lowered the error. If not, it is never run."""

    @abstractmethod
    def describe(self) -> str:
        """What was fitted, for the summary."""

    def tiles(self, geometry: Geometry) -> Tiles:
        """How it has the field cut."""
        return geometry.tiles()

    def rehearse(self, cases: Sequence[HeldTile]) -> list[Array]:
        """What it adds to each of these tiles."""
        return list(thread_map(lambda case: self.predict(case.tile), cases))


Stages = tuple[Sequence[Stage], ...]
"""Those of each variable."""


def after(cases: Sequence[HeldTile], stages: Sequence[Stage]) -> Sequence[HeldTile]:
    """The tiles with what the stages add to them."""
    for stage in (stage for stage in stages if stage.is_kept):
        cases = list(map(HeldTile.after, cases, stage.rehearse(cases), strict=True))
    return cases


def errors_left(cases: Sequence[HeldTile], stages: Sequence[Stage]) -> list[Array]:
    """The errors of all the stages at the hidden values of each tile."""
    return [case.left for case in after(cases, stages)]


def fit_stages(
    kinds: Sequence[type[Stage]], cases: Sequence[HeldTile], groups: Sequence[int]
) -> tuple[Stages, dict[HeldTile, Array]]:
    """One stage of each kind, fitted to what the earlier ones left, and the errors at the end."""
    errors: dict[HeldTile, Array] = {}

    def fit(own: list[HeldTile]) -> list[Stage]:
        stages: list[Stage] = []
        current = own
        for kind in kinds:
            stage, corrections = kind.fit(current, stages)
            if stage.is_kept:
                before = np.linalg.norm(all_left(current))
                current = list(map(HeldTile.after, current, corrections, strict=True))
                stage = replace(stage, gain=float(1 - np.linalg.norm(all_left(current)) / before))
            stages.append(stage)
            found = stage.describe() if stage.is_kept else "not kept"
            logging.getLogger(__name__).info("%s: %s", kind.kind, found)
        errors.update(zip(own, (case.left for case in current), strict=True))
        return stages

    return by_group(fit, cases, groups), errors


def by_group[T](
    work: Callable[[list[HeldTile]], T], cases: Sequence[HeldTile], groups: Sequence[int]
) -> tuple[T, ...]:
    """For each variable, `work` on the tiles of its group: a vector's components are alike."""
    found = {own: work([c for c in cases if groups[c.variable] == own]) for own in set(groups)}
    return tuple(found[own] for own in groups)


def boxes_of(tiles: Tiles) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
    """The (time, y, x) box of each tile of a field that does not wrap round, and its taper."""
    for key in tiles.keys:
        yield next(tiles.runs(key))[1][1:], partial(taper, tiles.windows(key))


def boxes_in(
    tile: Tile, side: int, overlap: int
) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
    """The same for boxes that cut a tile in space."""
    times, *space = tile.residual.shape
    cuts = (Cut.of(size, side, overlap) for size in space)
    return boxes_of(Tiles((Cut.of(1, 1), Cut.of(times, times), *cuts)))


def all_left(cases: Sequence[HeldTile]) -> Array:
    return np.concatenate([case.left for case in cases], dtype=np.float64)


def at_held(cases: Sequence[HeldTile], fields: Sequence[Array]) -> Array:
    """One field for each tile, at the hidden values of them all."""
    return np.concatenate([own[case.held] for case, own in zip(cases, fields, strict=True)])


def needed_gain(cases: Sequence[HeldTile], least: float, work: float) -> float:
    """The share of the error that a choice must remove, if it adds `work` short krigings' time.

    On a small field that time is a second or so. On a large one, the user waits for it.
    """
    size = max((case.size for case in cases), default=0)
    return max(least, work * min(PRICE * (size - FREE_VALUES), HIGHEST_PRICE))


def if_worthwhile(
    stage: Stage, cases: Sequence[HeldTile], worth: float
) -> tuple[float, list[Array]] | None:
    """Its best weight and what it then adds, unless that takes under `worth` off the error."""
    corrections, left = stage.rehearse(cases), all_left(cases)
    (weight,), error = weigh(at_held(cases, corrections)[:, None], left)
    if error >= (1 - worth) * np.linalg.norm(left):
        return None
    return float(weight), [float(weight) * own for own in corrections]


def weigh(columns: Array, truth: Array) -> tuple[Array, float]:
    """Non-negative least-squares weights, and the norm of the errors that are left."""
    from scipy.optimize import nnls

    if not columns.size:
        return np.zeros(columns.shape[1]), float(np.linalg.norm(truth))
    # Similar estimates share their weight, which a few clouds cannot divide reliably.
    ridge = np.diag(np.sqrt(RIDGE * (columns**2).sum(axis=0)))
    weights = nnls(np.vstack([columns, ridge]), np.append(truth, np.zeros(len(ridge))))[0]
    fitted = columns @ weights
    weights *= fitted @ truth / (fitted @ fitted + 1e-300)
    return weights, float(np.linalg.norm(truth - columns @ weights))
