"""What is known of the surroundings of each value of a tile, for the model of its error."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile, expand
from xeof.linalg.masked import pair_products

TINY = np.float32(1e-10)


@dataclass(frozen=True)
class Unknown:
    """The posterior covariances that bear on one tile, as `posterior.py` packs them."""

    coverage: Array
    """The share of each whole image that is observed."""
    images: Array
    """(row, pair)."""
    cycles: Array
    """(row, mode): the variances of the leading modes' cycles."""
    cells: Array
    """(y, x, pair + 1)."""
    terms: Sequence[int]
    """Those that `cells` is about."""


@dataclass(frozen=True)
class Features:
    """The widths of the surroundings that are looked at, in cells and in steps."""

    typical: float
    """The variance of the residuals."""
    near: float = 1
    wide: float = 3
    far: float = 9
    image: float = 27
    recent: float = 1
    lately: float = 2
    long_ago: float = 4
    cell_prior: float = 0.02
    local_prior: float = 0.03
    """The densities of observations at which a local variance is half trusted."""
    clear_image: float = 200.0
    """What a complete image tells of a mode, against the 1 that its prior does."""

    def of(
        self, tile: Tile, unknown: Unknown, wanted: Collection[str]
    ) -> Iterator[tuple[str, Array]]:
        """The `wanted` features, with their names.

        A void runs from 0 to 1 as the surroundings empty. The others are logs of variances.
        """
        density = cache(lambda cells: tile.density(0, cells))
        modes, energy = tile.maps[..., tile.n_fixed :], tile.zeroed**2
        leading = modes[..., : unknown.cycles.shape[1]]
        own = [tile.smooth(tile.mean_in_time(v), 0, self.near) for v in (energy, tile.seen)]
        usual = (own[0] + self.cell_prior * self.typical) / (own[1] + self.cell_prior)
        whole = (modes[None] ** 2).sum(axis=-1) + usual
        sums = tile.smooth(energy, 0, self.wide), density(self.wide) * tile.sea(self.wide)

        @cache
        def void(cells: float, steps: float = 0) -> Array:
            return 1 - np.sqrt(tile.smooth(density(cells), steps, 0))

        @cache
        def residuals(steps: float) -> Array:
            total, share = (tile.smooth(values, steps, 0) for values in sums)
            return np.log((total + self.local_prior * usual) / (share + self.local_prior))

        def size_of_image() -> Array:
            """What is seen of a stormy image says that its gaps are stormy too."""
            anomalies = expand(tile.series[:, tile.n_fixed :], modes) * tile.seen + tile.zeroed
            total = tile.smooth(anomalies**2 / whole, 0, self.image) / (tile.sea(self.image) + 1e-6)
            return np.log((total + self.local_prior) / (density(self.image) + self.local_prior))

        def unseen_modes(power: int) -> Array:
            share = (1 + self.clear_image * unknown.coverage.astype(np.float32)) ** -power
            return share[:, None, None] * (modes**2).sum(axis=-1)

        recipes: dict[str, Callable[[], Array]] = {
            "void near": lambda: void(self.near),
            "void wide": lambda: void(self.wide),
            "void far": lambda: void(self.far),
            "void recently": lambda: void(self.near, self.recent),
            "void wide and recently": lambda: void(self.wide) * void(self.near, self.recent),
            "void far and long": lambda: void(self.far, self.long_ago),
            "void always": lambda: 1 - np.sqrt(tile.mean_in_time(density(self.near))),
            "residuals of the cell": lambda: np.log(usual),
            "residuals nearby": lambda: residuals(0),
            "residuals lately": lambda: residuals(self.lately),
            "unrest": lambda: residuals(self.lately) - np.float32(np.log(self.typical)),
            "size of the image": size_of_image,
            "variance of the cell": lambda: np.log(whole),
            # Only older saved models ask for the next three.
            "modes": lambda: np.log((modes[None] ** 2).mean(axis=-1) + self.typical),
            "unknown modes": lambda: np.log(unseen_modes(1) + usual),
            "empty image": lambda: np.log(unseen_modes(2) + TINY),
            "image posterior": lambda: _log(_of_images(unknown.images, leading)),
            "cycle posterior": lambda: _log(expand(unknown.cycles, leading**2) * void(self.far)),
            "cell posterior": lambda: _log(_of_cells(unknown, tile.series)),
        }
        return ((name, recipe()) for name, recipe in recipes.items() if name in wanted)


def _of_images(covariances: Array, modes: Array) -> Array:
    pairs = pair_products(modes.reshape(-1, modes.shape[2]).T)
    return (covariances @ pairs).reshape(-1, *modes.shape[:2])


def _of_cells(unknown: Unknown, series: Array) -> Array:
    pairs = pair_products(series[:, unknown.terms].T).T
    return expand(np.pad(pairs, [(0, 0), (0, 1)], constant_values=1), unknown.cells)


def _log(variances: Array) -> Array:
    return np.log(np.maximum(variances, TINY))
