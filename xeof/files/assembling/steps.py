"""Regular steps of time in any calendar. Times are seconds since 1970 in their own calendar."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import cftime
import numpy as np

from xeof.engine import Array
from xeof.fields.samples import DAYS_PER_YEAR, ends_of
from xeof.messages import Advice, InputError, Option

HOUR, DAY = 3600, 86400
EPOCH = "seconds since 1970-01-01"
GREGORIAN = "proleptic_gregorian"
SECONDS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": 60, "s": 1}
MONTHS = {r"M[SE]?": 1, r"Q[SE]?": 3, r"Y[SE]?": 12}
DATE = r"(\d{4})(?:[-/]?(\d\d?)(?:[-/]?(\d\d?)(?:[T ]?(\d\d)(?::?(\d\d)(?::?(\d\d))?)?)?)?)?Z?"
EARLY = 15 * 60
"""Stamps that come this little before a step, or a tenth of it if that is less, belong to it."""


def calendar_of(dates: Array) -> str:
    return str(getattr(dates.flat[0], "calendar", GREGORIAN))


def seconds_of(dates: Array) -> Array:
    if dates.dtype.kind == "M":
        return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.asarray(cftime.date2num(dates, EPOCH, calendar_of(dates)), np.float64)


def dates_at(seconds: Array, like: Array) -> Array:
    """Dates of the same type as `like`, to the second."""
    whole = np.rint(seconds).astype(np.int64)
    if like.dtype.kind == "M":
        return whole.astype("M8[s]").astype(like.dtype)
    return np.asarray(cftime.num2date(whole, EPOCH, calendar_of(like)))


def text_of(seconds: float, calendar: str) -> str:
    return cftime.num2date(round(seconds), EPOCH, calendar).isoformat()


def duration_of(seconds: float) -> str:
    days, rest = divmod(round(seconds), DAY)
    return f"P{days}D" + f"T{rest}S" * bool(rest)


def second_of(parts: Any, calendar: str) -> float:
    """That of a year, a month, a day and any time of day."""
    date = partial(cftime.datetime, calendar=calendar)(*parts)
    return float(cftime.date2num(date, EPOCH, calendar))


def window_of(period: Any, calendar: str) -> tuple[float, float]:
    """From the first moment of a period to the first after it."""
    moments = []
    for is_end, text in enumerate(ends_of(period)):
        found = re.fullmatch(DATE, str(text))
        parts = [int(own) for own in found.groups() if own] if found else []
        try:
            start = second_of([*parts, 1, 1][: max(3, len(parts))] if parts else (), calendar)
        except ValueError, TypeError:
            example = Advice("period", ("2024-06-01", "2024-06-30"))
            raise InputError(
                Option("period", period), " must give two dates, as in ", example, "."
            ) from None
        month = Step(months=1, calendar=calendar)
        if is_end and len(parts) < 3:
            start = month.start(np.rint(month.position([start])) + (12, 1)[len(parts) - 1])[0]
        elif is_end:
            start += (DAY, HOUR, 60, 1)[len(parts) - 3]
        moments.append(start)
    return moments[0], moments[1]


@dataclass(frozen=True)
class Step:
    """A number of `seconds` or of `months`. With both, the steps start afresh at those months."""

    seconds: float = 0
    months: int = 0
    calendar: str = GREGORIAN

    @classmethod
    def parsed(cls, text: str) -> Self:
        """From text such as 1D, 6h or 1MS."""
        found = re.fullmatch(r"([1-9]\d{0,5})?([a-zA-Z]+)", str(text))
        count, unit = (int(found[1] or 1), found[2]) if found else (0, "")
        if unit.lower() in SECONDS:
            return cls(count * SECONDS[unit.lower()])
        for pattern, months in MONTHS.items():
            if re.fullmatch(pattern, unit):
                return cls(months=count * months)
        examples = Advice("every", "1D"), ", ", Advice("every", "6h"), " or ", Advice("every", "1M")
        raise InputError(Option("every", text), " must be a step such as ", *examples, ".")

    @classmethod
    def usual(cls, times: Array, calendar: str) -> Self | None:
        """The round step that most lie apart, if there are two."""
        gaps = np.diff(np.unique(times))
        if not gaps.size:
            return None
        gap = np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.25, method="lower")])
        months = gap / cls(months=1, calendar=calendar).length
        if round(months) and abs(months - round(months)) < 0.085:
            return cls(months=round(months), calendar=calendar)
        unit = next(
            (own for own in (DAY, HOUR, 60) if abs(gap / own % 1 - 0.5) > 0.4 < gap / own), 1
        )
        return cls(max(1, round(gap / unit)) * unit, calendar=calendar)

    def __str__(self) -> str:
        if not self.seconds:
            return f"{self.months}M"
        unit = next(
            unit for unit in ("D", "h", "min", "s") if not self.seconds % SECONDS[unit.lower()]
        )
        return f"{self.seconds / SECONDS[unit.lower()]:.0f}{unit}"

    @property
    def iso(self) -> str:
        """As a duration of ISO 8601."""
        return duration_of(self.seconds) if self.seconds else f"P{self.months}M"

    @property
    def length(self) -> float:
        """In seconds, on average."""
        year = DAYS_PER_YEAR.get(self.calendar, 365.2425) * DAY
        return self.months * year / 12 / self._per_cycle if self.months else self.seconds

    @property
    def _per_cycle(self) -> int:
        days = DAYS_PER_YEAR.get(self.calendar, 365)
        return math.ceil(days * DAY / self.seconds) if self.seconds else 1

    def suited(self, times: Array, calendar: str) -> Self:
        """In that calendar, and afresh on each 1 January if the times are, as NASA's 8 days are."""
        plain = replace(self, calendar=calendar)
        if self.months or not DAY < self.seconds < 28 * DAY:
            return plain
        yearly = replace(plain, months=12)
        return max(plain, yearly, key=lambda own: round(abs(_mean_turn(own.position(times))), 3))

    def start(self, numbers: Array) -> Array:
        """When the steps of these numbers begin. Step 0 begins in 1970."""
        if not self.months:
            return numbers * float(self.seconds)
        cycles, within = np.divmod(np.asarray(numbers, np.int64), self._per_cycle)
        years, months = np.divmod(cycles * self.months, 12)
        firsts = [
            cftime.datetime(1970 + year, 1 + month, 1, calendar=self.calendar)
            for year, month in zip(years, months, strict=True)
        ]
        return seconds_of(np.array(firsts)) + within * self.seconds

    def position(self, times: Any) -> Array:
        """The number of each time's step, plus the share of it that has passed."""
        rough = np.asarray(times) / self.length
        if not self.months:
            return rough
        numbers = np.arange(math.floor(rough.min()) - 2, math.ceil(rough.max()) + 3)
        return np.interp(times, self.start(numbers), numbers)

    def phase(self, times: Array) -> float:
        """How far into their steps the times usually lie, as a share that may be just below 0."""
        turn, early = _mean_turn(self.position(times)), min(0.1, EARLY / self.length)
        if abs(turn) < 0.5:  # They lie all over the step.
            return 0.5 - 1e-9
        return float((np.angle(turn) / math.tau + early) % 1 - early)

    def numbers(self, times: Array, known: float | None = None) -> Array:
        """The step of each time. A phase that is `known` from a longer record settles the doubt."""
        phase = self.phase(times)
        if known is not None and abs((phase - known + 0.5) % 1 - 0.5) < 0.2:
            phase = known
        return np.rint(self.position(times) - phase).astype(np.int64)

    def continued(self, times: Array, numbers: Array, wanted: Array) -> Array:
        """Times at the `wanted` steps, like those at `numbers`: first, mid or last of the month."""

        def anchors(at: Array) -> Array:
            start, end = self.start(at), self.start(at + 1)
            return np.array([start, (start + end) / 2, end])

        offsets = times - anchors(numbers)
        spread = np.ptp(offsets, axis=1).round()
        best = np.argmin(spread)
        unit = 60 if spread[best] and self.length >= HOUR else 1
        return anchors(wanted)[best] + unit * np.rint(np.median(offsets[best]) / unit)


def _mean_turn(positions: Array) -> complex:
    return complex(np.exp(1j * math.tau * positions).mean())
