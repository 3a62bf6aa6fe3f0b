"""The area or the volume of each cell, as given or as the grid implies."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.cf import rules
from xeof.fields.grid import align, flatten, label_order, unwrapped

EXAMPLE = "as in weights=np.cos(np.deg2rad(da.lat)).clip(0), 'auto' or None"
EVEN_SPACING = 0.01
"""Steps that differ by less than this share are even, and differ only by rounding."""
HALO = 3
"""A model may repeat this many rows or columns at the edges of its grid."""


def cell_areas(data: xr.DataArray, seen: xr.Variable, weights: Any) -> tuple[Array, str]:
    """An area for each cell of `seen`, which is True at those with data, and where it is from."""
    source, space = "as given", dict(seen.sizes)
    if isinstance(weights, str) and weights == "auto":
        areas, source = _automatic(data, seen)
    elif weights is None or weights is False:
        areas, source = xr.Variable((), 1.0), "none"
    elif isinstance(weights, xr.DataArray):
        areas = align(_unrepeated(weights, data, space), data, "weights").variable
    elif np.shape(weights) == tuple(space.values()) and not isinstance(weights, str):
        areas = xr.Variable(list(space), np.asarray(weights))
    else:
        got = repr(weights) if np.ndim(weights) == 0 else f"an array of shape {np.shape(weights)}"
        raise ValueError(
            f"weights is {got}, which does not align with the cells {space}. Give a DataArray of "
            f"areas, {EXAMPLE}."
        )
    if areas.dtype.kind not in "fiub":
        raise TypeError(f"The weights are not numeric ({areas.dtype}). They are areas, {EXAMPLE}.")
    return flatten(areas, space).astype(np.float64), source


def normalized(areas: Array, source: str) -> Array:
    """The areas of the valid cells, checked and scaled to mean 1."""
    if not np.isfinite(areas).all():
        fault = f"missing or infinite at {np.count_nonzero(~np.isfinite(areas))} cells with data"
    elif areas.min() < -1e-6 * np.abs(areas).max():
        fault = f"negative (down to {areas.min():.3g})"
    elif areas.max() <= 0:
        fault = "zero at every cell with data"
    else:
        # The cosine of 90 degrees is slightly negative in float32.
        areas = areas.clip(0)
        return areas / areas.mean()
    raise ValueError(f"The weights ({source}) are {fault}. They are areas, {EXAMPLE}.")


def from_bounds(dataset: xr.Dataset, dims: Sequence[Hashable]) -> dict[Hashable, xr.Variable]:
    """Coordinates for the sizes that bounds give to cells, where the labels would give others."""
    edges, found = {}, dict[Hashable, xr.Variable]()
    for name, coord in dataset.coords.items():
        for key in set(cf.named_by(coord, ["bounds"])) & set(dataset.variables):
            corners = dataset.variables[key]
            if corners.dtype.kind in "fiu" and corners.size and not set(coord.dims) & set(dims):
                corners = corners.isel(dict.fromkeys(dims, 0), missing_dims="ignore")
                if set(coord.dims) < set(corners.dims) and corners.ndim == coord.ndim + 1:
                    edges[name] = corners.transpose(*coord.dims, ...).values.astype(np.float64)
    for name, own in edges.items():
        coord = dataset[name]
        if own.shape[1:] == (2,) and (sizes := _between(coord, own)) is not None:
            plain = _along_axis(coord, np.ones(len(own), bool))
            if np.abs(sizes / sizes.sum() * plain.sum() - plain).max() > 1e-3 * plain.max():
                attrs = {"long_name": f"size of each cell along {name}", **rules.DERIVED}
                found[f"{name}_weight"] = xr.Variable(coord.dims, sizes, attrs)
    for space in {dataset[name].dims for name, own in edges.items() if own.shape[-1] > 2}:
        lat, lon = (cf.find(kind, dataset, space) for kind in rules.LARGEST_DEGREES)
        if lat is None or lon is None or cf.find("area", dataset, space) is not None:
            continue
        if lat.dims == lon.dims == space and {lat.name, lon.name} <= set(edges):
            unit = 1 if cf.matches(rules.RADIANS, lat.attrs.get("units")) else np.pi / 180
            areas = _polygons(_on_sphere(edges[lat.name] * unit, edges[lon.name] * unit))
            attrs = {"standard_name": "cell_area", "units": "sr", **rules.DERIVED}
            found |= (
                {f"{lat.name}_cell_area": xr.Variable(space, areas, attrs)} if areas.any() else {}
            )
    return {name: own for name, own in found.items() if name not in dataset.variables}


def _unrepeated(weights: xr.DataArray, data: xr.DataArray, space: Any) -> xr.DataArray:
    """Weights made from the field itself are repeated along its samples, and may share its gaps."""
    along = [dim for dim in weights.dims if dim not in space]
    if not along:
        return weights
    if set(along) <= set(data.dims) and weights.dtype.kind in "fiub":
        ends = xr.Dataset({"low": weights.min(along), "high": weights.max(along)}).compute()
        if np.allclose(ends["low"], ends["high"], rtol=1e-6, atol=0, equal_nan=True):
            return ends["high"]
    raise ValueError(
        f"weights varies along {along}, so its dimensions do not align with the space dimensions "
        f"{list(space)}. Give one area for each cell, {EXAMPLE}."
    )


def _automatic(data: xr.DataArray, seen: xr.Variable) -> tuple[xr.Variable, str]:
    dims = list(seen.dims)
    layers = [dim for dim in dims if seen.sizes[dim] > 1 and _is_axis("vertical", data, dim)]
    volume, area, thickness = (
        cf.find(kind, data, dims) for kind in ("volume", "area", "thickness")
    )
    lat, lon = cf.degrees(data, dims)
    if volume is not None and (area is None or set(volume.dims) > set(area.dims)):
        return volume.variable / _repeats(lat, lon, seen), f"cell volume {volume.name!r}"
    if area is None:
        areas, source = _horizontal(data, seen, lat, lon, layers)
    else:
        areas, source = area.variable, f"cell area {area.name!r}"
    areas, sources = areas / _repeats(lat, lon, seen), [source] if source else []
    if thickness is not None and set(thickness.dims) - set(areas.dims):
        areas, sources = areas * abs(thickness.variable), [*sources, f"{thickness.name!r}"]
    for dim in (dim for dim in layers if dim not in areas.dims):
        if np.ptp((sizes := _sizes(data, data[dim], seen)).values):
            areas, sources = areas * sizes, [*sources, f"thickness along {dim!r}"]
    return areas, " x ".join(sources) or "none"


def _horizontal(
    data: xr.DataArray,
    seen: xr.Variable,
    lat: xr.DataArray | None,
    lon: xr.DataArray | None,
    layers: Sequence[Hashable],
) -> tuple[xr.Variable, str]:
    areas = xr.Variable((), 1.0)
    if lat is not None and lon is not None and _is_curvilinear(lat, lon):
        return _curvilinear(lat, lon), "curvilinear cell area"
    if lat is None:
        for dim in (d for d in seen.dims if d not in layers and _is_axis("projected", data, d)):
            areas = areas * _sizes(data, data[dim], seen)
        return areas, "grid spacing" if np.ptp(areas.values) else ""
    on_grid = lat.name in seen.dims or (lon is not None and not set(lon.dims) & set(lat.dims))
    if lat.ndim > 1 or not on_grid:
        return areas, ""
    areas = _sizes(data, lat, seen)
    if lon is not None and lon.ndim == 1 and lon.dims != lat.dims:
        areas = areas * _sizes(data, lon, seen)
    return areas, "cos(latitude) x grid spacing"


def _is_axis(kind: str, data: xr.DataArray, dim: Hashable) -> bool:
    labelled = dim in data.coords and data[dim].ndim == 1
    return labelled and data[dim].dtype.kind in "fiu" and cf.is_a(kind, data[dim])


def _is_curvilinear(lat: xr.DataArray, lon: xr.DataArray) -> bool:
    two = lat.ndim == 2 and set(lon.dims) == set(lat.dims) and min(lat.shape) > 1
    return two and bool(lat.notnull().any())


def _sizes(data: xr.DataArray, axis: xr.DataArray, seen: xr.Variable) -> xr.Variable:
    """Of each cell along one axis: from its bounds, or else from its labels."""
    if (stated := data.coords.get(f"{axis.name}_weight")) is not None:
        return stated.variable
    return xr.Variable(axis.dims, _along_axis(axis, _anywhere(seen, axis)))


def _anywhere(seen: xr.Variable, coord: xr.DataArray) -> Array:
    """Whether there are data at each of a coordinate's places."""
    return seen.any(set(seen.dims) - set(coord.dims)).transpose(*coord.dims).values


