"""The motion of a filled field, as labelled maps."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import Layout, Part
from xeof.filling.flow.stage import SMALLEST_SHAPE, Flow, can_track
from xeof.filling.pipeline import Pipeline
from xeof.filling.tiles.departures import Departures
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile


def motion_of(
    pipeline: Pipeline, layout: Layout, part: Part, filled: xr.Variable
) -> dict[Hashable, xr.Variable]:
    """By the dimension of the images along which it is."""
    lattice = Lattice.of(layout, part, pipeline.tiling)
    geometry = lattice.geometry
    large = np.greater_equal(geometry.shape[1:], SMALLEST_SHAPE).all()
    if lattice.nodes is not None or not large or any(own is None for own in geometry.steps):
        raise ValueError(
            f"A flow needs {SMALLEST_SHAPE[0]} images in order of time, on a grid of at least "
            f"{SMALLEST_SHAPE[1]} by {SMALLEST_SHAPE[2]} cells. These have {part.space}."
        )
    stage = next((own for own in pipeline.stages[part.number] if isinstance(own, Flow)), Flow())
    found = {}
    for axis, dim in enumerate(list(lattice.orders)[-2:]):
        own = pipeline.on_tiles(layout, part, filled, _component, stage=stage, axis=axis)
        found[dim] = own.astype(part.dtype).where(filled.notnull())
        found[dim].attrs = {"long_name": f"motion along {dim}, in cells a step", "units": "1"}
    return found


def _component(tile: Tile, stage: Flow, axis: int) -> Array:
    """At each image, the mean of the motions before and after it."""
    if not can_track(tile):
        return np.zeros_like(tile.residual)
    between = stage.motion(tile, Departures.about(tile, stage.background, stage.power))[1][axis]
    padded = np.concatenate([between[:1], between, between[-1:]])
    return (padded[1:] + padded[:-1]) / 2
