"""The local stages of a fill. Each adds to the estimate of those before it, tile by tile."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

import numpy as np

from xeof.engine import Array, portable
from xeof.filling.tiles.tile import Tile

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class HeldTile:
    """A tile with some observations hidden, and their departures from its estimate."""

    tile: Tile
    held: Array
    truth: Array
    variable: int
    rows: Array
    cells: Array
    """Those of the rehearsal that the tile shows. The cells are (y, x), with -1 for none."""


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """Its fields are saved with the model, and must hold every number that `predict` uses."""

    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, cases: Sequence[HeldTile]) -> tuple[Self, list[Array]]:
        """The stage that best predicts the hidden values, and its errors at those of each tile."""

    @abstractmethod
    def predict(self, tile: Tile) -> Array:
        """What to add to the estimate at each value, in typical anomalies. It must be portable."""

    @property
    @abstractmethod
    def is_kept(self) -> bool:
        """Whether it lowered the error. If not, it is never run."""

    @abstractmethod
    def describe(self) -> str:
        """What was fitted, for the summary."""


Stages = tuple[Sequence[Stage], ...]
"""Those of each variable."""


@portable
def correct(tile: Tile, stages: Sequence[Stage]) -> Array:
    """What all the stages add. A fill, its rehearsals and `apply` all predict through this."""
    total = None
    for stage in (stage for stage in stages if stage.is_kept):
        total = stage.predict(tile) if total is None else total + stage.predict(_after(tile, total))
    return np.zeros_like(tile.residual) if total is None else total


def fit_stages(
    kinds: Sequence[type[Stage]], cases: Sequence[HeldTile], groups: Sequence[int]
) -> tuple[Stages, dict[HeldTile, Array]]:
    """One stage of each kind, fitted to what the earlier ones left, and the errors at the end."""
    errors: dict[HeldTile, Array] = {}

    def fit(own: list[HeldTile]) -> list[Stage]:
        stages: list[Stage] = []
        left = [case.truth for case in own]
        for kind in kinds:
            remaining = [
                replace(case, tile=_after(case.tile, correct(case.tile, stages)), truth=truth)
                for case, truth in zip(own, left, strict=True)
            ]
            stage, left = kind.fit(remaining)
            stages.append(stage)
            logging.getLogger(__name__).info("%s: %s", kind.kind, stage.describe() or "not kept")
        errors.update(zip(own, left, strict=True))
        return stages

    return by_group(fit, cases, groups), errors


def by_group(
    work: Callable[[list[HeldTile]], T], cases: Sequence[HeldTile], groups: Sequence[int]
) -> tuple[T, ...]:
    """For each variable, `work` on the tiles of its group: a vector's components are alike."""
    found = {own: work([c for c in cases if groups[c.variable] == own]) for own in set(groups)}
    return tuple(found[own] for own in groups)


def _after(tile: Tile, correction: Array) -> Tile:
    return replace(tile, residual=tile.residual - correction) if correction.any() else tile
