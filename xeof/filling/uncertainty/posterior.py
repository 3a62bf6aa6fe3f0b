"""How much of each mode the images leave unknown."""

from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.filling.lowrank.model import LONGEST_MEMORY, persistence


@dataclass(frozen=True)
class Kalman:
    """A scalar Kalman smoother for each mode, as a first-order autoregression."""

    clear_image: float = 200.0
    """What a complete image tells of a mode, against the 1 that its prior does."""
    longest_memory: float = LONGEST_MEMORY

    def posterior(self, series: Array, coverage: Array, steps: Array | None) -> Array:
        """(row, mode): each mode's posterior variance, over its prior one. Cost: O(T k).

        It tends to 1 deep in a run of empty images. `steps` is None if images are unrelated.
        """
        information = np.broadcast_to(self.clear_image * coverage[:, None], series.shape)
        if steps is None:
            return 1 / (1 + information)
        links = persistence(series.T, coverage, self.longest_memory) ** (2 * steps[:, None])
        precision = information - 1
        for order in (slice(None), slice(None, None, -1)):
            predicted = np.ones(series.shape)
            pairs = zip(links[order], information[order], strict=False)
            for row, (link, gained) in enumerate(pairs):
                predicted[row + 1] = 1 - link * (1 - 1 / (1 / predicted[row] + gained))
            precision += 1 / predicted[order]
        return 1 / precision


KALMAN = Kalman()
