"""Judge guesses by the errors of their rehearsals, and find how far to go with the best."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from xeof.engine import Array

HARM = 5
"""How many times a loss counts, beside a gain. A helper should make no kind of gap worse."""
WORTH = 0.02
"""What a guess must gain over none at all, and a mixture over the best of its parts."""
SHARES = np.linspace(0, 1, 11)[1:-1]

Missed = Sequence[Array]
"""The errors at the hidden values of each variable in each kind of gap."""


def sizes_of(missed: Missed) -> Array:
    return np.array([np.sqrt(own @ own / max(len(own), 1)) + 1e-300 for own in missed])


def loss(sizes: Array, rivals: Array) -> float:
    """The mean log of the errors over `rivals`, the least that a user has by other means."""
    logs = np.log(sizes / rivals)
    return float(np.mean(logs + (HARM - 1) * logs.clip(0)))


def best_mixture(each: Sequence[Missed], rivals: Array) -> tuple[float, Array]:
    """The loss of the best mixture of two guesses, and the share of every guess in it.

    A fill is nearly linear, so the errors of a mixture are about that mixture of the errors.
    """
    least, shares = np.inf, np.zeros(len(each))
    for first, second in combinations(range(len(each)), 2):
        pairs = list(zip(each[first], each[second], strict=True))
        for share in SHARES if all(len(a) == len(b) for a, b in pairs) else ():
            found = loss(sizes_of([a + share * (b - a) for a, b in pairs]), rivals)
            if found < least:
                least, shares = found, np.zeros(len(each))
                shares[[first, second]] = 1 - share, share
    return least, shares
