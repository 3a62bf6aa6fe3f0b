"""Find the helpers that were made from the observations, by the marks that the gaps left in them.

Such a helper has seen the values that rehearsals hide, so they cannot judge it. An independent one
knows nothing of where the gaps lie, and fits those of another time or place just as well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Part
from xeof.fields.loading import Field
from xeof.filling.background.guide import probed
from xeof.filling.background.helper import Helper
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.tiles.lattice import Lattice

BOX_VALUES, SIDES, MOST_BOXES = 500_000, (16, 32), 3
FEWEST_ROWS, MOST_ROWS = 8, 192
SURE = 4.0
"""In standard errors: how far a mark must stand out from chance."""
LEAST_SLOPE, LEAST_CORRELATION = 0.25, 0.03
"""How strong it must be. Real clouds go with the weather, which an independent helper knows too."""
TINY = 1e-300


def dependent(field: Field, part: Part, helpers: Sequence[Helper]) -> list[int]:
    """The numbers of those that show the variable's gaps.

    Cost: one read of each, and about 50 filters of at most three boxes of 200,000 values.
    """
    layout, lattice = field.layout, Lattice.of(field.layout, part, Tiling())
    moving = [number for number, own in enumerate(helpers) if own.reading.steps]
    if not moving or layout.samples.size < FEWEST_ROWS:
        return []
    places = _places(field, part, lattice)
    cells = np.unique(np.concatenate([own[own >= 0] for own in places]))
    seen = np.isfinite(field.values.take(cells + part.start))
    total = np.append(0, np.cumsum(seen.sum(axis=1) * (~seen).sum(axis=1)))
    span = min(len(seen), MOST_ROWS)
    rows = np.argmax(total[span:] - total[:-span]) + np.arange(span)
    related = np.array([own is not None for own in lattice.geometry.steps])

    def shows_gaps(helper: Helper) -> bool:
        values = probed([helper], part.valid[cells], layout)[rows]
        for own in places:
            box, at = _Box(own >= 0, related), np.searchsorted(cells, own)
            if any(box.marks(values[:, at], seen[rows][:, at])):
                return True
        return False

    return [number for number in moving if shows_gaps(helpers[number])]


def _places(field: Field, part: Part, lattice: Lattice) -> list[Array]:
    """Boxes of (y, x) cells, or -1, where gaps come and go. Ever sparser ones span more."""
    from scipy.ndimage import uniform_filter

    size, count = field.layout.samples.size, field.count[part.cells].astype(np.float64)
    numbers = replace(part, start=0).scatter(np.arange(len(part.valid)), -1, np.intp)
    grid = lattice.maps(xr.Variable(list(part.space), numbers))
    weight = np.append(1.0 + count * (size - count), 0)[grid]
    side, found = int(np.clip((BOX_VALUES / size) ** 0.5, *SIDES)), []
    height = min(side, grid.shape[1])
    width = side**2 // height
    widest = max(grid.shape[1] // height, grid.shape[2] // width, 1)
    for stride in np.geomspace(1, widest, min(widest, MOST_BOXES)).round().astype(int).tolist():
        sparse = np.s_[:, :: stride if grid.shape[1] > side else 1, ::stride]
        density = uniform_filter(weight[sparse], (1, height, width), mode="constant")
        layer, *middle = np.unravel_index(density.argmax(), density.shape)
        y, x = np.maximum(np.subtract(middle, [height // 2, width // 2]), 0).tolist()
        found.append(grid[sparse][layer, y : y + height, x : x + width])
    return found


@dataclass(frozen=True)
class _Box:
    """Filters of (row, y, x) arrays, whose widths are in steps and cells."""

    valid: Array
    """(y, x)."""
    related: Array
    """Whether neighbours are near each other, along each of the three axes."""

    def marks(self, helper: Array, seen: Array) -> Iterator[bool]:
        """Whether the helper has each of the marks that an analysis leaves."""
        helper, seen = self.anomalies(helper), seen * self.valid.astype(np.float64)
        # A fill lacks detail in the gaps.
        fine = self.detail(_whitened(self.detail(helper, space=1)), time=0.7)
        yield self.follows(fine, self.smooth(seen, time=0.4))
        # An update of yesterday changes where observations arrive, and not where they cease.
        yield self.follows(np.diff(helper, axis=0), np.diff(seen, axis=0) / 2)
        # A weighted mean leans towards the side on which it has observations.
        yield self.leans(helper, seen)

    def follows(self, change: Array, seen: Array) -> bool:
        """Whether the log of its local variance grows with the local share that is observed."""
        variance = self.smooth(change**2, space=1)
        logs = np.log(variance + 0.05 * variance.mean(axis=0) + TINY)
        # Ice, seasons and weather systems are slower or larger than the edges of clouds.
        size = self.detail(self.anomalies(logs), space=4)
        cover = self.detail(self.anomalies(self.smooth(seen, space=1)), space=4)
        cover = self.detail(cover, time=3)
        least = max(SURE * _chance(size, cover), LEAST_SLOPE * float(np.sum(cover**2)), 1.0)
        return bool(np.sum(size * cover) > least)

    def leans(self, helper: Array, seen: Array) -> bool:
        """Whether its detail is like the error of smoothing it from the observed values alone."""

        def evened(values: Array) -> Array:
            fine = self.detail(self.detail(values, space=1), time=1)
            return fine / np.sqrt(self.smooth(fine**2, 1, 3) + TINY)

        def error(mask: Array) -> Array:
            found = self.smooth(helper * mask, 0.7, 1.5) / (self.smooth(mask, 0.7, 1.5) + 1e-3)
            return evened(found - whole)

        whole, fine = self.smooth(helper, 0.7, 1.5), evened(helper)
        others = [error(np.roll(seen, len(seen) * share // 5, axis=0)) for share in range(1, 5)]
        own = error(seen) - np.mean(others, axis=0)
        least = max(SURE * _chance(fine, own), LEAST_CORRELATION * float(np.sum(fine**2)))
        return bool(np.sum(fine * own) > least)

    def anomalies(self, values: Array) -> Array:
        return np.where(self.valid, values - values.mean(axis=0), 0)

    def smooth(self, values: Array, time: float = 0, space: float = 0) -> Array:
        from scipy.ndimage import gaussian_filter

        widths = self.related * [time, space, space]
        share = gaussian_filter(self.valid.astype(np.float64), widths[1:])
        return gaussian_filter(values, widths) * (self.valid / (share + TINY))

    def detail(self, values: Array, time: float = 0, space: float = 0) -> Array:
        """What smoothing takes away, or everything if there are no neighbours to smooth with."""
        if not (self.related * [time, space, space]).any():
            return values
        return values - self.smooth(values, time, space)


def _whitened(values: Array) -> Array:
    """With its leading modes brought down to the others, which would be lost beside them."""
    left, singular, right = np.linalg.svd(values.reshape(len(values), -1), full_matrices=False)
    typical = np.median(singular[singular >= 1e-4 * singular[0]])
    return (left * (singular / (singular + typical / 2 + TINY)) @ right).reshape(values.shape)


def _chance(one: Array, other: Array) -> float:
    """The RMS of the sum of their products over all circular shifts, by Parseval's theorem."""
    return float(np.linalg.norm(np.fft.fftn(one) * np.fft.fftn(other)) / one.size)
