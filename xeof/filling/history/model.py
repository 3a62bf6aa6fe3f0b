"""What a model needs to fill new images with the help of earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.filling.flow.stage import Flow, LatestFlow
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.kriging import tempered
from xeof.filling.history.window import MEMORY, Memory
from xeof.filling.kriging.stage import Kriging
from xeof.filling.lowrank.series import Factors
from xeof.filling.stages import Stage, Stages
from xeof.filling.uncertainty.posterior import ImagePosterior
from xeof.filling.uncertainty.variance import Variance
from xeof.linalg.masked import triangle

LEAST_NOISE = 1e-3
"""Of a filter that kriging follows. Rehearsals choose about this much."""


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


def unrehearsed(factors: Factors, coverage: Array, noise: float, stages: Stages) -> WithHistory:
    """From the fit's own filter and stages, where no rehearsal can be had."""

    def adapted(stage: Stage) -> Stage:
        if not isinstance(stage, Kriging):
            return LatestFlow(**vars(stage))
        return replace(stage, terms=tempered(stage.terms))

    own = tuple([adapted(s) for s in each if type(s) in (Kriging, Flow)] for each in stages)
    least = LEAST_NOISE if any(stage.is_kept for each in own for stage in each) else 0
    return WithHistory(MEMORY, TimeFilter.of(factors, coverage, max(noise, least)), own, None)
