"""Choose a sample of the cells, in the order of sorted labels so that storage cannot sway it."""

import numpy as np

from xeof.engine import Array


def sample_cells(
    usable: Array, grid: Array, site: Array, count: int, rng: np.random.Generator
) -> Array:
    """Indices of about `count` usable cells of each grid, spread evenly over its sorted sites.

    Variables on one grid share site numbers, and are sampled at the same places.
    """
    chosen = []
    for number in np.unique(grid):
        cells = np.flatnonzero(usable & (grid == number))
        sites = np.flatnonzero(np.bincount(site[cells]))
        if len(sites) > count:
            strata = np.arange(count + 1) * len(sites) // count
            cells = cells[np.isin(site[cells], sites[rng.integers(strata[:-1], strata[1:])])]
        chosen.append(cells[np.argsort(site[cells], kind="stable")])
    return np.concatenate(chosen)


def sample_areas(area: Array, grid: Array, cells: Array) -> Array:
    """The areas of the sampled cells, scaled so that each grid keeps its share of the weight."""
    own = grid[cells]
    return area[cells] * np.bincount(grid, area)[own] / np.bincount(own, area[cells])[own]
