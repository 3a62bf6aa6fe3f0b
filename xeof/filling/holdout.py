"""Choose the cells that settings are tuned on, and the values that are hidden to score them.

All draws follow the order of sorted labels, so they do not depend on how the field is stored.
"""

import numpy as np

from xeof.engine import Array

CLOUD_SHARE = 0.12
RANDOM_SHARE = 0.05
FEWEST_POINTS = 30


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


def random_points(seen: Array, site: Array, share: float, rng: np.random.Generator) -> Array:
    """Hide a share of the observations at random, but never the last one of a cell."""
    sites, column = np.unique(site, return_inverse=True)
    draw = rng.random((len(seen), len(sites)), dtype=np.float32)[:, column]
    draw[~seen] = -1
    spare = seen & (draw < draw.max(axis=0))
    draws = draw[spare]
    if not draws.size:
        return spare
    wanted = max(share * seen.sum(), min(FEWEST_POINTS, 0.1 * seen.sum()))
    last = min(int(wanted), draws.size - 1)
    return spare & (draw <= np.partition(draws, last)[last])


def given_points(seen: Array, cells: Array, rows: Array, columns: Array) -> Array:
    """Hide the values at (`rows`, `columns`) of a matrix, of which `seen` has the `cells`."""
    position = np.full(max(cells.max(), columns.max(initial=0)) + 1, len(cells))
    position[cells] = np.arange(len(cells))
    held = np.zeros((len(seen), len(cells) + 1), dtype=bool)
    held[rows, position[columns]] = True
    held = held[:, :-1] & seen
    return held & (seen & ~held).any(axis=0)


def clouds(seen: Array, site: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Make `count` holdouts, each by laying the gaps of some images over others.

    Single pixels are easy to guess from their neighbours, and would favour too many modes. The
    holdouts take turns through the images. Random points stand in where the gaps are too few.
    """
    n_samples = len(seen)
    wanted = CLOUD_SHARE * seen.sum()
    queue = rng.permutation(n_samples)
    holdouts = []
    for _ in range(count):
        donors = (queue + rng.integers(1, n_samples, n_samples)) % n_samples
        hidden = seen[queue] & ~seen[donors]
        used = int(np.searchsorted(np.cumsum(hidden.sum(axis=1)), wanted)) + 1
        held = np.zeros_like(seen)
        held[queue[:used]] = hidden[:used]
        queue = np.roll(queue, -used)
        held &= (seen & ~held).any(axis=0)
        if held.sum() < max(wanted / 10, FEWEST_POINTS):
            held |= random_points(seen & ~held, site, RANDOM_SHARE, rng)
        holdouts.append(held)
    return holdouts


def clouds_over_all(seen: Array, site: Array, rows: Array, rng: np.random.Generator) -> Array:
    """A holdout for each of the images `rows`, from the gaps of another."""
    donors = (rows + rng.integers(1, len(seen), len(rows))) % len(seen)
    held = seen[rows] & ~seen[donors]
    if held.sum() < FEWEST_POINTS:
        sites, column = np.unique(site, return_inverse=True)
        held |= seen[rows] & (rng.random((len(rows), len(sites))) < CLOUD_SHARE)[:, column]
    return held


def runs(size: int, at_end: bool, rng: np.random.Generator) -> Array:
    """Which of `size` images to hide whole: a fifth of them in one run, and some single ones.

    A run at the end of the record stands for a later period.
    """
    hidden = np.zeros(size, dtype=bool)
    hidden[rng.choice(size, size // 10, replace=False)] = True
    length = max(1, size // 5)
    start = size - length if at_end else rng.integers(max(1, size - 2 * length))
    hidden[start : start + length] = True
    return hidden
