"""The kriging of windows. It takes over the fit's choices, since a new search would cost more."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xeof.filling.kriging.solver import Schedule
from xeof.filling.kriging.stage import Kriging, Term, _term, _Trial
from xeof.filling.stages import HeldTile

ITERATIONS = (24, 40)
"""The fit's own number is held between these."""


def kriging_like(terms: Sequence[Term], cases: Sequence[HeldTile]) -> tuple[Kriging, float]:
    """The fit's `terms` with covariances and weights for the `cases`, and the error that is left.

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
        _term(tiles, background, *own) or _term(tiles, background, own[0], False)
        for background, own in choices.items()
    )
    best = _Trial.of([replace(own, schedule=schedule) for own in found if own], cases).useful()
    weighed = zip(best.terms, best.weights.tolist(), strict=True)
    return Kriging([replace(own, weight=weight) for own, weight in weighed]), best.error
