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
    for number in range(grid.min(), grid.max() + 1):
        own, present = usable & (grid == number), np.zeros(site.max() + 1, bool)
        present[site[own]] = True
        sites = np.flatnonzero(present)
        if len(sites) > count:
            strata = np.arange(count + 1) * len(sites) // count
            present[:] = False
            present[sites[rng.integers(strata[:-1], strata[1:])]] = True
        cells = np.flatnonzero(own & present[site])
        chosen.append(cells[np.argsort(site[cells], kind="stable")])
    return np.concatenate(chosen)


def sample_areas(area: Array, grid: Array, cells: Array) -> Array:
    """The areas of the sampled cells, scaled so that each grid keeps its share of the weight."""
    own = grid[cells]
    whole = np.array([area @ (grid == number) for number in range(own.max(initial=0) + 1)])
    return area[cells] * whole[own] / np.bincount(own, area[cells])[own]
