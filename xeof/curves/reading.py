"""Read the curves that run along a dimension, choose their basis, and smooth them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from xeof.curves import axis
from xeof.curves.fit import FUNCTION, NEW_DIMS, CurveFit, Frame, Smoothing, spread_out, stacked
from xeof.curves.smoothing.basis import fourier, splines
from xeof.curves.smoothing.ends import ends_meet
from xeof.curves.smoothing.smoother import Smoother, bridged, fit_smoother, sample_size
from xeof.engine import Array, Blocks
from xeof.fields.labels import describe, refuse_taken
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Field, load_field, masks_of, named, variables_of
from xeof.fields.values import label
from xeof.keywords import CurveKeywords, Dims, LoadKeywords, by_variable
from xeof.messages import InputWarning, warn

DEFAULT_FUNCTIONS = 65
FEWEST_FUNCTIONS = {"fourier": 3, "bspline": 4}


@dataclass(frozen=True)
class Variable:
    """One variable's matrix, with a row for each of the sorted `points`."""

    field: Field
    values: Blocks
    points: Array
    per_point: Array
    columns: Array | slice
    """Those of the curves that every variable has."""

    @property
    def is_complete(self) -> bool:
        return bool(self.field.count.min() == len(self.points))

    def sample(self, size: int) -> Array:
        """Curves drawn in the order of sorted labels, so that storage cannot sway the draw."""
        cells = np.argsort(self.field.site)
        if len(cells) > size:
            cells = cells[np.random.default_rng(0).choice(len(cells), size, replace=False)]
        return self.values.take(cells).astype(np.float64)

    def smooth(self, smoother: Smoother, points: Array | None = None) -> Array:
        """(curve, function). `points` stand in for the variable's own."""
        points = self.points if points is None else points
        return smoother.coefficients(self.values, points, self.is_complete)[self.columns]


@dataclass(frozen=True)
class Curves:
    """The curves that have data in every variable, not yet smoothed."""

    coord: xr.DataArray
    variables: tuple[Variable, ...]
    layout: Layout
    area: Array
    """Mean 1 over the curves that have any."""

    @property
    def site(self) -> Array:
        first = self.variables[0]
        return first.field.site[first.columns]


@dataclass(frozen=True)
class Smoothed:
    """Curves as (curve, variable, function) coefficients in one basis."""

    curves: Curves
    smoothers: tuple[Smoother, ...]
    coefficients: Array
    reason: str
    reports: tuple[Smoothing, ...]
    frame: Frame

    def fit(self, mean: Array, long_name: str, n_unlabelled: int = 0) -> CurveFit:
        """The part of the record that all methods share, with the coefficients of their `mean`."""
        frame, first = self.frame, self.curves.layout.parts[0]
        refuse_taken(NEW_DIMS, frame.layout.taken)
        basis, knots, mixing = frame.basis, None, None
        if basis.spline is not None:
            knots = xr.Variable("basis_knot", basis.spline[0], describe("knots", None))
            attrs = describe("B-spline coefficients of the orthonormal basis", None)
            mixing = xr.Variable(["basis_spline", FUNCTION], basis.spline[1], attrs)
        spread = spread_out(self.coefficients, first)
        return CurveFit(
            layout=frame.layout,
            domain=(basis.start, basis.stop),
            basis_roughness=xr.Variable(FUNCTION, basis.roughness, describe("roughness", None)),
            basis_knots=knots,
            basis_splines=mixing,
            reason=self.reason,
            reports=self.reports,
            n_unlabelled=n_unlabelled,
            smoothed_coefficients=frame.each(spread, [*first.space, FUNCTION], "curves of {}"),
            mean=frame.at_points(mean, [], long_name),
            mean_coefficients=frame.coefficients(mean, [], long_name),
        )


def curve_variables(data: Any, dim: Dims) -> tuple[list[xr.DataArray], Hashable]:
    """The variables to analyse, and the dimension that their curves run along."""
    variables, dims, _ = variables_of(data, dim)
    if len(dims) > 1:
        raise ValueError(f"Curves run along one dimension, not {dims}, as in dim={dims[0]!r}.")
    if len({frozenset(variable.dims) for variable in variables}) > 1:
        raise ValueError(
            "The variables must have the same dimensions, but they have "
            f"{ {v.name: v.dims for v in variables} }. Select some, as in "
            f"ds[[{variables[0].name!r}]]."
        )
    return variables, dims[0]


