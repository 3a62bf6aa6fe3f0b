"""Join a drawn field to the observations around its gaps, so that no cloud leaves an outline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Window
from xeof.filling.tiles.geometry import Geometry


@dataclass(frozen=True)
class Seams:
    sweeps: int = 12
    screening: float = 0.1
    """The correction fades over about one over the root of this many cells."""

    def __call__(
        self, windows: Sequence[Window], geometry: Geometry, values: Array, drawn: Array
    ) -> Array:
        """What to add to the `drawn` values of a tile. Cost: about 8 operations a sweep and value.

        The steps across a gap's edge are spread into the gap by Jacobi sweeps of a screened Poisson
        equation. That is scaled to leave them as large as the steps between observations.
        """
        known, positions = values == values, geometry.positions(windows)
        seen, axes = known & ~drawn, [axis for axis in (1, 2) if positions[axis] is not None]
        pairs = [[(slice(None),) * axis + (s,) for s in np.s_[:-1, 1:]] for axis in axes]
        pairs += [pair[::-1] for pair in pairs]
        pull, links, change = np.zeros((3, *values.shape), np.float32)
        edges, observed = [], [np.zeros(0)]
        for own, other in pairs:
            step, edge = values[other] - values[own], drawn[own] & seen[other]
            pull[own] += np.where(edge, step, 0)
            links[own] += known[other]
            edges.append((own, edge, step[edge].astype(float)))
            observed.append(step[seen[own] & seen[other]].astype(float))
        if not pull.any() or not (steps := np.concatenate(observed)).size:
            return change
        share = drawn / (links + np.float32(self.screening))
        for _ in range(self.sweeps):
            total = pull.copy()
            for own, other in pairs:
                total[own] += change[other]
            change = total * share
        across = np.concatenate([step for *_, step in edges])
        moved = np.concatenate([change[own][edge] for own, edge, _ in edges], dtype=float)
        factors = np.linspace(0, 1.3, 27)
        left = across @ across - 2 * factors * (across @ moved) + factors**2 * (moved @ moved)
        wanted = max(np.mean(steps**2) * len(across), left.min())
        return change * np.float32(np.interp(-wanted, -np.minimum.accumulate(left), factors))


SEAMS = Seams()
