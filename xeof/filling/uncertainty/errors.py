"""The standard error of every value of a filled field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, PerCell, PerSample
from xeof.fields.layout import Layout, Part
from xeof.filling.pipeline import Pipeline
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.posterior import ImageCovariances
from xeof.filling.uncertainty.variance import Variance

COMMENT = (
    "How far a filled value may lie from what would have been observed. It is 0 at observations, "
    "which are kept as they are: sensor error is not estimated."
)


@dataclass(frozen=True, eq=False)
class UnknownMaps:
    """What the observations leave unknown of each cell of one variable."""

    terms: Sequence[int]
    cell_covariance: xr.Variable
    """(pair + 1, *space): that of the coefficients of those terms, and the others' variance."""
    constant_variance: xr.Variable
    """(*space): that of a cell which is filled with the one value that it has always shown."""


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Of one variable."""

    variance: Variance
    maps: UnknownMaps | None

    def error(
        self,
        pipeline: Pipeline,
        layout: Layout,
        part: Part,
        observed: xr.Variable,
        was_filled: xr.Variable,
        coverage: Array,
        images: ImageCovariances,
    ) -> xr.Variable:
        """The standard error where a value was filled, 0 where it was observed, else NaN."""
        cells: dict[str, Any] = {"cells": np.zeros(0), "terms": ()}
        if self.maps is not None:
            own = Lattice.of(layout, part, pipeline.tiling).maps(self.maps.cell_covariance)
            cells = {"cells": PerCell(np.nan_to_num(own).astype("f4")), "terms": self.maps.terms}
        rows: dict[str, Any] = {
            "coverage": coverage,
            "images": images.modes,
            "cycles": images.cycles,
        }
        rows = {name: PerSample(values) for name, values in rows.items()}
        variance = pipeline.on_tiles(
            layout, part, observed, _variance, model=self.variance, **rows, **cells
        )
        if self.maps is not None:
            variance = variance + self.maps.constant_variance.compute()
        unit = pipeline.lowrank.units[part.number]
        error = variance.copy(data=np.sqrt(variance.data).astype(part.dtype) * unit)
        return described((error * was_filled).where(was_filled | (observed == observed)), part)


def described(error: xr.Variable, part: Part) -> xr.Variable:
    error.attrs = part.described("standard error of {}") | {"comment": COMMENT}
    return error


def _variance(tile: Tile, model: Variance, **unknown: Any) -> Array:
    return model.predict(tile, Unknown(**unknown)) * tile.valid