def read_curves(
    data: xr.DataArray | xr.Dataset,
    keywords: LoadKeywords,
    wanted: xr.Variable | None = None,
    scale_of: xr.DataArray | None = None,
) -> Curves:
    """Read the `wanted` curves once. Points are on the scale of the labels `scale_of`, if given."""
    arrays, dim = curve_variables(data, keywords["dim"])
    coord = axis.coordinate(arrays[0], dim)
    if not coord.size:
        raise ValueError(f"There are too few points for any basis: {dim!r} has none.")
    numbers = axis.as_numbers(coord, coord if scale_of is None else scale_of)
    names, fields = [array.name for array in arrays], []
    areas = by_variable(keywords.get("weights"), "weights", names)
    options = (
        masks_of(keywords.get("mask"), arrays, data),
        by_variable(keywords["transform"], "transform", names),
    )
    for array, area, kept, log in zip(arrays, areas, *options, strict=True):
        if wanted is not None:
            kept = wanted if kept is None else wanted & kept
        inside = None if kept is None else xr.DataArray(kept)
        own = LoadKeywords(dim=dim, weights=named(area, data), mask=inside, transform=log)
        fields.append(load_field(array.transpose(*arrays[0].dims), own, fewest=1))

    own_parts = [field.layout.parts[0] for field in fields]
    valid = reduce(np.intersect1d, (part.valid for part in own_parts))
    if not valid.size:
        raise ValueError(
            f"No curve has data in all of {names}. Select one, as in ds[{names[0]!r}]."
        )
    variables: list[Variable] = []
    parts: list[Part] = []
    for array, field, part in zip(arrays, fields, own_parts, strict=True):
        points = numbers[field.layout.samples.order]
        rows = np.argsort(points, kind="stable")
        ordered = (np.diff(rows) > 0).all()
        values = field.values if ordered else field.values.then(np.take, indices=rows, axis=0)
        columns = slice(None) if len(valid) == len(part.valid) else np.isin(part.valid, valid)
        variables.append(Variable(field, values, points[rows], field.per_sample[rows], columns))
        parts.append(replace(part, valid=valid, number=len(parts), dims=array.dims))
    area, first = fields[0].area[variables[0].columns], fields[0].layout
    area = area / area[area > 0].mean()
    attrs = first.weights[0].attrs | {"long_name": "relative area of each curve"}
    weight = xr.Variable(list(parts[0].space), parts[0].scatter(area, dtype=float), attrs)
    layout = replace(
        first,
        names=tuple(names),
        attrs=dict(data.attrs) if isinstance(data, xr.Dataset) else None,
        parts=tuple(parts),
        weights=(weight,) * len(parts),
    )
    return Curves(coord, tuple(variables), layout, area)


def smooth(curves: Curves, choices: CurveKeywords) -> Smoothed:
    """Make the choices that the user left open on a sample of the curves, then smooth them all."""
    variables, names = curves.variables, curves.layout.names
    points = variables[0].points
    seen = np.any([variable.per_point > 0 for variable in variables], axis=0)
    _check_size(choices["n_basis"] or 3, _count_distinct(points[seen]), curves.coord, choices)
    size = sample_size(min(choices["n_basis"] or DEFAULT_FUNCTIONS, len(points)))
    samples = [variable.sample(size) for variable in variables]
    period, reason = _period(curves.coord, points, samples, choices)

    nodes, distinct = points, _count_distinct(points[seen], period)
    if period is None:
        nodes = points[(points >= points[seen][0]) & (points <= points[seen][-1])]
    size = _basis_size(choices, period is not None, distinct, curves.coord)
    if choices["smoothing"] is None:
        nodes = bridged(nodes, size, period)
    basis = (
        splines(nodes, size) if period is None else fourier(_start(points, period), period, size)
    )

    smoothers, reports = [], []
    penalties = by_variable(choices["smoothing"], "smoothing", names)
    for variable, sample, stated in zip(variables, samples, penalties, strict=True):
        smoother = fit_smoother(sample, points, basis, nodes, stated and float(stated))
        smoothers.append(smoother)
        reports.append(
            Smoothing(
                smoothing=float(smoother.penalty),
                chosen_by="GCV" if stated is None else "the user",
                degrees_of_freedom=smoother.degrees_of_freedom,
                misfit=smoother.misfit(sample, points),
                gaps=1 - float(variable.field.count[variable.columns].mean()) / len(points),
            )
        )
    coefficients = stacked([v.smooth(s) for v, s in zip(variables, smoothers, strict=True)])
    _refuse_identical(coefficients, curves)
    frame = Frame(curves.layout, basis, curves.coord)
    return Smoothed(curves, tuple(smoothers), coefficients, reason, tuple(reports), frame)


