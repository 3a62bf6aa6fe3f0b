"""The cheapest stage that carries what the modes missed from one image into the next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from xeof.engine import Array
from xeof.filling.kriging.covariance import fit_covariance
from xeof.filling.kriging.solver import Schedule
from xeof.filling.kriging.stage import Kriging, Term
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, weigh

ITERATIONS = 24


class ResidualKriging(Kriging):
    """One term, with no search. It stands in for the maps that a refit bends to recent days."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        if not cases:
            return cls([]), []
        covariance = fit_covariance([(case.tile.residual, case.tile.positions) for case in cases])
        term = Term("modes", covariance, Schedule(ITERATIONS))
        corrections = cls([term]).rehearse(cases)
        weight = float(weigh(at_held(cases, corrections)[:, None], all_left(cases))[0][0])
        terms = [replace(term, weight=weight)] if weight else []
        return cls(terms), [weight * own for own in corrections]
