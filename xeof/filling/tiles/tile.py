"""A (time, y, x) piece of one variable, with the EOF estimate of it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from xeof.engine import Array
from xeof.engine.kernels import even_ranges
from xeof.linalg.masked import split_gaps

Positions = tuple[Array | None, ...]
"""Along time, y and x: each point's place in typical steps, or None if it has no neighbours."""

FAR = 1e6
"""A step across which nothing is correlated."""
BAND = 32


@dataclass(frozen=True)
class Tile:
    """All values are in units of the variable's typical anomaly, in float32."""

    residual: Array
    """The observations minus the EOF estimate, with NaN for gaps."""
    series: Array
    maps: Array
    """(y, x, term), with 0 outside `valid`. The EOF estimate is the sum of series x maps."""
    n_fixed: int
    """The number of leading terms that are the baseline and not modes."""
    valid: Array
    positions: Positions
    added: Array | None = None
    """What earlier stages have added to the EOF estimate."""
    levels: tuple[Tile, ...] = ()
    """The same place at the levels next to this one, for a stage that needs them."""

    @classmethod
    def of(
        cls,
        values: Array,
        series: Array,
        maps: Array,
        n_fixed: int,
        unit: float,
        positions: Positions,
    ) -> Tile:
        """From values in any units, and `maps` that are NaN at cells to be left out."""
        residual = values - expand(series.astype(values.dtype), maps.astype(values.dtype))
        residual /= unit
        series, scaled = series.astype(np.float32), np.nan_to_num(maps / unit).astype(np.float32)
        valid = ~np.isnan(maps[..., 0])
        return cls(
            residual.astype(np.float32, copy=False), series, scaled, n_fixed, valid, positions
        )

    @cached_property
    def _split(self) -> tuple[Array, Array]:
        return split_gaps(self.residual)

    @property
    def zeroed(self) -> Array:
        return self._split[0]

    @property
    def seen(self) -> Array:
        return self._split[1]

    @cached_property
    def completed(self) -> Array:
        """The residuals, with the estimate of the earlier stages in the gaps."""
        return self.zeroed if self.added is None else self.zeroed + self.added * (1 - self.seen)

    @property
    def steps(self) -> Array:
        """From each image to the next."""
        times = self.positions[0]
        return np.full(len(self.series) - 1, FAR) if times is None else np.diff(times)

    def part(self, box: tuple[slice, ...]) -> Tile:
        """A (time, y, x) box of it."""
        places = (
            None if own is None else own[at] for own, at in zip(self.positions, box, strict=True)
        )
        return Tile(
            self.residual[box],
            self.series[box[0]],
            self.maps[box[1:]],
            self.n_fixed,
            self.valid[box[1:]],
            tuple(places),
            None if self.added is None else self.added[box],
        )

    def smooth(self, values: Array, steps: float, cells: float) -> Array:
        """A Gaussian mean of the given widths. `values` may have one time step."""
        for axis, width in enumerate((steps, cells, cells)):
            places = self.positions[axis]
            if places is not None and width and values.shape[axis] > 1:
                values = _banded(_bands(tuple(places.tolist()), width), values, axis)
        return values

    def mean_in_time(self, values: Array) -> Array:
        """The mean over the tile's times, unless its images must be treated one by one."""
        return values if self.positions[0] is None else values.mean(axis=0, keepdims=True)

    def sea(self, cells: float) -> Array:
        """The share of the cells nearby that are valid."""
        return self.smooth(self.valid[None].astype(np.float32), 0, cells)

    def density(self, steps: float, cells: float) -> Array:
        """The share of the valid cells nearby that was observed."""
        return self.smooth(self.seen, steps, cells) / (self.sea(cells) + 1e-6)


def expand(series: Array, maps: Array) -> Array:
    """(time, term) and (y, x, term) as the sum over terms, (time, y, x)."""
    flat = maps.reshape(maps.shape[0] * maps.shape[1], maps.shape[2])
    return (series @ flat.T).reshape(len(series), *maps.shape[:2])


def along(matrix: Array, values: Array, axis: int) -> Array:
    """Apply a matrix along time, y or x, which are `axis` 0, 1 and 2."""
    if axis == 0:
        return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
    if axis == 1:
        return matrix @ values
    return (values.reshape(-1, values.shape[-1]) @ matrix.T).reshape(*values.shape[:-1], -1)


@lru_cache(256)
def _bands(places: tuple[float, ...], width: float) -> list[tuple[slice, slice, Array]]:
    """The matrix of a Gaussian mean, as the rows, columns and values of blocks that are not 0."""
    weights = gaussian(np.array(places), width)
    weights /= weights.sum(axis=1, keepdims=True)
    is_narrow, found = np.count_nonzero(weights) < weights.size / 3, []
    for rows in even_ranges(len(places), max(1, len(places) // BAND) if is_narrow else 1):
        first, last = np.flatnonzero(weights[rows].any(axis=0))[[0, -1]]
        found.append((rows, slice(first, last + 1), weights[rows, first : last + 1].copy()))
    return found


def _banded(bands: list[tuple[slice, slice, Array]], values: Array, axis: int) -> Array:
    """`along` for a matrix in `_bands`."""
    out = np.empty(values.shape, np.result_type(values, np.float32))
    times, _, nx = values.shape
    source, target = (
        (own.reshape(times, -1), own, own.reshape(-1, nx).T)[axis] for own in (values, out)
    )
    for rows, columns, weights in bands:
        np.matmul(weights, source[..., columns, :], out=target[..., rows, :])
    return out


def gaussian(places: Array, width: float) -> Array:
    """exp(-d^2 / 2 width^2) for each pair of places."""
    exponent = 0.5 * ((places[:, None] - places) / width) ** 2
    # Subnormal numbers would slow the products a hundredfold.
    return np.where(exponent < 12, np.exp(-np.minimum(exponent, 12)), 0).astype(np.float32)


def shifted(values: Array, axis: int, lag: int, places: Array) -> tuple[Array, Array]:
    """The two ends of all pairs that are `lag` steps apart. The second is NaN where uneven."""
    lead = (slice(None),) * axis
    first, second = values[(*lead, slice(None, -lag))], values[(*lead, slice(lag, None))]
    even = np.abs(places[lag : values.shape[axis]] - places[: first.shape[axis]] - lag) <= lag / 2
    if not even.all():
        second = np.where(even.reshape(-1, *(1,) * (2 - axis)), second, np.float32(np.nan))
    return first, second