def _refuse_identical(coefficients: Array, curves: Curves) -> None:
    for own, variable in zip(coefficients.swapaxes(0, 1), curves.variables, strict=True):
        rounding = 1e-11 * np.abs(own[0]).max()
        # A few curves nearly always settle it.
        if all(
            np.abs(rows - own[0]).max() <= rounding for rows in (own[:: len(own) // 50 + 1], own)
        ):
            raise ValueError(
                f"{label(variable.field.sources[0].data)} has no variance to analyse: its curves "
                f"along {curves.coord.dims[0]!r} are all the same. Check dim."
            )


def _period(
    coord: xr.DataArray, points: Array, samples: list[Array], choices: CurveKeywords
) -> tuple[float | None, str]:
    """The period, or None for splines, and why."""
    if choices["basis"] == "bspline":
        if choices["period"] is not None:
            raise ValueError("B-splines have no period. Leave it out, or use basis='fourier'.")
        return None, "as stated"
    if choices["period"] is None:
        period = axis.suggested_period(coord, points)
    else:
        period = axis.stated_period(choices["period"], coord)
    stated = choices["basis"] == "fourier" or choices["period"] is not None
    if period is None:
        if not stated:
            return None, "the coordinate does not span one cycle"
        period = float(np.ptp(points) + np.median(np.diff(np.unique(points))))
    once_round = np.ptp(points) <= period * (1 + 1e-6)
    verdicts = {ends_meet(sample, points, period) for sample in samples if once_round}
    if stated:
        if False in verdicts:
            text = (
                f"The ends of the curves do not meet over a period of {period:g}, so the Fourier "
                "basis will bend them. Leave out basis and period, or use basis='bspline'."
            )
            warn(InputWarning(text))
        return period, "as stated" + ", though the ends do not meet" * (False in verdicts)
    if verdicts == {True}:
        return period, "the coordinate spans one cycle, and the ends meet"
    return None, "the ends do not meet" if False in verdicts else "no curve has data at both ends"


def _start(points: Array, period: float) -> float:
    """The cycle starts half way between the last point and the first."""
    closing = period - np.ptp(points)
    return float(points[0] - np.clip(closing, 0, np.median(np.diff(np.unique(points)))) / 2)


def _count_distinct(points: Array, period: float | None = None) -> int:
    """Points that fall within half a step of each other in different cycles count once."""
    points = np.unique(points)
    if period is None or np.ptp(points) < period * (1 - 1e-6):
        return len(points)
    if np.ptp(points) <= period * (1 + 1e-6):
        return len(points) - 1
    slots = max(1, round(period / np.median(np.diff(points))))
    return len(np.unique(((points - points[0]) / period * slots).round() % slots))


def _basis_size(choices: CurveKeywords, periodic: bool, distinct: int, coord: xr.DataArray) -> int:
    kind = "fourier" if periodic else "bspline"
    size, fewest = choices["n_basis"], FEWEST_FUNCTIONS[kind]
    if size is None:
        size = max(fewest, min(DEFAULT_FUNCTIONS, distinct - (periodic and distinct % 2 == 0)))
    elif size < fewest or (periodic and size % 2 == 0):
        raise ValueError(
            f"n_basis={size} does not suit basis={kind!r}, which takes "
            f"{'an odd number of' if periodic else 'any number of'} functions from {fewest} up, as "
            f"in n_basis={max(fewest, size - 1)}."
        )
    _check_size(size, distinct, coord, choices)
    return int(size)


def _check_size(size: int, distinct: int, coord: xr.DataArray, choices: CurveKeywords) -> None:
    if size > distinct:
        raise ValueError(
            f"There are too few points for the basis: {coord.dims[0]!r} has data at {distinct} "
            f"distinct position{'s' * (distinct != 1)}, and the basis has "
            + (
                f"{size} functions. Lower n_basis, or leave it out."
                if choices["n_basis"]
                else f"at least {size} functions. Check dim, or use pca, which needs no basis."
            )
        )
