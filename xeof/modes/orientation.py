"""Set the signs of modes by a point, a pattern or an index."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import AXES, align, place
from xeof.fields.layout import Part
from xeof.modes.fit import ModesFit
from xeof.modes.pearson import FEWEST_PAIRS

EXAMPLE = "as in orient({'lat': 38, 'lon': -26}), orient(pattern) or orient(index)"
FARTHEST = 3
"""A point may lie this many cell spacings from the nearest cell with data."""


def orient(fit: ModesFit, reference: Any, mode: Any, var: Hashable) -> ModesFit:
    """`Result.orient`."""
    modes, numbers = fit.modes, np.arange(1, fit.modes.n + 1)
    if mode is not None and not np.isin(mode, numbers).all():
        raise ValueError(f"mode={mode!r} must be from 1 to {modes.n}, as in orient(index, mode=1).")
    agreement = _agreement(fit, reference, var)
    chosen = np.isin(numbers, numbers if mode is None else mode)
    if not np.nan_to_num(agreement[chosen]).any():
        raise ValueError(
            "The reference sets no sign: it is constant, zero or missing wherever it meets the "
            f"modes. Give one that overlaps them, {EXAMPLE}."
        )
    signs = xr.Variable("mode", np.where(chosen & (agreement < 0), -1, 1).astype(np.int8))

    def signed(variable: xr.Variable) -> xr.Variable:
        return variable.copy(data=(variable * signs).data)

    modes = replace(
        modes,
        patterns=tuple(map(signed, modes.patterns)),
        vectors=tuple(map(signed, modes.vectors)),
        pcs=signed(modes.pcs),
        scores=signed(modes.scores),
        rotation=modes.rotation and replace(modes.rotation, matrix=signed(modes.rotation.matrix)),
    )
    return replace(fit, modes=modes)


def _agreement(fit: ModesFit, reference: Any, var: Hashable) -> Array:
    """For each mode, a number that is negative if it points away from the reference."""
    parts = fit.layout.parts
    if isinstance(reference, xr.Dataset):
        shared = [p for p in parts if p.name in reference.data_vars and var in (None, p.name)]
        if not shared:
            raise ValueError(
                f"The reference holds {list(reference.data_vars)}, and the result "
                f"{[part.name for part in parts]}. Give one array, as in orient(ds['index'])."
            )
        return np.sum([_with_pattern(fit, p, reference[p.name]) for p in shared], axis=0)
    if isinstance(reference, Mapping):
        return _at_point(fit, _part(fit, var), reference)
    if not isinstance(reference, xr.DataArray):
        raise TypeError(f"The reference cannot be a {type(reference).__name__}. Give it {EXAMPLE}.")
    dims = set(reference.dims) - {"mode"}
    if dims and dims <= set(fit.layout.samples.dims):
        return _with_index(fit, reference)
    named = reference.name if reference.name in [part.name for part in parts] else None
    return _with_pattern(fit, _part(fit, named if var is None else var), reference)


def _part(fit: ModesFit, var: Hashable) -> Part:
    parts = [part for part in fit.layout.parts if var in (None, part.name)]
    if len(parts) != 1:
        names = [part.name for part in fit.layout.parts]
        raise ValueError(
            f"Say which of {names} the reference is for, as in orient(reference, var={names[0]!r})."
        )
    return parts[0]


def _for_each_mode(fit: ModesFit, reference: xr.DataArray) -> xr.DataArray:
    if "mode" not in reference.dims:
        return reference.drop_vars("mode", errors="ignore").expand_dims(mode=fit.modes.n)
    if "mode" not in reference.coords:
        reference = reference.assign_coords(mode=1 + np.arange(reference.sizes["mode"]))
    return reference.reindex(mode=np.arange(1, fit.modes.n + 1))


def _with_index(fit: ModesFit, index: xr.DataArray) -> Array:
    index = _for_each_mode(fit, index).reset_coords(drop=True)
    pcs, index = xr.align(
        fit.layout.array(fit.modes.pcs, None).reset_coords(drop=True), index, join="inner"
    )
    if int(index.count()) < FEWEST_PAIRS or pcs.size < FEWEST_PAIRS * fit.modes.n:
        raise ValueError(
            "The index shares under three labels with the PCs. Give it theirs, as with "
            "index.reindex_like(result.pcs, method='nearest')."
        )
    return xr.cov(pcs, index, fit.layout.samples.dims).values


def _with_pattern(fit: ModesFit, part: Part, pattern: xr.DataArray) -> Array:
    """The inner product, with the fit's weights, over the part of the grid that both cover."""
    area, scale = fit.layout.grids[part.number], fit.removed.cell_scale[part.number]
    factor = area.variable / scale.astype(np.float64) ** 2
    weighted = fit.layout.array(fit.modes.patterns[part.number] * factor, None, fresh=True)
    pattern = _for_each_mode(fit, pattern)
    if pattern.ndim != weighted.ndim:
        raise ValueError(
            f"The reference must run along {list(part.space)} or along "
            f"{list(fit.layout.samples.dims)}, {EXAMPLE}."
        )
    if pattern.size == weighted.size:
        pattern = place(pattern, area, "The reference", area.dims, exact=True)[0]
    elif pattern.size < weighted.size:
        weighted = align(weighted, pattern, "The result", list(part.space))
    else:
        pattern = align(pattern, weighted, "The reference", list(part.space))
    return (weighted.variable * pattern.variable).sum(list(part.space)).values


def _at_point(fit: ModesFit, part: Part, point: Mapping[Hashable, Any]) -> Array:
    """The patterns at the nearest cell with data, averaged over any dimension not named."""
    area = fit.layout.grids[part.number]
    known = [name for name, coord in area.coords.items() if coord.ndim]
    known += [dim for dim in area.dims if dim not in known]
    # "lat" may stand for "latitude", and is in degrees whatever the grid's own units.
    places = dict(zip(AXES, cf.degrees(area, area.dims), strict=True))
    asked = {name: area[name] if name in known else xr.DataArray(0, name=name) for name in point}
    kinds = {name: next((k for k in AXES if cf.is_a(k, asked[name])), "") for name in point}
    axes: dict[Hashable, Any] = {name: places.get(kinds[name]) for name in point}
    axes |= {name: area[name] for name, own in axes.items() if own is None and name in known}
    if not point or any(own is None for own in axes.values()):
        raise ValueError(f"The point {dict(point)} must be given by some of {known}, {EXAMPLE}.")
    cells = {name: part.gather(own.variable.set_dims(part.space)) for name, own in axes.items()}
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
    nearest = ties[fit.layout.sites[part.number][ties].argmin()]
    found = {name: labels[nearest] for name, labels in cells.items()}
    around = distance(found)
    spacing = max(_spacings(cells, around, int(nearest)), default=np.inf)
    if not np.isfinite(away.min()) or away.min() > FARTHEST * spacing:
        shown = {name: np.asarray(value).tolist() for name, value in found.items()}
        raise ValueError(
            f"The point {dict(point)} is far from any cell with data. Give one inside the field, "
            f"as in orient({shown})."
        )
    return part.gather(fit.modes.patterns[part.number])[around == 0].mean(axis=0)


def _spacings(cells: Mapping[Hashable, Array], around: Array, centre: int) -> list[float]:
    """For each coordinate, the distance to the nearest cell that differs in it."""
    others = (around[labels != labels[centre]] for labels in cells.values())
    return [float(distances.min()) for distances in others if distances.size]
