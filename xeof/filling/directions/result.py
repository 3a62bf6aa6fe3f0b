"""The result of a gap filler, with its directions read as angles."""

from collections.abc import Callable
from dataclasses import fields
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.cf.directions import Direction
from xeof.fields.layout import Part
from xeof.filling.directions.fit import DirectedFit
from xeof.filling.result import FilledResult
from xeof.filling.uncertainty.regional import RegionWeights, region_weights
from xeof.filling.validation import Score
from xeof.parameters import Data
from xeof.results import Facts

MEANS = ("value", "error", "independent_error")


class DirectedResult(FilledResult[Data], of=DirectedFit):
    """A `FilledResult` whose fields are angles, and whose maps are those of their unit vectors."""

    fit: DirectedFit

    @property
    def filled(self) -> Data:
        """The input with its gaps filled and its observations untouched."""
        field = self.fit.need_field()
        pairs = zip(field.filled_direction, field.filled, strict=True)
        return self.fit.layout.wrap(
            tuple(own if angles is None else angles for angles, own in pairs)
        )

    @property
    def was_filled(self) -> Data:
        """True where `filled` holds an estimate."""
        return self._each(lambda own, flags: own.components(flags)[0], super().was_filled)

    @property
    def error(self) -> Data:
        """The standard error of each filled value, which for a direction is an angle."""
        return self._each(Direction.error, super().error)

    @property
    def validation(self) -> xr.Dataset:
        """As for any fill, with the errors of directions as angles."""
        report, layout = super().validation, self.fit.layout
        for part, direction in self._directions:
            name = layout.joined("rmse", part.number)
            report[name] = direction.spread(2 * report[name] ** 2)
            report[name].attrs = {"long_name": "RMS error of the angle", "units": direction.units}
            scores = (own.name for own in fields(Score) if own.name.endswith("rmse"))
            for key in {layout.joined(own, part.number) for own in scores} & report.attrs.keys():
                report.attrs[key] = float(direction.spread(2 * report.attrs[key] ** 2))
        return self._over_components(report)

    def interval(self, level: float = 0.95) -> tuple[Data, Data]:
        """The bounds of each value. An arc runs up from `lower`, perhaps past north, to `upper`."""
        bounds = super().interval(level)
        width, filled, error = NormalDist().inv_cdf((1 + level) / 2), self.filled, self.error

        def bound(vectors: Any, sign: int) -> Data:
            def end(own: Direction, like: xr.Variable, angles: xr.Variable, spread: Any) -> Any:
                found = own.bound(angles, sign * width * spread)
                found.attrs = like.attrs | {"units": own.units}
                return found

            return self._each(end, vectors, filled, error)

        return bound(bounds[0], -1), bound(bounds[1], 1)

    def sample(self, size: int = 10, seed: int = 0) -> Data:
        """An ensemble of fills that keep the observations, with realistic correlated errors."""
        drawn = super().sample(size, seed)
        return self._each(_turned, drawn, super().filled, super().error, self.filled)

    def reconstruct(
        self, n: int | xr.DataArray | None = None, pcs: xr.DataArray | None = None
    ) -> Data:
        """The field from the leading `n` modes, in the input's units."""
        return self._each(Direction.angles, super().reconstruct(n, pcs))

    def propagate(self, weights: RegionWeights = None, freq: str | None = None) -> xr.Dataset:
        """As for any fill. The mean of a direction is that of its unit vectors."""
        layout = self.fit.layout

        def of_component(number: int) -> xr.Dataset:
            each = {}
            for part in layout.parts:
                own = region_weights(weights, self.fit.areas(part), part.name)
                if part.direction:
                    own = own * xr.Variable(part.direction.dim, np.arange(2) == number)
                each[part.name] = layout.array(own, part.name, fresh=True)
            given = xr.Dataset(each) if layout.is_dataset else each[layout.names[0]]
            return FilledResult.propagate(self, given, freq)

        means, sines = of_component(0), of_component(1)
        for part, direction in self._directions:
            value, *errors = (layout.joined(key, part.number) for key in MEANS)
            vectors = {
                key: xr.Variable.concat([means[key].variable, sines[key].variable], direction.dim)
                for key in (value, *errors)
            }
            length = np.hypot(*direction.components(vectors[value]))
            means[value] = direction.angles(vectors[value])
            means[value].attrs = {"long_name": "direction of the mean", "units": direction.units}
            for key in errors:
                means[key] = direction.error(vectors[key].copy(data=(vectors[key] / length).data))
        return means

    def outliers(self, threshold: float = 3.5) -> xr.Dataset:
        """As for any fill. The score of a direction is the greater of its components'."""
        return self._over_components(super().outliers(threshold))

    @property
    def _directions(self) -> list[tuple[Part, Direction]]:
        return [(part, part.direction) for part in self.fit.layout.parts if part.direction]

    def _over_components(self, table: xr.Dataset) -> xr.Dataset:
        dim = self._directions[0][1].dim
        along = {name: own for name, own in table.data_vars.items() if dim in own.dims}
        greatest = {k: own.max(dim, skipna=False, keep_attrs=True) for k, own in along.items()}
        return table.assign(greatest).drop_dims([dim], errors="ignore")

    def _each(self, change: Callable[..., xr.Variable], first: Any, *others: Any) -> Any:
        """A member, with `change(direction, *variables)` in place of each direction's vectors."""
        changed, is_dataset = {}, self.fit.layout.is_dataset
        for part, direction in self._directions:
            arrays = [own[part.name] if is_dataset else own for own in (first, *others)]
            values = change(direction, *(array.variable for array in arrays))
            coords = arrays[0].coords.to_dataset().drop_dims([direction.dim]).coords
            changed[part.name] = xr.DataArray(values, coords, name=arrays[0].name)
        if isinstance(first, xr.Dataset):
            return first.assign(changed).drop_dims([direction.dim])
        return first | changed if is_dataset else changed[part.name]

    def _facts(self) -> Facts:
        facts, layout, report = super()._facts(), self.fit.layout, self.without_field().validation
        for part, own in self._directions:
            of = f" of {part.name}" if layout.is_dataset else ""
            rmse = report.attrs[layout.joined("rmse", part.number)]
            facts["validation" + of] = f"RMSE {rmse:.4g} {own.units} at the held-out values"
            ends = f"{own.start:.4g} to {own.start + own.turn:.4g} {own.units}"
            facts["limits" + of] = f"{ends}: a direction, filled as unit vectors"
        return facts


def _turned(
    direction: Direction,
    drawn: xr.Variable,
    vectors: xr.Variable,
    errors: xr.Variable,
    angles: xr.Variable,
) -> xr.Variable:
    """The angles, turned by their own errors times the standardized noise of one component.

    Errors of unit vectors lie along the circle, and the draws of both together would not.
    """
    noise = (drawn - vectors) / errors.where(errors > 0)
    cos, sin = direction.components(noise)
    return direction.moved(angles, sin.fillna(cos) * direction.error(errors)).transpose(*sin.dims)
