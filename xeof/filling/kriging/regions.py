"""Krige each region with a covariance of its own.

A boundary current is rough and short-lived, and the gyre beside it is neither. One covariance suits
neither, so this stage cuts each tile into boxes, and fits the kriging's terms anew to each.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.stage import Kriging, Term, kriging_among
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_in, if_worthwhile, weigh
from xeof.filling.tiles.tile import Tile

MOST_TRIED = 6
WORTH = 0.01


@dataclass(frozen=True, eq=False)
class Regions(Stage):
    kind: ClassVar[str] = "regions"
    kriging: Kriging
    weight: float = 1.0
    side: int = 44
    overlap: int = 14
    pooled: float = 0.2
    """The share that the whole field has in the shape of a box's covariance."""
    fewest_values: int = 2000
    most_values: int = 20_000
    """A box with fewer observations is left as it is, and one with more is thinned for the fit."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """Cost, if it is left: the covariances and the kriging of a few boxes."""
        stage, idle = cls(kriging_among(earlier)), cls(Kriging([]))
        boxes = [
            (case.part(box), taper) for case in cases for box, taper in stage._boxes(case.tile)
        ]
        boxes = [(part, taper) for part, taper in boxes if part.held.any()]
        if not stage.is_kept or not boxes:
            return idle, []
        if len(boxes) > 2 * MOST_TRIED:
            tried = boxes[len(boxes) // (2 * MOST_TRIED) :: -(-len(boxes) // MOST_TRIED)]
            parts = [part for part, _ in tried]
            # Near its edges a box knows less than the tile did, and counts for little in the blend.
            root = np.sqrt(at_held(parts, [taper() for _, taper in tried]))
            changes = at_held(parts, list(thread_map(stage._change, [p.tile for p in parts])))
            left = all_left(parts) * root
            if weigh((changes * root)[:, None], left)[1] > (1 - WORTH / 2) * np.linalg.norm(left):
                return idle, []
        if (found := if_worthwhile(stage, cases, WORTH)) is None:
            return idle, []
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

    def _boxes(self, tile: Tile) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
        """Images that are unrelated must not sway each other, as they would by a covariance."""
        is_plane = all(places is not None for places in tile.positions)
        if is_plane and max(tile.valid.shape) > self.side:
            yield from boxes_in(tile, self.side, self.overlap)

    def _change(self, box: Tile) -> Array:
        if box.seen.sum() < self.fewest_values:
            return np.zeros_like(box.residual)
        terms = [self._fitted(term, box) for term in self.kriging.terms]
        found = replace(self.kriging, terms=terms).predict(box)
        return found if box.added is None else found - box.added

    def _fitted(self, term: Term, box: Tile) -> Term:
        whole = term.covariance
        own = self.kriging.covariance(term, [box], self.most_values)
        usual = whole.weights * own.weights.sum() / whole.weights.sum()
        weights = own.weights + self.pooled * (usual - own.weights)
        return replace(term, covariance=replace(own, weights=weights))
