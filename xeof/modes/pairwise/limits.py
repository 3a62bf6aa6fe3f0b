"""What LSEOF and RSEOF share on the labelled side: their limit on the size of a field."""

import math
from contextlib import suppress
from typing import Any

import xarray as xr

from xeof.fields.loading import Dims, Field, load_field, variables_of
from xeof.modes.pairwise.solver import MOST_CELLS, MOST_VALUES

FIRST_SAMPLES = 8


def most_cells(n_samples: int) -> int:
    """The limit for a record of this length."""
    return min(MOST_CELLS, MOST_VALUES // max(n_samples, 1))


def load_within_limit(
    method: str, data: xr.DataArray | xr.Dataset, dim: Dims, *options: Any
) -> Field:
    """`load_field`, but too many cells are refused, as a rule after reading only a few samples."""
    variables, dims = variables_of(data, dim)
    n_samples = math.prod(data.sizes[name] for name in dims)
    cells = 0
    if sum(variable.size for variable in variables) > most_cells(n_samples) * n_samples:
        # Land does not count, so the shape alone cannot tell. Any real fault is raised below.
        with suppress(ValueError):
            first = data.isel(dict.fromkeys(dims, slice(FIRST_SAMPLES)))
            cells = len(load_field(first, dims, *options).count)
    _check_size(method, cells, n_samples)
    field = load_field(data, dims, *options)
    _check_size(method, len(field.count), n_samples)
    return field


def _check_size(method: str, cells: int, n_samples: int) -> None:
    if cells > most_cells(n_samples):
        raise ValueError(
            f"The field has at least {cells:,} cells with data, and the limit of {method} is "
            f"{most_cells(n_samples):,} for {n_samples:,} samples, because its cost is quadratic "
            "in the cells. Use dineof, whose cost is linear, as in da.eof.dineof(n=3), or coarsen "
            "the grid."
        )
