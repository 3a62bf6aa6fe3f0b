"""Join a drawn field to the observations around its gaps, so that no cloud leaves an outline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Window
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.uncertainty.speckle import Speckle

Pair = Sequence[tuple[slice, ...]]
"""The slices of some cells, and of their neighbours on one side."""


@dataclass(frozen=True)
class Seams:
    sweeps: int = 12
    screening: float = 0.1
    """The correction fades over about one over the root of this many cells."""
    pooled: float = 3
    """The tile's steps count as this many of those between any two cells."""
    trust: float = 0.2
    """What a step inside a gap counts for, beside an observed one."""
    speckle: Speckle | None = None

    def __call__(
        self,
        windows: Sequence[Window],
        geometry: Geometry,
        values: Array,
        noise: Array,
        error: Array,
    ) -> Array:
        """What to add to a tile's `values`. Their `noise` and `error` are 0 where observed."""
        positions = geometry.positions(windows)
        axes = [axis for axis in (1, 2) if positions[axis] is not None]
        change = self._joining(values, noise, axes)
        if self.speckle is None:
            return change
        return change + self.speckle.removal(values + change, error, axes)

    def _joining(self, values: Array, noise: Array, axes: Sequence[int]) -> Array:
        """The change that removes the outlines.

        The steps across a gap's edge are spread into the gap by Jacobi sweeps of a screened Poisson
        equation. That is scaled to leave them as large as the same cells' steps at other times.
        The variance that it takes from the noise is put back, in a smooth form that is 0 at the
        edge. Cost: about 16 operations a sweep and value.
        """
        known = values == values
        drawn = known & (noise != 0)
        pairs = [[(slice(None),) * axis + (s,) for s in np.s_[:-1, 1:]] for axis in axes]
        pairs += [pair[::-1] for pair in pairs]
        pull, links = np.zeros((2, *values.shape), np.float32)
        edges = []
        for own, other in pairs:
            both = known[own] & known[other]
            weight = ~(drawn[own] | drawn[other]) + self.trust * (drawn[own] & drawn[other])
            step, size = self._steps(values[other] - values[own], both, weight)
            edge = both & drawn[own] & ~drawn[other]
            pull[own] += step * edge
            links[own] += both
            edges.append((own, edge, step[edge], np.broadcast_to(size, edge.shape)[edge]))
        if not pull.any():
            return pull
        share = drawn / (links + np.float32(self.screening))
        change = self._spread(pull, share, pairs)
        across = np.concatenate([step / size for *_, step, size in edges], dtype=float)
        moved = np.concatenate([change[own][at] / size for own, at, _, size in edges], dtype=float)
        factors = np.linspace(0, 1.3, 27)
        left = across @ across - 2 * factors * (across @ moved) + factors**2 * (moved @ moved)
        wanted = max(len(across), left.min())
        change *= np.float32(np.interp(-wanted, -np.minimum.accumulate(left), factors))
        smooth = self._spread(noise + change, share, pairs)
        return change + smooth * _restoring(noise, noise + change, smooth)

    def _steps(self, step: Array, known: Array, weight: Array) -> tuple[Array, Array]:
        """The steps less their mean in time, such as a coast's, and their size off the edges."""
        step, weight = np.where(known, step, 0), known * weight
        step = (step - step.sum(axis=0) / np.maximum(known.sum(axis=0), 1, dtype="f4")) * known
        squares, count = (step**2 * weight).sum(axis=0), weight.sum(axis=0)
        usual = squares.sum() / max(count.sum(), 1) + 1e-12
        return step, np.sqrt((squares + self.pooled * usual) / (count + self.pooled))

    def _spread(self, source: Array, share: Array, pairs: Sequence[Pair]) -> Array:
        found = np.zeros_like(source)
        for _ in range(self.sweeps):
            total = source.copy()
            for own, other in pairs:
                total[own] += found[other]
            found = total * share
        return found


def _restoring(before: Array, after: Array, more: Array) -> Array:
    """For each image, the a >= 0 that gives `after + a more` the sum of squares of `before`."""
    old, new, cross, own = (
        np.einsum("tyx,tyx->t", one, other, dtype=float)
        for one, other in ((before, before), (after, after), (after, more), (more, more))
    )
    root = np.sqrt(cross**2 + own * np.maximum(old - new, 0))
    return ((root - abs(cross)) / (own + 1e-300)).astype(np.float32)[:, None, None]


SEAMS = Seams(speckle=Speckle())
