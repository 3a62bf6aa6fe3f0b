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
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, boxes_in, if_worthwhile, weigh
from xeof.filling.tiles.tile import Tile

MOST_TRIED = 6
WORTH = 0.01


@dataclass(frozen=True, eq=False)
class Regions(Stage):
    kind: ClassVar[str] = "regions"
    needs_several: ClassVar[bool] = True
    """Whether a tile that is only one box is left as it is."""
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
        if not stage.is_kept or not stage._promises(cases):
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

    def _promises(self, cases: Sequence[HeldTile]) -> bool:
        """Whether a few boxes gain, if there are many."""
        boxes = [(case, *own) for case in cases for own in self._boxes(case.tile)]
        boxes = [(case, box, taper) for case, box, taper in boxes if case.held[box].any()]
        if len(boxes) <= 2 * MOST_TRIED:
            return bool(boxes)
        tried = boxes[len(boxes) // (2 * MOST_TRIED) :: -(-len(boxes) // MOST_TRIED)]
        parts = [case.part(box) for case, box, _ in tried]
        # Near its edges a box knows less than the tile did, and counts for little in the blend.
        root = np.sqrt(at_held(parts, [taper() for *_, taper in tried]))
        changes = at_held(parts, list(thread_map(self._change, [own.tile for own in parts])))
        left = all_left(parts) * root
        error = weigh((changes * root)[:, None], left)[1]
        return bool(error <= (1 - WORTH / 2) * np.linalg.norm(left))

    def _boxes(self, tile: Tile) -> Iterator[tuple[tuple[slice, ...], Callable[[], Array]]]:
        is_plane = all(places is not None for places in tile.positions[1:])
        if is_plane and max(tile.valid.shape) > self.side * self.needs_several:
            yield from boxes_in(tile, self.side, self.overlap)

    def _change(self, box: Tile) -> Array:
        terms = self.kriging.terms
        if not (measured := self._measured(box)):
            return np.zeros_like(box.residual)
        terms = list(map(self._pooled, terms, measured, strict=True))
        found = replace(self.kriging, terms=terms).predict(box)
        return found if box.added is None else found - box.added

    def _measured(self, box: Tile) -> list[Covariance]:
        """One for each term, or none if the box holds too little."""
        terms, most = self.kriging.terms, self.most_values
        if box.positions[0] is not None and not MAPS:
            enough = box.seen.sum() >= self.fewest_values
            return [self.kriging.covariance(term, [box], most) for term in terms if enough]
        maps = np.where(box.valid, np.moveaxis(box.maps[..., box.n_fixed :], -1, 0), np.nan)
        if len(maps) * box.valid.sum() < self.fewest_values:
            return []
        own = fit_covariance([(maps, (None, *box.positions[1:]))], terms[0].covariance.scales, most)
        if box.positions[0] is not None:
            out = []
            for t in terms:
                w = t.covariance.weights + 1e-9
                k = np.exp(-np.subtract.outer(np.arange(10), np.arange(10)) ** 2.0)
                w = w @ k
                out.append(replace(own, weights=w / w.sum(axis=0) * own.weights[0]))
            return out
        return [own] * len(terms)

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

    def _promises(self, cases: Sequence[HeldTile]) -> bool:
        """It is tried only if the fit kept it, and a few images would say too little."""
        return True
MAPS=False
