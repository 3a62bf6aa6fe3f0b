"""The time step of a record, and the unbroken runs of samples that keep to it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.labels import describe
from xeof.fields.layout import Layout
from xeof.fields.samples import DAYS_PER_YEAR

EVEN, BREAK = 0.25, 1.5
"""In typical steps: how far an even step may be off, as months are, and where a break begins."""
MOST_ODD = 0.05
"""The share of steps that may be uneven, such as the last 8-day composite of each year."""


@dataclass(frozen=True)
class Clock:
    linked: Array
    """Whether each row is followed by the next after one step."""
    step: float
    units: str | None

    @classmethod
    def of(cls, layout: Layout, call: str, many_breaks: bool = False) -> Self:
        """Refuses samples with no order or with uneven steps. Members are separate runs."""
        samples, dim = layout.samples, layout.samples.dims[-1]
        steps = samples.steps
        if samples.times is None or not np.isfinite(steps).any():
            raise ValueError(
                f"{call} needs samples in order of time, and {dim!r} has no order. Label it, as in "
                f"da.rename({dim}='time').assign_coords(time=range({samples.shape[-1]}))."
            )
        linked = steps <= BREAK
        judged = steps[linked if many_breaks else np.isfinite(steps)]
        if (odd := np.count_nonzero(abs(judged - 1) > EVEN)) > max(1, MOST_ODD * len(judged)):
            raise ValueError(
                f"{call} needs even time steps, and {odd} of {len(judged)} along {dim!r} are not. "
                f"Put the data on even steps, as in da.resample({dim}='1D').mean(). Images that "
                "are then empty count as gaps."
            )
        step, units = np.diff(samples.times)[linked].mean(), None
        if samples.dates is not None:
            step, units = step * DAYS_PER_YEAR.get(samples.dates.dt.calendar, 365.2425), "days"
        elif (labels := layout.coords.coords.get(dim)) is not None and labels.dtype.kind == "m":
            step, units = step * float(np.ones((), labels.dtype) / np.timedelta64(1, "D")), "days"
        elif labels is not None and "units" in labels.attrs:
            units = str(labels.attrs["units"]).partition(" since ")[0]
        return cls(linked, float(step), units)

    def runs(self, rows: Array) -> list[slice]:
        """The unbroken runs among `rows`, as positions in `rows`."""
        breaks = np.flatnonzero((np.diff(rows) != 1) | ~self.linked[rows[:-1]]) + 1
        return [slice(*ends) for ends in pairwise([0, *breaks.tolist(), len(rows)])]

    def starts(self, rows: Array, span: int) -> Array:
        """The positions in `rows` from which a run goes on for `span` more steps."""
        return np.concatenate([np.arange(run.start, run.stop - span) for run in self.runs(rows)])

    def duration(self, rate: Array, long_name: str) -> xr.Variable:
        """For each mode, the time that it takes to do what it does `rate` times in a step."""
        with np.errstate(divide="ignore"):
            return xr.Variable("mode", self.step / rate, describe(long_name, self.units))
