"""Fit LSEOF, RSEOF and DINEOF to the same values, and score each number of their modes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.fields import grid
from xeof.fields.anomalies import Anomalies, Removal, remove_baseline
from xeof.fields.layout import Layout, describe
from xeof.fields.loading import Field, load_field
from xeof.fields.matching import check_units
from xeof.fields.values import decoded
from xeof.files.saved import writable
from xeof.filling import holdout
from xeof.filling.lowrank.stage import Request, best_estimate
from xeof.filling.validation import held_points
from xeof.linalg.masked import fill_nan, split_gaps
from xeof.linalg.svd import pca
from xeof.modes.pairwise import solver as pairwise

ALGORITHMS = ("lseof", "rseof", "dineof")
NAMES = {"algorithm", "n", "rmse", "scores", "shapes", "baseline", "held_out"}


@dataclass(frozen=True)
class Fit:
    """A field as the baseline of `anomalies`, plus `scores @ shapes.T` in the same units."""

    anomalies: Anomalies
    scores: Array
    shapes: Array

    @classmethod
    def of(cls, anomalies: Anomalies, scores: Array, shapes: Array, n: int) -> "Fit":
        """A fit that ended early, with nothing left to explain, is padded with empty modes."""
        padding = ((0, 0), (0, n - scores.shape[1]))
        shapes = shapes * anomalies.scale[:, None]
        return cls(anomalies, np.pad(scores, padding), np.pad(shapes, padding))

    def squared_errors(self, target: Array) -> Array:
        """(cell, n) sums over the values of `target` that are not NaN. Cost: O(n) per value."""
        ones = np.ones(target.shape[1])
        errors = self.anomalies.baseline.anomalies(Blocks.split(target), ones)
        return errors.map(_squared_errors, self.scores, PerCell(self.shapes)).cells[0]


def sample_of(field: Field, most: int, rng: np.random.Generator) -> Field:
    """The field in memory, cut to at most `most` evenly spread cells."""
    cells = np.arange(len(field.count))
    if len(cells) > most:
        count = max(1, most // len(field.layout.parts))
        cells = np.sort(holdout.sample_cells(field.area > 0, field.grid, field.site, count, rng))
    return _holding(field, cells, field.values.take(cells))


def hold_out(field: Field, validation: Any, rng: np.random.Generator) -> tuple[Field, Array]:
    """The field without the holdout, and a matrix that is NaN but for the held-out values."""
    cells = np.arange(len(field.count))
    values = field.values.take(cells)
    seen, wanted = ~np.isnan(values), held_points(field, validation, classic=False)
    if wanted == "clouds":
        (held,) = holdout.clouds(seen, field.site, 1, rng)
    elif wanted == "random":
        held = holdout.random_points(seen, field.site, holdout.RANDOM_SHARE, rng)
    else:
        held = np.zeros_like(seen)
        held[wanted] = True
        held &= seen & (seen & ~held).any(axis=0)
    if not held.any():
        raise ValueError(
            "The holdout has no observed value, or only every observation of a cell. Give one "
            "that is True at some observed values, or use compare(validation='clouds')."
        )
    return _holding(field, cells, np.where(held, np.nan, values)), np.where(held, values, np.nan)


def read_truth(field: Field, truth: Any) -> Array:
    """The truth as a matrix like the field's, masked and transformed as that is."""
    layout = field.layout
    names = [part.name for part in layout.parts]
    if isinstance(truth, xr.DataArray) and len(names) == 1:
        truths = [truth]
    elif isinstance(truth, xr.Dataset) and set(names) <= set(truth.data_vars):
        truths = [truth[name] for name in names]
    else:
        wanted = f"a Dataset with the variables {names}" if layout.is_dataset else "a DataArray"
        raise TypeError(
            f"truth must be {wanted}, as in observed.eof.compare(truth=complete). To set the "
            "number of modes, use compare(n=10)."
        )
    matrix = np.full((layout.samples.size, len(field.count)), np.nan)
    for part, source, own in zip(layout.parts, field.sources, truths, strict=True):
        check_units(part, own)
        dims = list(dict.fromkeys([*part.dims, *own.dims]))
        values = grid.align(decoded(own), source.data, "truth", dims).variable.transpose(*part.dims)
        values = values if source.mask is None else values.where(source.mask)
        labelled = xr.DataArray(values, source.data.coords, name="truth")
        known = load_field(labelled, layout.samples.dims, None, None, "log" if part.log else None)
        _, here, there = np.intersect1d(part.valid, known.layout.parts[0].valid, True, True)
        if not here.size:
            raise ValueError(
                "truth has no value at any cell that is analysed. Check truth.count()."
            )
        matrix[:, part.start + here] = known.values.take(there)
    return matrix


