"""The PCs that a reconstruction is asked to use."""

from typing import Any

import numpy as np
import xarray as xr


def chosen_pcs(state: xr.Dataset, n: Any, pcs: Any) -> tuple[xr.DataArray, int]:
    """The arguments of `reconstruct`, checked: PCs along `mode`, and the last mode to use."""
    last = state.sizes["mode"]
    if isinstance(n, xr.DataArray):
        n, pcs = None, n
    pcs = state["pcs"] if pcs is None else pcs
    if not isinstance(pcs, xr.DataArray):
        raise TypeError("pcs must be a DataArray, as in reconstruct(result.project(other)).")
    if "mode" in pcs.coords and "mode" not in pcs.dims:
        pcs = pcs.expand_dims("mode")
    numbers = pcs.indexes.get("mode")
    if numbers is None or not numbers.is_unique or not numbers.isin(state["mode"].values).all():
        raise ValueError(
            f"pcs needs a 'mode' coordinate with distinct numbers from 1 to {last}, as in "
            "reconstruct(pcs=result.pcs.sel(mode=[1, 3]))."
        )
    scores = state["scores"].sel(mode=numbers.values)
    if pcs.name == "scores" and pcs.sizes == scores.sizes and pcs.broadcast_equals(scores):
        raise ValueError(
            "These are scores, and reconstruct takes PCs, which are scores / sqrt(variance). Give "
            "those, as in reconstruct(result.pcs)."
        )
    whole = isinstance(n, int | np.integer) and not isinstance(n, bool)
    if n is not None and not (whole and 0 <= n <= last):
        raise ValueError(f"n={n!r} must be from 0 to {last}, as in reconstruct(n=1).")
    return pcs, last if n is None else int(n)