def _along_axis(axis: xr.DataArray, seen: Array) -> Array:
    labels = axis.values.astype(np.float64)
    if cf.is_a("latitude", axis):
        return np.where(np.abs(labels) < 90, np.cos(np.deg2rad(labels)), 0) * _widths(labels, seen)
    labels = unwrapped(labels) if cf.is_a("longitude", axis) else labels
    return _widths(labels, seen, in_bands=not cf.is_a("vertical", axis))


def _between(axis: xr.DataArray, edges: Array) -> Array | None:
    """The size of each cell from its two bounds, unless those do not lie round its label."""
    labels, sizes = axis.values[:, None], np.abs(edges[:, 1] - edges[:, 0])
    if axis.dtype.kind not in "fiu" or cf.matches(rules.RADIANS, axis.attrs.get("units")):
        return None
    offsets = edges - labels
    if cf.is_a("longitude", axis):
        offsets = (offsets + 180) % 360 - 180
        sizes = np.ptp(offsets, axis=1)
        # Bounds may give each copy of a repeated longitude half a cell, and so will `_repeats`.
        position = _distinct(unwrapped(axis.values))[1]
        sizes = sizes * np.bincount(position)[position] ** int(sizes.sum() < 360.001)
    around = (sizes > 0).all() and (offsets.prod(axis=1) <= 1e-3 * sizes**2).all()
    if cf.is_a("latitude", axis):
        sizes = np.ptp(np.sin(np.deg2rad(edges.clip(-90, 90))), axis=1)
    return sizes if around else None