def fit_each(field: Field, removal: Removal, n: int, request: Request) -> list[Fit]:
    """One fit of `n` modes for each of `ALGORITHMS`. DINEOF's are the EOFs of its filled field."""
    estimate = best_estimate(field, removal, request)
    values = field.values.then(_fill, estimate.series, PerCell(estimate.maps))
    filled = remove_baseline(field, removal, values)
    modes = pca(filled.blocks, field.area, n, field.layout.samples.size - 1)

    anomalies = remove_baseline(field, removal)
    single = field.layout.dtype == np.float32
    gappy = pairwise.Gappy.gather(anomalies.blocks, field.area, single, request.tick)
    expansions = pairwise.direct(gappy, n), pairwise.recursive(gappy, n)[0]
    fits = [Fit.of(anomalies, each.scores, each.shapes, n) for each in expansions]
    return [*fits, Fit.of(filled, modes.pcs, modes.patterns, n)]


def label_comparison(
    field: Field, fits: list[Fit], target: Array, against: str, all_cells: int
) -> xr.Dataset:
    """The errors, and what is needed to rebuild each fit unless it is of a sample of the cells."""
    layout, cells = field.layout, len(field.count)
    scored = ~np.isnan(target)
    variables = _errors(layout, fits, target, against)
    attrs = {"scored_against": against, "cells": cells, "cells_in_field": all_cells}
    attrs["points"] = int(scored.sum())
    if cells < all_cells:
        attrs["comment"] = f"compared on a sample of {cells:,} of {all_cells:,} cells"
    else:
        variables |= _factors(fits)
    if against == "holdout":
        variables |= _holdout(layout, scored)
    numbers = np.arange(1, fits[0].scores.shape[1] + 1, dtype=np.int32)
    comparison = xr.Dataset(variables, field.data.coords, attrs).assign_coords(
        algorithm=list(ALGORITHMS), n=("n", numbers, {"long_name": "number of modes"})
    )
    stacked = [dim for dim in comparison.dims if len(comparison.get_index(dim).names) > 1]
    return writable(comparison.reset_index(stacked))


def _holding(field: Field, cells: Array, values: Array) -> Field:
    """A field of the sorted `cells`, which hold `values`. Each variable keeps its total weight."""
    seen, area = ~np.isnan(values), field.area[cells]
    parts, sources = [], []
    for part, source in zip(field.layout.parts, field.sources, strict=True):
        own = slice(*np.searchsorted(cells, [part.cells.start, part.cells.stop]))
        parts.append(replace(part, valid=part.valid[cells[own] - part.start], start=own.start))
        sources.append(replace(source, per_sample=seen[:, own].sum(axis=1)))
        area[own] /= area[own].sum()
    return replace(
        field,
        layout=replace(field.layout, parts=tuple(parts)),
        sources=tuple(sources),
        values=Blocks.split(values),
        count=seen.sum(axis=0),
        area=area / area.mean(),
        site=field.site[cells],
        grid=field.grid[cells],
    )


