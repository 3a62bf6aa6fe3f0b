"""The noise of new images, taken out with the help of the few images before each."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.filling.sensors.noise import Noise


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseAfter(Noise):
    """It treats each image as the last of a short record."""

    earlier: tuple[xr.Variable, ...]
    """The values of the history and the variances of their noise, or nothing."""
    times: Array
    """Those of the history and then of the new images, as stored, in steps of the fit."""

    @classmethod
    def of(cls, noise: Noise, earlier: tuple[xr.Variable, ...], times: Array) -> Self:
        denoiser = replace(noise.denoiser, together=noise.denoiser.last)
        return cls(**vars(replace(noise, denoiser=denoiser)), earlier=earlier, times=times)

    def on_tiles(
        self, layout: Layout, part: Part, values: xr.Variable, noise: xr.Variable, work: Any
    ) -> xr.Variable:
        time, fields, found = layout.samples.dims[-1], [values, noise], []
        for number, own in enumerate(self.earlier):
            before = own.set_dims(dict(values.sizes) | {time: own.sizes[time]})
            fields[number] = xr.Variable.concat([before, fields[number]], time)
        order, recalled = np.argsort(self.times, kind="stable"), self.denoiser.recalled
        for now in range(len(order) - values.sizes[time], len(order)):
            ages = self.times[now] - self.times[order]
            rows = [*order[(ages > 0) & (ages < recalled + 0.5)][-recalled:], now]
            shape = (*layout.samples.shape[:-1], len(rows))
            times = np.tile(self.times[rows], int(np.prod(shape[:-1])))
            samples = Samples(layout.samples.dims, shape, np.arange(len(times)), times, None)
            window = [own.isel({time: rows}) for own in fields]
            short = replace(layout, samples=samples), replace(part, chunks=None)
            found.append(
                Noise.on_tiles(self, *short, window[0], window[1], work).isel({time: [-1]})
            )
        whole = xr.Variable.concat(found, time)
        return whole.chunk(part.chunks) if part.chunks else whole.compute()
