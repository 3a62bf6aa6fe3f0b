"""Set the signs of modes by a point, a pattern or an index."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.anomalies import sorted_cells
from xeof.fields.grid import align
from xeof.fields.layout import Part
from xeof.fields.matching import AXES, onto_grid
from xeof.files.saved import Stored
from xeof.modes.pearson import FEWEST_PAIRS
from xeof.modes.rotation import AnyResult

if TYPE_CHECKING:
    from xeof.modes.result import Result

EXAMPLE = "as in orient({'lat': 38, 'lon': -26}), orient(pattern) or orient(index)"
FARTHEST = 3
"""A point may lie this many cell spacings from the nearest cell with data."""


def orient(result: AnyResult, reference: Any, mode: Any, var: Hashable) -> AnyResult:
    """`Result.orient`."""
    numbers = result.state["mode"].values
    if mode is not None and not np.isin(mode, numbers).all():
        raise ValueError(
            f"mode={mode!r} must be from 1 to {result.n}, as in orient(index, mode=1)."
        )
    if isinstance(reference, Stored):
        reference = getattr(reference, "patterns", reference)
    agreement = _agreement(result, reference, var)
    chosen = np.isin(numbers, numbers if mode is None else mode)
    if not np.nan_to_num(agreement[chosen]).any():
        raise ValueError(
            "The reference sets no sign: it is constant, zero or missing wherever it meets the "
            f"modes. Give one that overlaps them, {EXAMPLE}."
        )
    signs = xr.Variable("mode", np.where(chosen & (agreement < 0), -1, 1).astype(np.int8))
    names = [name + part.suffix for name in ("patterns", "vectors") for part in result.layout.parts]
    names += ["pcs", "scores"] + ["rotation"] * ("rotation" in result.settings)
    signed = {name: result.state.variables[name] for name in names}
    return result.replaced({name: v.copy(data=(v * signs).data) for name, v in signed.items()})


def _agreement(result: Result, reference: Any, var: Hashable) -> Array:
    """For each mode, a number that is negative if it points away from the reference."""
    parts = result.layout.parts
    if isinstance(reference, xr.Dataset):
        shared = [p for p in parts if p.name in reference.data_vars and var in (None, p.name)]
        if not shared:
            raise ValueError(
                f"The reference holds {list(reference.data_vars)}, and the result "
                f"{[part.name for part in parts]}. Give one array, as in orient(ds['index'])."
            )
        return np.sum([_with_pattern(result, p, reference[p.name]) for p in shared], axis=0)
    if isinstance(reference, Mapping):
        return _at_point(result, _part(result, var), reference)
    if not isinstance(reference, xr.DataArray):
        raise TypeError(f"The reference cannot be a {type(reference).__name__}. Give it {EXAMPLE}.")
    dims = set(reference.dims) - {"mode"}
    if dims and dims <= set(result.layout.samples.dims):
        return _with_index(result, reference)
    named = reference.name if reference.name in [part.name for part in parts] else None
    return _with_pattern(result, _part(result, named if var is None else var), reference)


def _part(result: Result, var: Hashable) -> Part:
    parts = [part for part in result.layout.parts if var in (None, part.name)]
    if len(parts) != 1:
        names = [part.name for part in result.layout.parts]
        raise ValueError(
            f"Say which of {names} the reference is for, as in orient(reference, var={names[0]!r})."
        )
    return parts[0]


def _for_each_mode(result: Result, reference: xr.DataArray) -> xr.DataArray:
    if "mode" not in reference.dims:
        return reference.drop_vars("mode", errors="ignore").expand_dims(mode=result.n)
    if "mode" not in reference.coords:
        reference = reference.assign_coords(mode=1 + np.arange(reference.sizes["mode"]))
    return reference.reindex(mode=result.state["mode"].values)


def _with_index(result: Result, index: xr.DataArray) -> Array:
    index = _for_each_mode(result, index).reset_coords(drop=True)
    pcs, index = xr.align(result.pcs.reset_coords(drop=True), index, join="inner")
    if int(index.count()) < FEWEST_PAIRS or pcs.size < FEWEST_PAIRS * result.n:
        raise ValueError(
            "The index shares under three labels with the PCs. Give it theirs, as with "
            "index.reindex_like(result.pcs, method='nearest')."
        )
    return xr.cov(pcs, index, result.layout.samples.dims).values


def _with_pattern(result: Result, part: Part, pattern: xr.DataArray) -> Array:
    """The inner product, with the fit's weights, over the part of the grid that both cover."""
    state = result.state
    area, scale = (state[name + part.suffix] for name in ("cell_weight", "cell_scale"))
    weighted = state["patterns" + part.suffix] * (area / scale.astype(np.float64) ** 2)
    pattern = _for_each_mode(result, pattern)
    if pattern.ndim != weighted.ndim:
        raise ValueError(
            f"The reference must run along {list(part.space)} or along "
            f"{list(result.layout.samples.dims)}, {EXAMPLE}."
        )
    if pattern.size == weighted.size:
        pattern = onto_grid(pattern, area)[0]
    elif pattern.size < weighted.size:
        weighted = align(weighted, pattern, "The result", list(part.space))
    else:
        pattern = align(pattern, weighted, "The reference", list(part.space))
    return (weighted.variable * pattern.variable).sum(list(part.space)).values


def _at_point(result: Result, part: Part, point: Mapping[Hashable, Any]) -> Array:
    """The patterns at the nearest cell with data, averaged over any dimension not named."""
    area = result.state["cell_weight" + part.suffix]
    known = [name for name, coord in area.coords.items() if coord.ndim]
    known += [dim for dim in area.dims if dim not in known]
    if not point or not set(point) <= set(known):
        raise ValueError(f"The point {dict(point)} must be given by some of {known}, {EXAMPLE}.")
    cells = {name: part.gather(area[name].variable.set_dims(part.space)) for name in point}
    kinds = {name: next((k for k in AXES if cf.is_a(k, area[name])), None) for name in point}
    north = next((float(point[name]) for name in point if kinds[name] == "latitude"), 0)

    def distance(target: Mapping[Hashable, Any]) -> Array:
        squares = np.zeros(len(part.valid))
        for name, labels in cells.items():
            if labels.dtype.kind not in "fiu":
                squares[labels != target[name]] = np.inf
                continue
            offset = labels.astype(np.float64) - float(target[name])
            if kinds[name] == "longitude":
                offset = ((offset + 180) % 360 - 180) * np.cos(np.deg2rad(north))
            squares += offset**2
        return np.sqrt(np.nan_to_num(squares, nan=np.inf, posinf=np.inf))

    away = distance(point)
    ties = np.flatnonzero(away <= away.min() * (1 + 1e-6))
    nearest = ties[sorted_cells(result.layout, result.state)[part.cells][ties].argmin()]
    place = {name: labels[nearest] for name, labels in cells.items()}
    around = distance(place)
    spacing = max(_spacings(cells, around, nearest), default=np.inf)
    if not np.isfinite(away.min()) or away.min() > FARTHEST * spacing:
        shown = {name: np.asarray(value).tolist() for name, value in place.items()}
        raise ValueError(
            f"The point {dict(point)} is far from any cell with data. Give one inside the field, "
            f"as in orient({shown})."
        )
    return part.gather(result.state["patterns" + part.suffix])[around == 0].mean(axis=0)


def _spacings(cells: Mapping[Hashable, Array], around: Array, centre: int) -> list[float]:
    """For each coordinate, the distance to the nearest cell that differs in it."""
    others = (around[labels != labels[centre]] for labels in cells.values())
    return [float(distances.min()) for distances in others if distances.size]