def _errors(layout: Layout, fits: list[Fit], target: Array, against: str) -> dict[str, xr.Variable]:
    squares = np.stack([fit.squared_errors(target) for fit in fits])
    points = np.count_nonzero(~np.isnan(target), axis=0)

    def rmse(own: Array, count: Array, title: str, units: str | None) -> xr.Variable:
        values = np.sqrt(own.sum(axis=1) / (count.sum() or np.nan)).astype(layout.dtype)
        attrs = describe(f"RMS error of {title} against the {against}", "{}", units)
        return xr.Variable(("algorithm", "n"), values, attrs)

    variables = {}
    if layout.is_dataset:
        scale, own_units = fits[0].anomalies.scale, {part.units for part in layout.parts}
        units = own_units.pop() if len(own_units) == 1 else None
        units = "1" if (scale != 1).any() else units
        variables["rmse"] = rmse(squares / scale[:, None] ** 2, points, "all variables", units)
    for part in layout.parts:
        own = squares[:, part.cells], points[part.cells]
        variables["rmse" + part.suffix] = rmse(*own, part.title, part.units)
        if part.log:
            variables["rmse" + part.suffix].attrs["transform"] = "log"
    return variables


def _factors(fits: list[Fit]) -> dict[str, xr.Variable]:
    """`baseline + dot(scores, shapes)` over the first n is the reconstruction from n modes."""
    layout = fits[0].anomalies.field.layout
    scores = np.stack([fit.scores for fit in fits], axis=1)
    size = np.sqrt(np.mean(scores**2, axis=0))
    shapes = np.stack([fit.shapes for fit in fits], axis=1) * size
    scores = scores / np.where(size > 0, size, 1)
    dims = ["algorithm", "n"]
    variables = layout.maps("shapes", shapes, dims, "n-th mode of {}", "{}")
    variables["scores"] = layout.series(scores, dims, describe("series of the n-th mode", "1"))
    baselines = [fit.anomalies.baseline for fit in fits]
    coefficients = np.stack([baseline.coefficients for baseline in baselines], axis=1)
    for part in layout.parts:
        if coefficients.shape[2] == 1:
            baseline = xr.Variable((*part.space, "algorithm"), part.scatter(coefficients[..., 0]))
        else:
            design = layout.samples.unsort(baselines[0].design)
            maps = (part.scatter(each.coefficients) for each in baselines)
            fields = [part.field(_product, layout.samples.dims, design, each) for each in maps]
            baseline = xr.Variable.concat(fields, "algorithm")
        baseline.attrs = describe(f"baseline removed from {part.title}", "{}", part.units)
        variables["baseline" + part.suffix] = baseline.transpose("algorithm", ...)
    return variables


def _holdout(layout: Layout, held: Array) -> dict[str, xr.Variable]:
    # The last column, never held, stands for the cells that were not compared.
    padded = layout.samples.unsort(np.pad(held, ((0, 0), (0, 1))))
    columns = np.arange(held.shape[1])[:, None]
    variables = {}
    for part in layout.parts:
        own = part.scatter(columns, -1, np.int32)
        mask = part.field(_columns, layout.samples.dims, padded, own, dtype=bool)
        mask.attrs = {"long_name": "whether the value was held out"}
        variables["held_out" + part.suffix] = mask
    return variables


def _squared_errors(tile: Array, scores: Array, shapes: Array) -> Partial:
    error, scored = split_gaps(tile)
    sums, term = np.empty(shapes.shape), np.empty_like(error)
    for mode in range(shapes.shape[1]):
        np.multiply(scored, scores[:, mode, None], out=term)
        term *= shapes[:, mode]
        error -= term
        sums[:, mode] = np.einsum("ts,ts->s", error, error)
    return Partial(cells=(sums,))


def _fill(tile: Array, series: Array, maps: Array) -> Array:
    return fill_nan(tile, _product(series, maps))


def _product(series: Array, maps: Array) -> Array:
    return series @ maps.T


def _columns(held: Array, column: Array) -> Array:
    return held[:, column[:, 0]]
