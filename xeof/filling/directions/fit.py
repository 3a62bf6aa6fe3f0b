"""The record of a fill in which some variables are directions."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, cast

import xarray as xr

from xeof.fields.labels import SomeMaps
from xeof.fields.loading import Field
from xeof.filling.fit import FilledField, FilledFit
from xeof.modes.applying import as_angles


@dataclass(frozen=True, eq=False, kw_only=True)
class DirectedField(FilledField):
    filled_direction: SomeMaps
    """Kept beside the vectors, from which the observations would come back rounded."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DirectedFit(FilledFit):
    """All that it has of `FilledFit` describes the unit vectors."""

    kind: ClassVar[str] = "directions"
    field: DirectedField | None

    @classmethod
    def of(cls, fit: FilledFit, data: Field) -> DirectedFit:
        own = fit.need_field()
        angles = tuple(
            part.direction.filled(vectors, part.direction.components(source.angles)[0])
            if part.direction and source.angles is not None
            else None
            for part, source, vectors in zip(
                data.layout.parts, data.sources, own.filled, strict=True
            )
        )
        return fit.extended(cls, field=DirectedField(**vars(own), filled_direction=angles))

    def need_field(self) -> DirectedField:
        return self.field or cast(DirectedField, super().need_field())

    def fields(self, name: Hashable) -> dict[str, xr.DataArray]:
        members, number = super().fields(name), self.layout.names.index(name)
        direction = self.layout.parts[number].direction
        if direction is None or (filled := self.need_field().filled_direction[number]) is None:
            return members
        own = as_angles(direction, filled, {key: array.variable for key, array in members.items()})
        return {key: self.layout.array(array, name, fresh=True) for key, array in own.items()}