def _distinct(labels: Array) -> tuple[Array, Array]:
    """The rising labels that differ by more than rounding, and which of them each label is."""
    known, position = np.unique(labels, return_inverse=True)
    fresh = np.diff(known, prepend=-np.inf) > min(1e-4, 1e-3 * np.ptp(known) / len(known))
    return known[fresh], np.cumsum(fresh)[position] - 1


def _widths(labels: Array, seen: Array, in_bands: bool = True) -> Array:
    """The width of each cell along one axis, out to the midpoints between labels."""
    if not np.isfinite(labels).all():
        return np.ones(len(labels))
    known, position = _distinct(labels)
    steps = np.diff(known)
    if not steps.size or not np.ptp(steps) > EVEN_SPACING * steps.mean() + 4e-5:
        return np.ones(len(labels))
    own = _distinct(labels[seen])[0]
    # Merging two grids interleaves their labels. Those without data are then the other's.
    if 1 < len(own) < len(known) and 2 * _roughness(own) < _roughness(known):
        multiples = np.diff(own) / np.diff(own).min()
        widths = np.ones(len(labels))
        if np.abs(multiples - multiples.round()).max() > EVEN_SPACING:
            widths[seen] = _widths(labels[seen], seen[seen], in_bands)
        return widths
    before, after = np.append(steps[0], steps), np.append(steps, steps[-1])
    # A cell at the edge of a cut-out band does not cover the band.
    cut = in_bands & (np.maximum(before, after) > 4 * np.minimum(before, after))
    return np.where(cut, np.minimum(before, after), (before + after) / 2)[position]


def _roughness(known: Array) -> float:
    """The typical change from one step to the next, which a few rows of land do not raise."""
    changes = np.abs(np.diff(np.log(np.diff(known))))
    return float(np.minimum(changes, 0.2).mean()) if changes.size else 0.0


def _repeats(lat: xr.DataArray | None, lon: xr.DataArray | None, seen: xr.Variable) -> Any:
    """How many cells with data lie where each does: a repeated last longitude, or a halo."""
    if lon is not None and lat is not None and _is_curvilinear(lat, lon):
        edge = np.ones(lat.shape, bool)
        edge[HALO:-HALO, HALO:-HALO] = False
        points = lat.values + 1j * (lon.transpose(*lat.dims).values % 360)
        edge &= _anywhere(seen, lat) & np.isfinite(points)
        _, which, count = np.unique(points[edge].round(5), return_inverse=True, return_counts=True)
        repeats = np.ones(lat.shape)
        repeats[edge] = count[which]
        return xr.Variable(lat.dims, repeats)
    listed = lon is None or lon.ndim > 1 or (lat is not None and lat.dims == lon.dims)
    if lon is None or listed or lon.isnull().any():
        return 1
    position = _distinct(unwrapped(lon.values))[1]
    return xr.Variable(
        lon.dims, np.maximum(np.bincount(position, _anywhere(seen, lon)), 1)[position]
    )


def _on_sphere(north: Array, east: Array) -> Array:
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


def _polygons(corners: Array) -> Array:
    """The solid angle of (..., corner, xyz) polygons, as fans of triangles.

    tan(E / 2) = |a . (b x c)| / (1 + a . b + b . c + c . a) (Van Oosterom and Strackee 1983).
    """
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volume = np.abs(np.vecdot(a, np.cross(b - a, c - a)))
    angles = 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return np.nansum(angles, axis=-1)


def _curvilinear(lat: xr.DataArray, lon: xr.DataArray) -> xr.Variable:
    """|dr/di x dr/dj| for the point r(i, j) on the unit sphere, which has no seam or pole."""
    from scipy.ndimage import distance_transform_edt

    orders = [label_order(lat, dim) for dim in lat.dims]
    grids = (c.transpose(*lat.dims).values.astype(np.float64)[np.ix_(*orders)] for c in (lat, lon))
    points = _on_sphere(*map(np.deg2rad, grids))

    def slope(axis: int) -> Array:
        """One-sided at the edges, and beside land whose coordinates were left out."""
        steps = np.moveaxis(np.diff(points, axis=axis, prepend=np.nan, append=np.nan), axis, 0)
        before, after = steps[:-1], steps[1:]
        both = np.where(np.isnan(before + after), np.fmax(before, after), (before + after) / 2)
        return np.moveaxis(both, 0, axis)

    areas = np.linalg.norm(np.cross(slope(0), slope(1)), axis=-1)
    if np.isnan(areas).any():
        areas = areas[tuple(distance_transform_edt(np.isnan(areas), None, False, True))]
    return xr.Variable(lat.dims, areas[np.ix_(*map(np.argsort, orders))])
