"""What is taken out of observations before a fill, and put back after it.

The stages see departures from the guess of any helpers, with the noise of poor observations evened
out. So they, their rehearsals and their errors need to know nothing of either.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Blocks, hold
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field, Source, load_blocks
from xeof.filling.background.guide import Background
from xeof.filling.lowrank.stage import clip, limits_of
from xeof.filling.sensors.merging import Sensors
from xeof.filling.sensors.noise import Noise
from xeof.filling.uncertainty.errors import described

COMMENT = (
    "How far a value may lie from the truth, with the noise of the sensors taken into account."
)


@dataclass(frozen=True, eq=False)
class Combined:
    """What a model has learnt of its helpers and its sensors."""

    background: Background | None
    sensors: tuple[Sensors | None, ...]
    noises: tuple[Noise | None, ...]

    def optimism(self, number: int) -> float:
        """The factor on one variable's rehearsed errors."""
        guide = self.background and self.background.guides[number]
        return guide.optimism**0.5 if guide else 1.0

    def errors(self, found: Callable[[], Maps], adjustments: Sequence[Adjustment]) -> Maps:
        """Those of the field, from those that the stages have `found`."""
        pairs = zip(adjustments, found(), strict=True)
        return tuple(own.error(error, self.optimism(own.part.number)) for own, error in pairs)

    def table(self, layout: Layout) -> xr.Dataset | None:
        """`FilledResult.sensors`."""
        members, coords = {}, {}
        for part, own in zip(layout.parts, self.sensors, strict=True):
            if own and own.dim:
                coords = {own.dim: own.index}
                for key, values in {"bias": own.bias, "noise": own.noise}.items():
                    attrs = part.described(f"{key} of each sensor of {{}}")
                    variable = xr.Variable([own.dim], values.values.copy(), attrs)
                    members[layout.joined(key, part.number)] = variable
        return xr.Dataset(members, coords) if members else None

    def facts(self, part: Part, of: str) -> dict[str, str]:
        """The rows of a summary for one variable, whose names end in `of`."""
        sensors = self.sensors[part.number]
        facts = sensors.facts(part.units) if sensors else {}
        if self.background:
            facts["background"] = self.background.describe(part.number)
        return {name + of: text for name, text in facts.items()}

    def adjusts(self, number: int) -> bool:
        return bool(self.noises[number] or (self.background and self.background.guides[number]))


@dataclass(frozen=True)
class Adjustment:
    """Of one variable. All but `source` are in the units of the analysis."""

    layout: Layout
    part: Part
    source: Source
    guess: xr.Variable | None = None
    noise: Noise | None = None
    variance: xr.Variable | None = None
    """That of the noise of each observation."""

    @property
    def is_idle(self) -> bool:
        return self.guess is None and self.noise is None

    @cached_property
    def values(self) -> xr.Variable:
        """The observations less the guess."""
        own: Any = self.source.observed
        own = np.log(own) if self.part.log else own
        return own if self.guess is None else own - self.guess

    @cached_property
    def best(self) -> xr.Variable:
        """The same without their noise."""
        if self.noise is None or self.variance is None:
            return self.values
        return self.noise.estimate(self.layout, self.part, self.values, self.variance)

    @cached_property
    def departures(self) -> xr.Variable:
        """What the stages see. Under a log they are ratios."""
        if self.is_idle:
            return self.source.observed
        own: Any = self.values
        if self.noise is not None and self.variance is not None:
            own = self.noise.evened(own, self.variance, self.best)
        own = (np.exp(own) if self.part.log else own).astype(self.part.dtype)
        return xr.Variable(own.dims, hold(own.data))

    @cached_property
    def estimated(self) -> Source:
        """The source with the best estimate in place of each observation."""
        if self.noise is None or self.variance is None:
            return self.source
        given = self.source.data.variable
        best: Any = self.restored(np.exp(self.best) if self.part.log else self.best)
        for end, sign in zip(limits_of(self.part), (1, -1), strict=True):
            if end is not None:
                best = best.where(~((sign * (best - end) < 0) & (sign * (given - end) >= 0)), end)
        best = best.where(self.variance > 0).fillna(given).transpose(*given.dims)
        return replace(self.source, data=self.source.data.copy(data=best.data))

    def completed(self, departures: xr.Variable) -> xr.Variable:
        """The field, from its filled departures."""
        return self.estimated.observed.fillna(clip(self.restored(departures), limits_of(self.part)))

    def restored(self, departures: Any) -> xr.Variable:
        if self.guess is None:
            return departures
        return departures * np.exp(self.guess) if self.part.log else departures + self.guess

    def error(self, found: xr.Variable, optimism: float) -> xr.Variable:
        """From the standard errors that the stages have `found`."""
        if self.is_idle:
            return found
        error = found * optimism
        if self.noise is None or self.variance is None:
            return described(error, self.part)
        error = self.noise.error(
            self.layout, self.part, self.values, self.variance, error
        ).transpose(*found.dims)
        error.attrs = self.part.described("standard error of {}") | {"comment": COMMENT}
        return error


def unlimited(layout: Layout, adjusted: Sequence[bool]) -> Layout:
    """Departures have none of the limits of the field."""
    pairs = zip(layout.parts, adjusted, strict=True)
    return replace(layout, parts=tuple(replace(p, possible=None) if on else p for p, on in pairs))


def blocks_of(layout: Layout, fields: Sequence[xr.Variable]) -> Blocks:
    """Those fields at the cells that are analysed."""
    pairs = zip(layout.parts, fields, strict=True)
    return Blocks.join([load_blocks(own, layout.samples, p.log, p.analysed)[0] for p, own in pairs])


def guesses_of(layout: Layout, adjustments: Sequence[Adjustment]) -> Blocks | None:
    """The helpers' guesses at those cells, which are 0 for a variable that has none."""
    if all(own.guess is None for own in adjustments):
        return None
    fields = [
        xr.zeros_like(own.source.observed) if own.guess is None else own.guess
        for own in adjustments
    ]
    plain = replace(layout, parts=tuple(replace(part, log=False) for part in layout.parts))
    return blocks_of(plain, fields)


def departures_of(field: Field, adjustments: Sequence[Adjustment]) -> Field:
    """The field that the stages are fitted to."""
    if all(own.is_idle for own in adjustments):
        return field
    departures = [own.departures for own in adjustments]
    sources = tuple(
        replace(source, data=source.data.copy(data=own.data))
        for source, own in zip(field.sources, departures, strict=True)
    )
    layout = unlimited(field.layout, [not own.is_idle for own in adjustments])
    return replace(field, layout=layout, sources=sources, values=blocks_of(layout, departures))
