"""The fill of one image alone. It has no EOFs, so every gap is a cell that was never observed."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, cast

import xarray as xr

from xeof.fields import cf
from xeof.fields.labels import Maps, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field
from xeof.filling.adjusting.adjustments import Combined
from xeof.filling.lowrank.stage import limits_of
from xeof.filling.uncertainty.errors import described
from xeof.filling.uncertainty.regional import interval_ends, shifted
from xeof.filling.unseen.extension import Extension
from xeof.filling.unseen.holes import unseen_cells
from xeof.modes.applying import as_angles, keep_unfilled
from xeof.parameters import Data, checked
from xeof.plots.filling import snapshot
from xeof.records import Fit, Later
from xeof.results import BaseResult, Facts, reading_facts


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageFit(Fit):
    kind: ClassVar[str] = "image"
    layout: Layout
    extensions: tuple[Extension | None, ...]
    filled: Maps
    was_filled: Maps
    error: Later[Maps]
    is_bare: bool
    """Whether the image came with no sample dimension, and was lent one."""
    combined: Combined | None = None

    @classmethod
    def of(cls, field: Field, domain: Any, is_bare: bool) -> ImageFit:
        layout, found = field.layout, []
        wanted = unseen_cells(field, True if domain is None else domain)
        for part, source, cells in zip(layout.parts, field.sources, wanted, strict=True):
            known = complete = source.observed.copy()
            own = (
                None if cells is None else Extension.fit(layout, part, cells, known, known == known)
            )
            if own is not None:
                complete = own.predict(layout, part, known, limits_of(part))
            filled, flags = keep_unfilled(complete, source.data.variable, part.attrs, [source.mask])
            members = {"filled": filled, "was_filled": flags}
            if part.direction and source.angles is not None:
                angles = part.direction.filled(filled, part.direction.components(source.angles)[0])
                members = as_angles(part.direction, angles, members)
            found.append((own, *members.values(), (part, own, known, flags)))
        extensions, fields, was_filled, rest = zip(*found, strict=True)
        return cls(
            layout=layout,
            extensions=extensions,
            filled=fields,
            was_filled=was_filled,
            error=Later(_Errors(layout, rest)),
            is_bare=is_bare,
        )

    def fields(self, name: Hashable) -> dict[str, xr.DataArray]:
        """One variable's members, labelled but not copied, to be drawn or written."""
        number = self.layout.names.index(name)
        own = {"filled": self.filled, "was_filled": self.was_filled, "error": self.error.value}
        return {k: self.layout.array(v[number], name, fresh=True) for k, v in own.items()}


@dataclass(frozen=True)
class _Errors:
    layout: Layout
    each: tuple[tuple[Part, Extension | None, xr.Variable, xr.Variable], ...]

    def __call__(self) -> Maps:
        errors = []
        for part, extension, known, flags in self.each:
            error = 0 * abs(known)
            if extension is not None:
                error = error.fillna(extension.error(self.layout, part, known, flags, error))
            error = described(error, part)
            errors.append(part.direction.error(error) if part.direction else error)
        return tuple(errors)


class FilledImage[Data: (xr.DataArray, xr.Dataset)](BaseResult, of=ImageFit):
    """One image with its gaps filled from their surroundings. It has errors, but no EOFs."""

    fit: ImageFit

    @property
    def heading(self) -> str:
        return "xeof fill of one image"

    @property
    def filled(self) -> Data:
        """The input with its gaps filled and its observations untouched."""
        return self._labelled(self.fit.filled)

    @property
    def was_filled(self) -> Data:
        """True where `filled` holds an estimate."""
        return self._labelled(self.fit.was_filled, "was_filled")

    @property
    def error(self) -> Data:
        """The standard error of each filled value, and 0 at observations. Computed when read."""
        return self._labelled(self.fit.error.value, "error")

    @property
    def sensors(self) -> xr.Dataset | None:
        """Each sensor's `bias` against the first, and its `noise`. None unless they were merged."""
        return self.fit.combined.table(self.fit.layout) if self.fit.combined else None

    @checked()
    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The lower and upper bound of each value, in data units.

        >>> import xeof
        >>> result = xeof.datasets.beckers_rixen()["observed"][:1].eof.fill()
        >>> lower, upper = result.interval(0.9)
        >>> bool(((lower < upper) == result.was_filled).all())
        True
        """
        fit = self.fit
        moves = [
            part.direction.bound
            if part.direction
            else partial(shifted, log=part.log, limits=limits_of(part))
            for part in fit.layout.parts
        ]
        lower, upper = interval_ends(level, fit.filled, fit.error.value, moves)
        return self._labelled(lower, "lower"), self._labelled(upper, "upper")

    def plot(self, **style: Any) -> Any:
        """The figure of `xeof.plots.snapshot`, with its keywords."""
        return snapshot(cast(Any, self), **style)[0].figure

    def _labelled(self, variables: Maps, name: str | None = None) -> Any:
        data = self.fit.layout.wrap(variables, name)
        return data.squeeze(self.fit.layout.samples.dims) if self.fit.is_bare else data

    def _facts(self) -> Facts:
        layout, facts = self.fit.layout, Facts()
        for part, own in zip(layout.parts, self.fit.extensions, strict=True):
            of = f" of {part.name}" if layout.is_dataset else ""
            facts["gaps" + of] = "none" if own is None else own.describe(part)
            if self.fit.combined:
                facts |= self.fit.combined.facts(part, of)
            if part.possible is not None:
                facts["limits" + of] = str(part.possible)
        return facts | reading_facts(layout)


def with_one_sample(data: Any, dim: Any) -> Any:
    """A map that has no sample dimension, as a record of one image. Anything else is unchanged."""
    if dim is not None or not isinstance(data, xr.DataArray | xr.Dataset):
        return data
    dated = [name for name, own in data.coords.items() if not own.ndim and cf.holds_dates(own)]
    is_map = all(
        cf.find(axis, data, list(data.dims)) is not None for axis in ("latitude", "longitude")
    )
    if cf.sample_candidates(data) or not (dated or (is_map and len(data.dims) <= 2)):
        return data
    name = "time" if "time" in data.coords and not data["time"].ndim else None
    name = name or (str(dated[0]) if dated else unused("time", {*data.dims, *data.coords}))
    return data.expand_dims(name)
