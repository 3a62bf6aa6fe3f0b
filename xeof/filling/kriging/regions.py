"""Krige each region with a covariance of its own.

A boundary current is rough and short-lived, and the gyre beside it is neither. One covariance suits
neither, so this stage cuts each tile into boxes, and fits the kriging's terms anew to each.

Unrelated images, as in `apply`, must not sway each other. Their covariance is that of the modes'
maps in the box, which serves as well as one saved from the record, and takes no room.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.covariance import Covariance, fit_covariance
from xeof.filling.kriging.stage import Kriging, Term, kriging_among
from xeof.filling.stages import (
    HeldTile,
    Stage,
    all_left,
    at_held,
    boxes_in,
    if_worthwhile,
    needed_gain,
    weigh,
)
from xeof.filling.tiles.tile import Tile

WORTH, MOST_GAIN = 0.005, 0.2
"""The first is small, since real gaps gain about twice what rehearsed ones do."""
CHIEF_WORK, FULL_WORK = 3, 10
"""In short krigings. Both are four times as much in a record of under `SHORT` images."""
SHORT = 20


@dataclass(frozen=True, eq=False)
class Regions(Stage):
    kind: ClassVar[str] = "regions"
    needs_several: ClassVar[bool] = True
    """Whether a tile that is only one box is left as it is."""
    most_tried: ClassVar[int] = 6
    kriging: Kriging
    weight: float = 1.0
    side: int = 44
    overlap: int = 14
    pooled: float = 0.2
    """The share that the whole field has in the shape of a box's covariance."""
    fewest_values: int = 2000
    most_values: int = 10_000
    """A box with fewer observations is left as it is, and one with more is thinned for the fit."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if it is left: one covariance and one kriging in each of a few boxes."""
        kriging = kriging_among(earlier).resumed()
        worth = _needed(cases, CHIEF_WORK)
        stage = cls(kriging)._tried(cases) if kriging.is_kept and worth < MOST_GAIN else None
        if stage is None or (found := if_worthwhile(stage, cases, worth)) is None:
            return cls(Kriging([])), []
        weight, corrections = found
        return replace(stage, weight=weight), corrections

    def predict(self, tile: Tile) -> Array:
        total = np.zeros_like(tile.residual)
        for box, taper in self._boxes(tile):
            total[box] += self._change(tile.part(box)) * taper()
        return total * np.float32(self.weight)

    @property
    def is_kept(self) -> bool:
        return self.kriging.is_kept

    def describe(self) -> str:
        return f"{self.weight:.2f} with covariances of their own"

    def _tried(self, cases: Sequence[HeldTile]) -> Self | None:
        """With the chief term alone, unless all do better. None if a few boxes gain nothing."""
        boxes = [(case, *own) for case in cases for own in self._boxes(case.tile)]
        if not (boxes := [own for own in boxes if own[0].held[own[1]].any()]):
            return None
        # A few boxes hold most of the error, and so decide what the whole would show.
        tried = sorted(boxes, key=lambda own: -_squares(*own))[: self.most_tried]
        parts = [case.part(box) for case, box, _ in tried]
        # Near its edges a box knows less than the tile did, and counts for little in the blend.
        root = np.sqrt(at_held(parts, [taper() for *_, taper in tried]))
        left = all_left(parts) * root

        def error(stage: Regions) -> float:
            changes = at_held(parts, list(thread_map(stage._change, [own.tile for own in parts])))
            return weigh((changes * root)[:, None], left)[1]

        # Weights that sum to over 1 make up for each other, and would overshoot in one term.
        (chief,) = self.kriging.abridged().terms
        terms = [replace(chief, weight=min(chief.weight, 1.0))]
        cheap = replace(self, kriging=replace(self.kriging, terms=terms))
        if (least := error(cheap)) > (1 - _needed(cases, CHIEF_WORK)) * np.linalg.norm(left):
            return None
        differs = chief.schedule != self.kriging.terms[0].schedule
        worth = _needed(cases, FULL_WORK)
        has_more = (differs or len(self.kriging.terms) > 1) and worth < MOST_GAIN / 2
        return self if has_more and error(self) < (1 - worth) * least else cheap

    def _boxes(self, tile: Tile) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
        is_plane = all(places is not None for places in tile.positions[1:])
        if is_plane and max(tile.valid.shape) > self.side * self.needs_several:
            yield from boxes_in(tile, self.side, self.overlap)

    def _change(self, box: Tile) -> Array:
        if not (measured := self._measured(box)):
            return np.zeros_like(box.residual)
        terms = list(map(self._pooled, self.kriging.terms, measured, strict=True))
        found = replace(self.kriging, terms=terms).predict(box)
        return found if box.added is None else found - box.added

    def _measured(self, box: Tile) -> list[Covariance]:
        """One for each term, or none if the box holds too little."""
        terms, most = self.kriging.terms, self.most_values
        if box.positions[0] is not None:
            enough = box.seen.sum() >= self.fewest_values
            return [self.kriging.covariance(term, [box], most) for term in terms if enough]
        maps = np.where(box.valid, np.moveaxis(box.maps[..., box.n_fixed :], -1, 0), np.nan)
        if len(maps) * box.valid.sum() < self.fewest_values:
            return []
        return [fit_covariance([(maps, box.positions)], terms[0].covariance.scales, most)] * len(
            terms
        )

    def _pooled(self, term: Term, own: Covariance) -> Term:
        whole = term.covariance
        usual = whole.weights * own.weights.sum() / whole.weights.sum()
        weights = own.weights + self.pooled * (usual - own.weights)
        return replace(term, covariance=replace(own, weights=weights))


@dataclass(frozen=True, eq=False)
class LatestRegions(Regions):
    """The same in the window of a new image, which is rehearsed on a single box."""

    kind: ClassVar[str] = "regions of the latest images"
    needs_several: ClassVar[bool] = False
    most_tried: ClassVar[int] = 16


def _needed(cases: Sequence[HeldTile], work: float) -> float:
    is_short = all(len(case.rows) < SHORT for case in cases)
    return needed_gain(cases, WORTH, work * (4 if is_short else 1))


def _squares(case: HeldTile, box: tuple[slice, ...], taper: Callable[[], Array]) -> float:
    """The sum of the squared errors that a box has a share in."""
    part = case.part(box)
    return float(part.left**2 @ taper()[part.held])
