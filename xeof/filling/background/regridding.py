"""Where the cells of a field lie on a helper's grid."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import align, flatten, unwrapped
from xeof.filling.background.scattered import interpolated, interpolation
from xeof.filling.tiles.lattice import SCATTERED

REACH = 1.3
"""How many cells a helper reaches beyond its outermost centres, as one that was trimmed must."""
MARGIN = 8
"""The cells that are kept around the field, for smoothing."""


@dataclass(frozen=True)
class Axis:
    """One dimension of a helper."""

    name: str
    """What it measures, which is the same for every helper."""
    positions: Array
    """Of each cell of the field's flattened space, in the helper's cells."""
    step: float = 0.0
    """The helper's, in the units of its labels. It is 0 if neighbours are unrelated."""
    scale: float = 0.0
    """The coarser of the helper's step and the field's."""


@dataclass(frozen=True)
class Target:
    """The grid of one variable, and the cells that a helper must cover."""

    grid: xr.DataArray
    wanted: Array
    what: str

    def flat(self, coord: xr.DataArray) -> Array:
        return flatten(coord.variable, dict(self.grid.sizes))

    def refuse(self, missed: Array, span: str) -> NoReturn:
        """Name the box of the `missed` cells."""
        dims = list(self.grid.dims)
        coords = [own for own in cf.degrees(self.grid, dims) if own is not None]
        coords = coords or [self.grid[d] for d in dims if self.grid[d].dtype.kind in "fiu"]
        box = ", ".join(_range(own.name, self.flat(own)[missed]) for own in coords)
        raise ValueError(
            f"{self.what} {span}, and misses {missed.sum():,} of the field's cells, within {box}. "
            "Give one that covers the whole field, or cut the field, as in "
            f"da.sel({dims[-1]}=slice(start, end))."
        )


def located(
    helper: xr.DataArray, dims: Sequence[Hashable], target: Target
) -> tuple[xr.DataArray, dict[Hashable, Axis]]:
    """The part of the helper around the field, with rising labels, and its space `dims`."""
    grid, dims = target.grid, list(dims)
    ours, theirs = cf.degrees(grid, list(grid.dims)), cf.degrees(helper, dims)
    found: dict[Hashable, tuple[str, xr.DataArray, xr.DataArray]] = {}
    known, places = ([own for own in pair if own is not None] for pair in (theirs, ours))
    if len(known) == 2 and set(known[0].dims) & set(known[1].dims):
        if len(places) == 2:
            helper, new = _on_places(helper, known, places, target)
            dims = [*(dim for dim in dims if dim in helper.dims and dim not in new), *new]
    else:
        for kind, have, wanted in zip(("latitude", "longitude"), theirs, ours, strict=True):
            if have is not None and wanted is not None and have.ndim == 1:
                found[have.dims[0]] = kind, have, wanted
    axes = {}
    for dim in dims:
        if dim not in found and dim not in grid.dims:
            raise ValueError(
                f"{target.what} has the dimension {dim!r}, which matches none of the field's "
                f"{list(grid.dims)}. Rename it, or choose along it, as in helper.isel({dim}=0)."
            )
        name, have, wanted = found.get(dim) or (str(dim), helper[dim], grid[dim])
        labelled = dim in found or (dim in helper.coords and dim in grid.coords)
        listed = len(places) == 2 and places[0].dims == places[1].dims == (dim,)
        listed = listed or bool(SCATTERED.fullmatch(name) or cf.UNORDERED.fullmatch(name))
        if labelled and not listed and {have.dtype.kind, wanted.dtype.kind} <= set("fiu"):
            at, axes[dim] = _axis(name, have, wanted, target)
            helper = helper.isel({dim: at})
        else:
            helper = align(helper, grid, target.what, [dim])
            step = float(not listed and not labelled)
            index = xr.DataArray(np.arange(grid.sizes[dim], dtype=np.float64), dims=[dim])
            axes[dim] = Axis(name, target.flat(index), step, step)
    return helper, dict(sorted(axes.items(), key=lambda item: item[1].name))


