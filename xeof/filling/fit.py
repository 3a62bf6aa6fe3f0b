"""The record of a fill."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.devices import fetched, next_to
from xeof.fields.labels import Maps, SomeMaps
from xeof.fields.layout import Part
from xeof.fields.loading import Images, masked
from xeof.fields.matching import match
from xeof.filling.calibration import SingleImages
from xeof.filling.lowrank.method import Filling
from xeof.filling.pipeline import Pipeline
from xeof.filling.support import Support, predict_new, supported
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.uncertainty.correlation import Correlation
from xeof.filling.uncertainty.regional import Uncertain
from xeof.filling.unseen.extension import Extensions, with_their_errors
from xeof.filling.validation import Report
from xeof.modes.applying import applied
from xeof.modes.fit import ModesFit
from xeof.records import Later


@dataclass(frozen=True, eq=False)
class FilledField:
    """All that is as large as the field."""

    filled: Maps
    was_filled: Maps
    held_out: Maps
    error: Later[Maps]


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

    def observations(self) -> Any:
        observed = self.field and tuple(map(self.observed, self.layout.parts))
        return observed and self.layout.wrap(observed, fresh=True)

    def analysed(self, images: Images) -> Blocks | None:
        return None if self.field else self.pipeline.matrix(images, self.pipeline.predict(images))

    def errors(self) -> Maps:
        """The standard error of each value."""
        return self.need_field().error.value

    def fields(self, name: Hashable) -> dict[str, xr.DataArray]:
        """One variable's field-sized members, labelled but not copied, to be drawn or written."""
        field, number = self.need_field(), self.layout.names.index(name)
        own = {"filled": field.filled, "was_filled": field.was_filled, "error": self.errors()}
        return {
            key: self.layout.array(fetched(maps[number]), name, fresh=True)
            for key, maps in own.items()
        }

    def uncertain(self, part: Part) -> Uncertain:
        return Uncertain(
            Lattice.of(self.layout, part, self.pipeline.tiling),
            fetched(self.need_field().filled[part.number]),
            fetched(self.errors()[part.number]),
            self.coverage(part),
            self.error_correlation.value[part.number],
            self.pipeline.lowrank.units[part.number],
        )

    def apply(self, new: Any, mask: Any) -> xr.Dataset:
        """Run the pipeline on new images, as it was rehearsed for images with no neighbours."""
        matched, alone = match(self.layout, new, mask, fills=True), self.single_images.value
        lowrank = self.pipeline.lowrank.for_images(matched, self.layout.samples, alone.noise)
        pipeline = replace(self.pipeline, lowrank=lowrank, stages=alone.stages)
        layout = replace(matched.layout, samples=replace(matched.layout.samples, times=None))
        images = Images(layout, matched.sources, matched.values)
        supports = list(map(Support, self.min_coverage))
        complete = predict_new(pipeline, images, self.extensions)
        filled, flags = supported(images, complete, supports)
        covariances = alone.covariances(lowrank, images)
        errors = []
        for part, source, model in zip(layout.parts, images.sources, alone.errors, strict=True):
            observed, own = masked(source.observed, part.analysed), flags[part.number]
            errors.append(
                model.error(
                    pipeline, layout, part, observed, own, images.coverage(part), covariances
                )
            )
        error = with_their_errors(self.extensions, layout, filled, flags, tuple(errors))
        return applied(matched, filled=filled, error=error, was_filled=flags)


def observed_of(filled: Maps, was_filled: Maps, masks: SomeMaps, part: Part) -> xr.Variable:
    """The values of one variable that were fitted."""
    seen, mask = ~was_filled[part.number], masks[part.number]
    return masked(filled[part.number], seen if mask is None else seen & next_to(mask, seen))
