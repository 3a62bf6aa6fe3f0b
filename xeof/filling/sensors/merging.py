"""Several sensors as one field, with the variance of the noise of each of its values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.cf.directions import full_turn
from xeof.fields.grid import align, label_order
from xeof.fields.labels import unused
from xeof.fields.loading import named, prepared, read, screened
from xeof.fields.preparing.keeping import kept_values
from xeof.fields.samples import Samples
from xeof.fields.units import plain
from xeof.fields.values import label
from xeof.filling.sensors.estimates import FEWEST_PAIRS, biases, noise_variance, nugget
from xeof.messages import Advice, InputError, Option

SAMPLED_VALUES, RUN = 2**20, 24
"""Noises are estimated on about so many values, in runs of this length along each dimension."""
AMPLE_PAIRS, AGREEMENT = 400, 2.5
"""A smaller overlap gives way to neighbouring days, if within so many standard errors of it."""


@dataclass(frozen=True, eq=False)
class Sensors:
    """Of one variable, in the units of the analysis. A sensor that has no data has NaN."""

    dim: str | None
    """None for a field of one sensor."""
    labels: Sequence[str]
    bias: xr.Variable
    noise: xr.Variable
    are_numbers: bool = False
    """Whether the labels are whole numbers."""
    is_positive: bool = False
    """Whether no value of the record was negative."""

    @property
    def index(self) -> list[Any]:
        return list(map(int if self.are_numbers else str, self.labels))

    def facts(self, units: str | None) -> dict[str, str]:
        """The rows of a summary."""
        units = f" {units}" if units and units != "1" else ""
        if self.dim is None:
            return {"noise": f"{self.noise.values.item():.3g}{units}"}
        rows = zip(self.labels, self.bias.values, self.noise.values, strict=True)
        return {
            f"{self.dim} {name}": "no data"
            if np.isnan(bias)
            else f"bias {bias:+.3g}{units}, noise {noise:.3g}{units}"
            for name, bias, noise in rows
        }

    def merged(self, stack: Stack, noise: xr.Variable | None) -> tuple[xr.DataArray, xr.Variable]:
        """The mean of the debiased sensors, each weighted by 1 / noise^2, and its variance."""
        at = self._places(stack)
        bias, usual = (
            xr.Variable([stack.dim], own.values.ravel()[at].astype(stack.values.dtype))
            for own in (self.bias, self.noise)
        )
        unit = float(np.nanmax(self.noise.values)) or 1.0
        spread = usual if noise is None else noise.astype(usual.dtype).fillna(usual)
        values = stack.values - bias
        # An exact sensor outweighs any other.
        weight = (1 / ((spread / unit) ** 2).clip(1e-12)).where(values.notnull(), 0)
        total = weight.sum(stack.dim)
        total = total.where(total > 0)
        mean = (values.fillna(0) * (weight / total)).sum(stack.dim, skipna=False)
        variance = (unit**2 / total).where(~(total >= 1e12), 0)
        like = stack.data.isel({stack.dim: 0}, drop=True)
        mean = np.exp(mean) if stack.log else mean
        if self.is_positive:
            # Taking out a bias does not make rain negative.
            mean = mean.where(
                (mean >= 0) | (stack.data.variable < 0).any([stack.dim]) | total.isnull(), 0
            )
        return like.copy(data=mean.transpose(*like.dims).data), variance.transpose(*like.dims)

    def _places(self, stack: Stack) -> list[int]:
        labels = stack.labels if self.dim else self.labels
        known = [
            own
            for own, bias in zip(self.labels, self.bias.values.flat, strict=True)
            if bias == bias
        ]
        if self.dim and self.dim not in stack.data.coords and len(labels) != len(self.labels):
            labels = ["?"]
        for number, own in enumerate(labels):
            if own not in self.labels or (own not in known and stack.of_sensor(number).count()):
                raise ValueError(
                    f"The model knows the sensors {known}, and the fit had no data of {own!r}, so "
                    "its bias is unknown. Leave it out, or fit again with it."
                    + (own not in self.labels)
                    * f" If only its label differs, mend that: new.assign_coords({self.dim}=...)."
                )
        return list(map(self.labels.index, labels))


@dataclass(frozen=True)
class Stack:
    """One variable, decoded and screened, with a dimension of sensors."""

    data: xr.DataArray
    dim: Hashable
    log: bool
    is_positive: bool
    dropped: dict[str, int]

    @classmethod
    def of(
        cls, variable: xr.DataArray, dim: Hashable, log: bool, times: Sequence[Hashable]
    ) -> Stack:
        """A variable of one sensor is lent the dimension."""
        if full_turn(variable):
            raise ValueError(
                f"{label(variable)} is a direction, which cannot be merged or have a noise. Fill "
                "its components, as in ds[['u', 'v']].eof.fill(merge='sensor')."
            )
        if dim not in variable.dims:
            variable = variable.expand_dims(
                [dim or unused("sensor", {*variable.dims, *variable.coords})]
            )
            dim = variable.dims[0]
        variable, dropped = screened(variable)
        times = [own for own in times if own in variable.dims] or [dim]
        reading = read(kept_values(variable, times), None, Samples.of(variable, times), log)
        counts = {str(name): int(count) for name, count in xr.Dataset(dropped).compute().items()}
        counts["its valid range or fill values"] = reading.n_codes
        counts = {name: count for name, count in counts.items() if count}
        return cls(reading.source.data, dim, log, reading.extremes[0] >= 0, counts)

    @property
    def labels(self) -> list[str]:
        return [str(own) for own in self.data.get_index(self.dim)]

    @property
    def values(self) -> xr.Variable:
        own: Any = self.data.variable
        return np.log(own) if self.log else own

    def of_sensor(self, number: int) -> xr.Variable:
        return self.values.isel({self.dim: number})

    def stated(self, noise: Any, data: Any) -> xr.Variable | None:
        """The keyword `noise` at these values, with NaN where it says nothing."""
        own = named(noise, data)
        if own is None or isinstance(own, Real):
            return None if own is None else xr.Variable((), float(own))
        if not isinstance(own, xr.DataArray):
            fault = " must be a number, a DataArray or the name of a variable, as in "
            raise InputError(Option("noise", noise), fault, Advice("noise", 0.3), ".")
        units = [
            plain(array.attrs.get("units", "")).replace("degC", "K") for array in (own, self.data)
        ]
        if all(units) and units[0] != units[1] and not self.log:
            raise ValueError(
                f"noise has units {own.attrs['units']!r}, and the field has "
                f"{self.data.attrs['units']!r}. Give standard errors in the field's units."
            )
        if self.log and units[0] == units[1] and units[0] not in ("", "1"):
            raise ValueError(
                f"noise has the field's units, {own.attrs['units']!r}, but under a log it must be "
                "in natural-log units. That is about its share of each value, as in "
                "noise=(sd / da).assign_attrs(units='1')."
            )
        own = kept_values(align(prepared(own), self.data, "noise"), []).variable
        own = own if self.data.chunks else own.compute()
        if ((own < 0) & self.values.notnull()).any():
            raise ValueError(
                "noise is negative at some observations, and must be a standard error. Leave those "
                "out, as in noise=sd.where(sd >= 0)."
            )
        return own.where(np.isfinite(own))

    def sensors(
        self, noise: xr.Variable | None, mask: Any, time: Hashable, merges: bool
    ) -> Sensors:
        """Estimate the biases, and the noises that are not stated."""
        if len(set(self.labels)) < len(self.labels):
            raise ValueError(
                f"The sensors are labelled {self.labels}, so a model could not tell them apart. "
                "Give each its own label, as in "
                f"da.assign_coords({self.dim}={list(range(len(self.labels)))})."
            )
        values = self.values if mask is None else self.values.where(mask)
        space = sorted(set(values.dims) - {time, self.dim}, key=str)
        values = values.transpose(self.dim, time, *space)
        orders = {dim: label_order(self.data, dim) for dim in space}
        orders = {time: Samples.of(self.data, [time]).order, **orders}
        counts = values.count(space).values
        present = np.flatnonzero(counts.any(axis=1))
        if not present.size:
            raise ValueError(f"{label(self.data)} has no observed value.")
        bias, spread = np.full((2, len(values)), np.nan)
        bias[present] = _biases([values[own] for own in present], orders)
        if missed := [self.labels[own] for own in present if np.isnan(bias[own])]:
            raise ValueError(
                f"The sensors {missed} never overlap or border on {self.labels[present[0]]!r}, "
                "even through others, so their biases are unknown. If they have none, join them "
                f"yourself, as in da.mean({self.dim!r}).eof.fill()."
            )
        if noise is not None:
            squares = (noise**2).where(values.notnull()).mean([time, *space])
            spread = np.sqrt(squares.values.astype(np.float64))
        if unknown := [own for own in present if np.isnan(spread[own])]:
            samples = {own: _sample(values, orders, counts[own] > 0) for own in present}
            axes = range(values.ndim - 1)
            rough = np.array([nugget(samples[own][own], axes) for own in present]) + 1e-300
            for own in unknown:
                levels = samples[own][present].T - bias[present]
                weight = np.isfinite(levels) * (present != own) * (rough.min() / rough)
                total = weight.sum(axis=-1)
                others = np.nansum(levels * weight, axis=-1) / np.where(total > 0, total, np.nan)
                spread[own] = np.sqrt(noise_variance(samples[own][own], others.T, axes))
        dims, dim = ([unused(f"sensor{len(bias)}", values.dims)], str(self.dim) if merges else None)
        return Sensors(
            dim,
            self.labels,
            xr.Variable(dims, bias),
            xr.Variable(dims, spread),
            self.data.get_index(self.dim).dtype.kind in "iu",
            self.is_positive,
        )


def refuse_mask_by_sensor(mask: Any, data: Any, dim: Hashable) -> None:
    """A mask says where the merged field is analysed, and that has no sensors."""
    for own in mask.values() if isinstance(mask, Mapping) else [mask]:
        if dim in getattr(named(own, data), "dims", ()):
            raise ValueError(
                f"mask has the dimension {dim!r}, but it applies to the merged field. To leave out "
                "values of single sensors, make them gaps, as in da.where(good). Otherwise give "
                f"one mask for all, as in mask.any({dim!r})."
            )


def _biases(sensors: Sequence[xr.Variable], orders: dict[Hashable, Array]) -> Array:
    """From values at the same place and time, or failing that, from neighbours."""
    count, mean, variance = np.zeros((3, len(sensors), len(sensors)))
    found = biases(count, mean, variance)
    for dim in (None, *orders):
        if not np.isnan(found).any():
            break
        for one, other in combinations(range(len(sensors)), 2):
            if dim is None or (
                np.isnan(found[[one, other]]).any() and count[one, other] < FEWEST_PAIRS
            ):
                pair = _compared(sensors[one], sensors[other], dim, orders)
                if dim is None and FEWEST_PAIRS <= pair[0] < AMPLE_PAIRS:
                    days = _compared(sensors[one], sensors[other], next(iter(orders)), orders)
                    error = pair[2] / pair[0]
                    agrees = (days[1] - pair[1]) ** 2 <= AGREEMENT**2 * error
                    pair = days if agrees and days[2] < error * days[0] else pair
                for table, own, sign in zip((count, mean, variance), pair, (1, -1, 1), strict=True):
                    table[one, other], table[other, one] = own, sign * own
        found = biases(count, mean, variance)
    return found


def _compared(
    one: xr.Variable, other: xr.Variable, dim: Hashable, orders: dict[Hashable, Array]
) -> list[float]:
    """The count, the mean and the variance of their differences, a step apart along any `dim`."""
    change = one - other
    if dim is not None:
        one, other = (own.isel({dim: orders[dim]}) for own in (one, other))
        change = xr.Variable.concat([one - other.shift({dim: step}) for step in (-1, 1)], dim)
    change = change.astype(np.float64)
    sums = xr.Dataset({"n": change.count(), "sum": change.sum(), "squares": (change**2).sum()})
    count, total, squares = map(float, sums.compute().values())
    mean = total / max(count, 1)
    return [count, mean, max(squares / max(count, 1) - mean**2, 0)]


def _sample(values: xr.Variable, orders: dict[Hashable, Array], seen: Array) -> Array:
    """(sensor, time, ...) in order, over the times that are `seen`, with NaN between its runs."""
    time = next(iter(orders))
    rows = np.flatnonzero(seen[orders[time]])
    orders = orders | {time: orders[time][rows[0] : rows[-1] + 1]}
    sizes, breaks = {dim: len(own) for dim, own in orders.items()}, {}
    while np.prod(list(sizes.values())) > SAMPLED_VALUES and max(sizes.values()) >= 2 * RUN:
        sizes[max(sizes, key=sizes.__getitem__)] //= 2
    for axis, (dim, order) in enumerate(orders.items(), 1):
        if sizes[dim] < len(order):
            starts = np.linspace(0, len(order) - RUN, sizes[dim] // RUN).astype(np.intp)
            order, breaks[axis] = order[(starts[:, None] + np.arange(RUN)).ravel()], len(starts)
        values = values.isel({dim: order})
    found = values.values.astype(np.float64)
    for axis, count in breaks.items():
        found = np.insert(found, RUN * np.arange(1, count), np.nan, axis)
    return found
