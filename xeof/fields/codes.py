"""Find the numbers that stand for no data, among the most extreme values of a field.

One rule serves for all: codes are a few repeated values, far from all the others. How far depends
on what else speaks against them: a declared limit that they pass, or digits that look made up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial
from xeof.fields.cf import matches, rules

MOST_CODES, MOST_CODES_PAST_A_LIMIT = 8, 64
PROBED_VALUES = 2048
REPEATS = 3
FEWEST_OTHERS = 10
"""Among fewer distinct values, such as classes or small counts, any may lie far from the rest."""
GAPS = {(True, True): 0.25, (True, False): 1, (False, True): 5, (False, False): 1e4}
"""By whether codes look made up and are repeated: their least distance, in ranges of the data."""
JUST_PAST = 0.1
"""Real values may pass a limit by this share of the valid range, and by more in a long tail."""


class Tails(NamedTuple):
    """The distinct values nearest to both ends, rising, and how often each occurs."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, blocks: Blocks) -> Tails:
        """Cost: one pass, with a sort of each slice."""
        values, counts = blocks.map(_tails_of_block).cells
        distinct, which = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(which, counts))

    def facing(self, side: int) -> Tails:
        """With the values of that side, -1 or 1, first and largest."""
        return Tails(side * self.values[::-side].astype(np.float64), self.counts[::-side])

    def are_repeated(self, count: int) -> bool:
        """Of the first `count`, the innermost must be: a rare real value may lie beside codes."""
        return bool(self.counts[count - 1] >= REPEATS and self.counts[:count].mean() >= REPEATS)


def probe(block: Array, lows: Array, highs: Array) -> Array:
    """Some of a block's values, with its extremes. A gap among all values is a gap among these."""
    step = max(1, block.shape[1] // PROBED_VALUES * 4)
    some = block[:: max(1, len(block) // max(4, PROBED_VALUES // max(block.shape[1], 1))), ::step]
    return _ends(np.unique(np.concatenate([lows, highs, some.ravel()])))


@dataclass(frozen=True)
class Suspects:
    """What is known of a variable, besides its values, that bears on which of them are codes."""

    limits: tuple[float, float]
    stored: Callable[[float], float]
    """A value as the file holds it, before unpacking."""
    varying: Array
    """The extremes of the cells that are not constant. A constant cell does an analysis no harm."""

    def past_limits(self, tails: Tails) -> Array:
        """Codes that lie outside the valid range, unless the whole field does."""
        low, high = self.limits
        if not ((tails.values >= low) & (tails.values <= high)).any():
            few = len(tails.values) <= MOST_CODES
            return tails.values[: len(tails.values) * (few and self._made_up(tails.values))]
        found = [side * self._past(tails.facing(side), side) for side in (-1, 1)]
        return np.concatenate(found).astype(tails.values.dtype)

    def apart(self, tails: Tails) -> Array:
        """Codes that no limit gives away. Those at both ends must be found together."""
        values, sides = tails.values, [tails.facing(side) for side in (-1, 1)]
        counts = range(min(MOST_CODES, (len(values) - 1) // 2) + 1)
        allowed = [
            [self._widest(own, side, count) for count in counts]
            for own, side in zip(sides, (-1, 1), strict=True)
        ]
        for below, above in sorted(product(counts, counts), key=sum, reverse=True):
            rest = values[below : len(values) - above].astype(np.float64)
            widest = min(allowed[0][below], allowed[1][above])
            if len(rest) > max(1, below + above) and rest[-1] - rest[0] < widest:
                return np.concatenate([values[:below], values[len(values) - above :]])
        return values[:0]

    def _widest(self, tails: Tails, side: int, count: int) -> float:
        """The range of the other values, under which the first `count` are far from them."""
        if not count:
            return np.inf
        codes, nearest = side * tails.values[:count], side * tails.values[count]
        made_up = self._made_up(codes[-1:])
        if made_up and codes.max() <= -99 and nearest >= 0:
            return np.inf
        harmless = not (side * self.varying >= side * codes[-1]).any()
        if not made_up and (harmless or len(tails.values) - count < FEWEST_OTHERS):
            return 0
        return abs(codes[-1] - nearest) / GAPS[made_up, tails.are_repeated(count)]

    def _past(self, tails: Tails, side: int) -> Array:
        values, (other, limit) = tails.values, sorted(side * end for end in self.limits)
        inside = values[(values <= limit) & (values >= other)]
        start = other if np.isfinite(other) else inside[-1]
        for count in range(int(np.sum(values[:MOST_CODES_PAST_A_LIMIT] > limit)), 0, -1):
            code, nearest = values[count - 1 : count + 1]
            gap, width = code - nearest, max(limit, nearest) - start
            steps, made_up = -np.diff(values[count : count + 16]), self._made_up(side * code[None])
            if tails.are_repeated(count):
                separate = gap > max(1.5 * steps.min(initial=gap / 2), 0.01 * width)
                if separate and (made_up or min(code - limit, gap) > JUST_PAST * width):
                    return values[:count]
            elif gap > width * (0.25 if made_up else 1 if count <= MOST_CODES else 5):
                return values[:count]
        return values[:0]

    def _made_up(self, values: Array) -> bool:
        return any(_looks_made_up(own) for v in values.tolist() for own in (v, self.stored(v)))


def _looks_made_up(value: float) -> bool:
    """Nines, a large power of ten, or an end of the range of an integer type."""
    digits = f"{abs(value):.5e}".partition("e")[0].replace(".", "").rstrip("0")
    at_an_end = any(0 <= 2**bits - abs(value) <= 2 for bits in (8, 15, 16, 31, 32))
    return (
        (matches(rules.MADE_UP_DIGITS, digits) and (value >= 99 or value <= -9) and digits != "9")
        or (digits == "1" and abs(value) >= 1e6)
        or (at_an_end and value % 1 == 0)
        or value in (-9, -128, -127)
        or abs(value) >= 1e30
    )


def _ends(distinct: Array, of: Array | None = None) -> Array:
    known, most = np.count_nonzero(distinct == distinct), MOST_CODES_PAST_A_LIMIT + 16
    kept = np.r_[: min(most, known), max(most, known - most) : known]
    return (distinct if of is None else of)[kept]


def _tails_of_block(block: Array) -> Partial:
    values, counts = np.unique(block[block == block], return_counts=True)
    return Partial(cells=(_ends(values), _ends(values, counts)))
