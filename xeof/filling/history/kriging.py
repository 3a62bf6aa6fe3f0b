"""The kriging of windows. It takes over the fit's choices, since a new search would cost more."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xeof.filling.kriging.solver import Schedule
from xeof.filling.kriging.stage import Kriging, Stacking, Term, first_term
from xeof.filling.stages import HeldTile

ITERATIONS = (24, 40)
"""The fit's own number is held between these."""
PRIOR_IMAGES = 12
"""The fit's weights count as so many images, since a short record has few to rehearse on."""
LEAST_WEIGHT = 0.04


def tempered(terms: Sequence[Term]) -> list[Term]:
    """With weights that sum to 1 at most: new images leave larger residuals than fitted ones."""
    total = max(1, sum(term.weight for term in terms))
    return [replace(term, weight=term.weight / total) for term in terms]


def kriging_like(terms: Sequence[Term], cases: Sequence[HeldTile]) -> tuple[Kriging, float]:
    """The fit's `terms` with covariances and weights for the `cases`, and the least error there.

    There is always a term about the modes. It stands in for the maps that a refit would bend to
    the last days, so a model of EOFs alone has it too.
    """
    if not cases:
        return Kriging([]), 0.0
    power, tiles = terms[0].power if terms else 1.0, [case.tile for case in cases]
    choices = dict.fromkeys(("modes", "baseline")[: 1 + bool(terms)], (power, False))
    choices |= {own.background: (own.power, own.cap is not None) for own in terms}
    wanted = max((own.schedule.iterations for own in terms), default=0)
    schedule = Schedule(int(np.clip(wanted, *ITERATIONS)))
    found = (
        first_term(tiles, background, *own) or first_term(tiles, background, own[0], False)
        for background, own in choices.items()
    )
    trial = Stacking.of([replace(own, schedule=schedule) for own in found if own], cases)
    n_images = len({case.rows[-1] for case in cases})
    share, weighed = n_images / (n_images + PRIOR_IMAGES * bool(terms)), []
    for term, weight in zip(trial.terms, trial.weights.tolist(), strict=True):
        usual = sum(own.weight for own in tempered(terms) if own.background == term.background)
        weighed.append(replace(term, weight=share * weight + (1 - share) * usual))
    return Kriging([term for term in weighed if term.weight > LEAST_WEIGHT]), trial.error
