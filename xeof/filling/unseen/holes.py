"""Which cells are to be filled though never observed, and holdouts in their shapes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.loading import Field, boolean, named
from xeof.keywords import by_variable

SINGLE_CELLS, MOST_HIDDEN = 0.02, 0.4


def unseen_cells(field: Field, domain: Any) -> list[xr.Variable | None]:
    """For each variable, those that the keyword `domain` names and the mask ever lets in."""
    layout, found = field.layout, []
    given = by_variable(domain, "domain", layout.names)
    for part, source, own in zip(layout.parts, field.sources, given, strict=True):
        cells = ~part.analysed
        if own is None or isinstance(own, bool | np.bool_):
            cells = cells & bool(own)
        else:
            flags = boolean(named(own, field.data), source.data, "domain")
            single = [dim for dim in layout.samples.dims if flags.sizes.get(dim) == 1]
            if not set((flags := flags.squeeze(single)).dims) <= set(part.space):
                raise ValueError(
                    f"domain must be a map along {list(part.space)}, and has {list(flags.dims)}. "
                    "Give one, as in domain=ds['sea'] == 1. For one that moves, add a mask."
                )
            cells = cells & flags.compute()
        if source.mask is not None and cells.any():
            cells = cells & source.mask.any(set(source.mask.dims) - set(part.space)).compute()
        cells.attrs = {"long_name": "whether the cell is filled though never observed"}
        found.append(cells if cells.any() else None)
    return found


def depth_of(valid: Array, known: Array) -> float:
    """How many cells the deepest of the `valid` ones lies from any that is `known`."""
    from scipy.ndimage import distance_transform_edt

    return float(distance_transform_edt(~known)[valid].max())


def holes_like(holes: Array, known: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Masks of `known` cells: the `holes` mirrored or moved, and some single cells."""
    half = tuple(size // 2 for size in holes.shape)
    moved = [holes[::-1], holes[:, ::-1], holes[::-1, ::-1], np.roll(holes, half, (0, 1))]
    moved = [own & known for own in moved]
    # The nearer to a fifth of the cells the better: enough to score, and enough to krige from.
    moved.sort(key=lambda own: abs(own.sum() - known.sum() / 5))
    for own in moved[:count]:
        along = np.cumsum(own.T).reshape(own.T.shape).T
        single = rng.random(own.shape) < max(SINGLE_CELLS, min(0.15, 10 / max(known.sum(), 1)))
        yield (own & (along <= MOST_HIDDEN * known.sum())) | (single & known)
