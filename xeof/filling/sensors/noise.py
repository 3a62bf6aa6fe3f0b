"""The noise of one variable's observations, taken out of them tile by tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array, PerValue, blend, hold
from xeof.engine.tiles import Window
from xeof.fields.layout import Layout, Part
from xeof.filling.sensors.denoising import Denoiser, Piece
from xeof.filling.tiles.geometry import Geometry, Tiling
from xeof.filling.tiles.lattice import Lattice

FITTED_VALUES = 400_000
FEWEST_FOR_A_MEAN = 20
"""With fewer observations of the typical cell, its mean is left to the covariance."""


@dataclass(frozen=True, eq=False)
class Noise:
    """All values are in the units of the analysis."""

    denoiser: Denoiser
    noise_mean: xr.Variable
    """(*space): what the covariance is taken about."""
    unit: float
    tiling: Tiling

    @classmethod
    def fit(
        cls, layout: Layout, part: Part, values: xr.Variable, noise: xr.Variable, seed: int
    ) -> Self:
        """From the observations, and the variances of their noise."""
        dims, space, tiling = layout.samples.dims, list(part.space), Tiling()
        count = values.count(dims).compute()
        weight = (1 / (noise + 1e-3 * float(noise.mean()) + 1e-30)).where(values.notnull())
        weight = weight / float(weight.mean())
        mean = xr.Variable((), float(values.mean())).set_dims(part.space)
        if np.median(count.values[count.values > 0]) >= FEWEST_FOR_A_MEAN:
            for _ in range(2):
                # A cell that is seen in one season more than another must not take on its level.
                image = (values - mean).mean(space).compute()
                own = ((values - image) * weight).sum(dims) / weight.sum(dims).where(count > 0)
                mean = own.compute().fillna(mean)
        mean = xr.Variable(mean.dims, mean.values.astype(part.dtype), part.described("mean of {}"))
        unit = float((values - mean).std()) or 1.0
        lattice = Lattice.of(layout, part, tiling)
        fields = [lattice.field(own, np.nan) for own in _scaled(values, noise, mean, unit)]
        return cls(Denoiser.fit(_pieces(lattice, count, *fields), seed), mean, unit, tiling)

    def estimate(
        self, layout: Layout, part: Part, values: xr.Variable, noise: xr.Variable
    ) -> xr.Variable:
        """The best estimate at each observation."""
        found = self.on_tiles(layout, part, values, noise, _estimate).astype(part.dtype)
        found = (found * self.unit + self.noise_mean).where(noise > 0, values)
        return found.copy(data=hold(found.data))

    def evened(self, values: xr.Variable, noise: xr.Variable, best: xr.Variable) -> xr.Variable:
        """What a fill may treat alike: precise values as they are, and others near their `best`."""
        precise = self.denoiser.precise * self.unit**2
        return best + (values - best) * (precise / noise.clip(precise))

    def error(
        self,
        layout: Layout,
        part: Part,
        values: xr.Variable,
        noise: xr.Variable,
        in_gaps: xr.Variable,
    ) -> xr.Variable:
        """The standard error against the truth, given that of a fill against precise values."""
        variance = self.on_tiles(layout, part, values, noise, _variance).astype(part.dtype)
        filled = ((in_gaps / self.unit) ** 2 - self.denoiser.precise).clip(0)
        return (filled + variance.clip(0)) ** 0.5 * self.unit

    def on_tiles(
        self, layout: Layout, part: Part, values: xr.Variable, noise: xr.Variable, work: Any
    ) -> xr.Variable:
        """The blend of `work` on the scaled values and variances."""
        lattice = Lattice.of(layout, part, self.tiling)
        values, noise = _scaled(values, noise, self.noise_mean, self.unit)
        fields = {"values": values, "noise": noise}
        operands = {name: PerValue(lattice.field(own, np.nan)) for name, own in fields.items()}
        kernel = partial(work, self.denoiser, lattice.geometry)
        return lattice.variable(blend(lattice.geometry.tiles(), kernel, operands))


def _scaled(
    values: xr.Variable, noise: xr.Variable, mean: xr.Variable, unit: float
) -> list[xr.Variable]:
    pair = (values - mean) / unit, (noise**0.5 / unit).where(values.notnull()) ** 2
    return [own.astype(np.float32) for own in pair]


def _estimate(
    denoiser: Denoiser, geometry: Geometry, windows: Sequence[Window], values: Array, noise: Array
) -> Array:
    if np.isnan(values).all():
        return np.zeros_like(values)
    positions = geometry.positions(windows)
    return denoiser.estimate(values, noise / denoiser.unrest(values, noise, positions), positions)


def _variance(
    denoiser: Denoiser, geometry: Geometry, windows: Sequence[Window], values: Array, noise: Array
) -> Array:
    positions = geometry.positions(windows)
    unrest = denoiser.unrest(values, noise, positions)
    return denoiser.variance(noise / unrest, positions) * unrest


def _pieces(lattice: Lattice, count: xr.Variable, values: Any, noise: Any) -> list[Piece]:
    """Some tiles that hold data, spread over the field."""
    tiles, counts = lattice.geometry.tiles(64, 48, overlap=False), lattice.maps(count)
    seen = np.asarray(np.isfinite(values).any(axis=(2, 3)))

    def box(windows: Sequence[Window]) -> tuple[slice, ...]:
        return tuple(slice(own.start, own.start + len(own.taper)) for own in windows)

    def amount(windows: Sequence[Window]) -> float:
        layer, time, y, x = box(windows)
        return float(counts[layer, y, x].clip(0).sum() * seen[layer, time].mean())

    every = list(map(tiles.windows, tiles.keys))
    amounts, size = np.cumsum(list(map(amount, every))), np.prod([len(w.taper) for w in every[0]])
    wanted = max(4, FITTED_VALUES // size)
    chosen = np.unique(np.searchsorted(amounts, (np.arange(wanted) + 0.5) / wanted * amounts[-1]))
    positions = lattice.geometry.positions
    return [
        (np.asarray(values[box(at)][0]), np.asarray(noise[box(at)][0]), positions(at))
        for at in (every[number] for number in chosen)
    ]
