"""The errors at cells that were never observed, from hiding others in the shapes of the holes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.variance import Missed, Variance
from xeof.filling.unseen.holes import holes_like

FITTED_VALUES = 400_000
FINER_THAN = 2
MARGIN = 1.25
"""Of the variance. Holes do not lie at random, so their values differ more than rehearsed ones."""


class Piece(NamedTuple):
    tile: Tile
    unit: Array
    """What each value was divided by if it was observed, and 0 if it was filled."""


@dataclass(frozen=True)
class Rehearsed:
    variance: Variance
    rmse: float
    points: int
    finer_than: float = 0
    """If not 0, the errors follow the size of the features finer than so many cells."""

    @classmethod
    def of(cls, estimate: Callable[[Tile], Array], pieces: Sequence[Piece]) -> Self:
        """Only values that were observed are scored."""
        cases, units, rng = [], [], np.random.default_rng(0)
        folds = int(np.clip(FITTED_VALUES // sum(piece.unit.size for piece in pieces), 2, 4))
        for tile, unit in pieces:
            known = np.asarray(tile.seen.any(axis=0))
            for hole in holes_like(tile.valid & ~known, known, folds, rng):
                hidden = replace(tile, residual=np.where(hole, np.float32(np.nan), tile.residual))
                if (held := hole & (unit > 0) & (tile.seen > 0)).any():
                    cases.append(HeldTile(hidden, held, tile.residual[held], 0, np.zeros(0), hole))
                    units.append(unit[held])
        errors = list(thread_map(lambda case: case.truth - estimate(case.tile)[case.held], cases))
        cases = [replace(case, tile=_finer(case.tile, FINER_THAN)) for case in cases]
        missed = [Missed(c, _unknown(c.tile), own) for c, own in zip(cases, errors, strict=True)]
        count, squares = (
            sum(map(len, errors)),
            sum(own @ own for own in map(np.multiply, errors, units, strict=True)),
        )
        rmse = float(np.sqrt(squares / (count or np.nan)))
        return cls(Variance.fit([missed], MARGIN), rmse, count, FINER_THAN)

    def predict(self, tile: Tile, inherited: Array) -> Array:
        """Rehearsals are scored under clear skies, so the variances nearby are `inherited` too."""
        sums = (np.nan_to_num(inherited).astype(np.float32) * tile.seen, tile.seen)
        near, far = self.variance.features.wide, self.variance.features.far
        total, count = (tile.smooth(own, 0, near) + 0.01 * tile.smooth(own, 0, far) for own in sums)
        own = self.variance.predict(_finer(tile, self.finer_than), _unknown(tile))
        return (own + total / (count + 1e-6)) * tile.valid


def _finer(tile: Tile, cells: float) -> Tile:
    """A hole is hard to fill where the image is rough, and not where it is far from its plane."""
    if not cells:
        return tile
    total, count = (tile.smooth(own, 0, cells) for own in (tile.zeroed, tile.seen))
    return replace(tile, residual=tile.residual - total / (count + np.float32(1e-6)))


def _unknown(tile: Tile) -> Unknown:
    """There are no modes to be unsure of."""
    rows, cells = np.zeros((len(tile.series), 1), "f4"), np.zeros((*tile.valid.shape, 2), "f4")
    return Unknown(rows[:, 0] + 1, rows, rows, cells, [tile.n_fixed])
