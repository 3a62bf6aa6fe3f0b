"""The record of a fill."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.labels import Maps, SomeMaps
from xeof.fields.layout import Part
from xeof.fields.loading import Images, masked
from xeof.filling.adjusting.adjustments import Combined
from xeof.filling.calibration import SingleImages
from xeof.filling.lowrank.method import Filling
from xeof.filling.pipeline import Pipeline
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.uncertainty.correlation import Correlation
from xeof.filling.uncertainty.regional import Uncertain
from xeof.filling.unseen.extension import Extensions
from xeof.filling.validation import Report
from xeof.modes.fit import ModesFit
from xeof.records import Later


@dataclass(frozen=True, eq=False)
class FilledField:
    """All that is as large as the field."""

    filled: Maps
    was_filled: Maps
    held_out: Maps
    error: Later[Maps]
    departures: Maps = ()
    """What the stages filled, if helpers or noise make that differ from the field."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FilledFit(ModesFit):
    kind: ClassVar[str] = "filled"
    method: Filling
    pipeline: Pipeline
    extensions: Extensions
    validation: Report
    min_coverage: tuple[float, ...]
    observed_fraction: Maps
    error_correlation: Later[tuple[Correlation, ...]]
    single_images: Later[SingleImages]
    field: FilledField | None
    combined: Combined | None = None

    def need_field(self) -> FilledField:
        if self.field is None:
            raise ValueError(
                "This result holds only the model, as after without_field() or field=False. Fill "
                "images with it, as in result.apply(da)."
            )
        return self.field

    def coverage(self, part: Part) -> Array:
        return self.layout.samples.sort(self.observed_fraction[part.number])

    def areas(self, part: Part) -> xr.DataArray:
        """The weight of each cell that is filled, and NaN at the others."""
        own = self.extensions[part.number]
        return self.layout.grids[part.number] if own is None else own.areas(self.layout, part)

    def observed(self, part: Part) -> xr.Variable:
        field = self.need_field()
        return observed_of(field.filled, field.was_filled, self.analysis_mask, part)

    def staged(self, part: Part) -> xr.Variable:
        """The same as the stages saw them."""
        field = self.need_field()
        seen = field.departures or field.filled
        return observed_of(seen, field.was_filled, self.analysis_mask, part)

    def levelled(self, part: Part) -> xr.Variable:
        """The filled field, about the mean that the stages know."""
        field, dims = self.need_field(), self.layout.samples.dims
        filled: Any = field.filled[part.number]
        if not field.departures:
            return filled
        own = field.departures[part.number]
        if part.log:
            return filled * np.exp(np.log(own / filled).mean(dims))
        return filled + (own - filled).mean(dims)

    def observations(self) -> Any:
        observed = self.field and tuple(map(self.observed, self.layout.parts))
        return observed and self.layout.wrap(observed, fresh=True)

    def analysed(self, images: Images) -> Blocks | None:
        if self.field or self.combined:
            return None
        return self.pipeline.matrix(images, self.pipeline.predict(images))

    def errors(self) -> Maps:
        """The standard error of each value."""
        return self.need_field().error.value

    def fields(self, name: Hashable) -> dict[str, xr.DataArray]:
        """One variable's field-sized members, labelled but not copied, to be drawn or written."""
        field, number = self.need_field(), self.layout.names.index(name)
        own = {"filled": field.filled, "was_filled": field.was_filled, "error": self.errors()}
        return {key: self.layout.array(maps[number], name, fresh=True) for key, maps in own.items()}

    def uncertain(self, part: Part) -> Uncertain:
        return Uncertain(
            Lattice.of(self.layout, part, self.pipeline.tiling),
            self.need_field().filled[part.number],
            self.errors()[part.number],
            self.coverage(part),
            self.error_correlation.value[part.number],
            self.pipeline.lowrank.units[part.number],
        )


def observed_of(filled: Maps, was_filled: Maps, masks: SomeMaps, part: Part) -> xr.Variable:
    """The values of one variable that were fitted."""
    seen, mask = ~was_filled[part.number], masks[part.number]
    return masked(filled[part.number], seen if mask is None else seen & mask)
