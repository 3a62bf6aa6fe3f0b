"""What a model needs to fill new images with the help of earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.window import Memory
from xeof.filling.stages import Stages
from xeof.filling.uncertainty.posterior import ImagePosterior
from xeof.filling.uncertainty.variance import Variance
from xeof.linalg.masked import triangle


@dataclass(frozen=True, eq=False)
class WithHistory:
    memory: Memory
    filter: TimeFilter
    stages: Stages
    variances: Sequence[Variance] | None
    """For each variable. None if they were never rehearsed: those of single images then serve."""

    def unknown(
        self, evidence: Evidence, ages: Array, prior: Array, posterior: ImagePosterior
    ) -> Array:
        """(image, pair): what each window leaves unknown of the leading modes in its last slot."""
        own, size = replace(self.filter, noise=posterior.noise), posterior.n_modes
        first, second = triangle(size)
        covariances = own.smoothed(evidence.leading(size), ages, prior[:size])[1]
        return (covariances[:, first, second] * np.where(first == second, 1, 2)).astype(np.float32)