def _axis(
    name: str, have: xr.DataArray, wanted: xr.DataArray, target: Target
) -> tuple[Array, Axis]:
    """Which of the helper's cells to keep along a numeric axis, and the field's place on those."""
    labels, places = have.values.astype(np.float64), target.flat(wanted).astype(np.float64)
    turns = name == "longitude"
    labels, order = np.unique(unwrapped(labels) if turns else labels, return_index=True)
    step = float(np.median(np.diff(labels)))
    if turns and labels[0] + 360 - labels[-1] < 1.5 * step:
        labels, order = (labels + 360 * np.arange(-1, 3)[:, None]).ravel(), np.tile(order, 4)
        places[np.isfinite(places)] = unwrapped(places[np.isfinite(places)])
    elif turns:
        middle = (labels[0] + labels[-1]) / 2
        places = (places - middle + 180) % 360 - 180 + middle
    own = np.diff(np.unique(places)) if wanted.ndim == 1 else np.zeros(0)
    ratio = max(1, float(np.median(own)) / step if own.size else 1)
    far = [2 * labels[0] - labels[1], *labels, 2 * labels[-1] - labels[-2]]
    positions = np.interp(places, far, np.arange(-1, len(labels) + 1))
    beyond = np.maximum((labels[0] - places) / (far[1] - far[0]), 0)
    beyond = np.maximum((places - labels[-1]) / (far[-1] - far[-2]), beyond)
    if (missed := target.wanted & (beyond > max(REACH, ratio / 2))).any():
        target.refuse(missed, f"covers {_range(have.name, have.values)}")
    # Labels that were rounded to float32 still name the same cells.
    positions = np.where(abs(positions - positions.round()) < 2e-3, positions.round(), positions)
    inside = np.nan_to_num(positions[target.wanted], nan=np.nanmean(positions))
    start = max(0, int(inside.min() - MARGIN * ratio))
    order = order[start : int(inside.max() + MARGIN * ratio) + 2]
    positions = (np.nan_to_num(positions) - start).clip(-1, len(order))
    step *= not cf.is_a("vertical", wanted)
    return order, Axis(name, positions, step, step * ratio)


def _on_places(
    helper: xr.DataArray,
    known: Sequence[xr.DataArray],
    places: Sequence[xr.DataArray],
    target: Target,
) -> tuple[xr.DataArray, list[Hashable]]:
    """A helper of a curved grid or of stations at the field's own places, and their dimensions."""
    known, places = xr.broadcast(*known), xr.broadcast(*places)
    old, new = list(known[0].dims), list(places[0].dims)
    planes, weights, covered = interpolation(
        *(np.array([own.values.ravel() for own in pair]) for pair in (known, places))
    )
    missed = target.flat(
        places[0].copy(data=~covered.reshape(places[0].shape)) & places[0].notnull()
    )
    if (missed := missed & target.wanted).any():
        target.refuse(missed, "covers " + ", ".join(_range(own.name, own.values) for own in known))
    whole = helper.variable.chunk(dict.fromkeys(old, -1)) if helper.chunks else helper.variable
    values = xr.apply_ufunc(
        interpolated,
        whole,
        kwargs={"planes": planes, "weights": weights, "axes": len(old), "shape": places[0].shape},
        input_core_dims=[old],
        output_core_dims=[new],
        exclude_dims=set(old),
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": dict(places[0].sizes)},
    )
    coords = {name: own for name, own in helper.coords.items() if not set(own.dims) & set(old)}
    labels = {dim: target.grid[dim].variable for dim in new if dim in target.grid.coords}
    return xr.DataArray(values, coords | labels), new


def _range(name: Hashable, values: Array) -> str:
    return f"{name} {np.nanmin(values):g} to {np.nanmax(values):g}"
