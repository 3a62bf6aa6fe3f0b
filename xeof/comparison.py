"""`xeof.compare`: fit LSEOF, RSEOF and DINEOF to the same values, and score each truncation."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.fields.anomalies import Anomalies, removals_of
from xeof.fields.grid import align
from xeof.fields.labels import Maps, describe, numbering, refuse_taken
from xeof.fields.layout import Layout
from xeof.fields.loading import Field, load_field, prepared
from xeof.fields.sampling import sample_cells
from xeof.fields.units import check_units
from xeof.files.writing import writable
from xeof.filling.fitting import DINEOF
from xeof.filling.holdout import need_some
from xeof.filling.lowrank.fitting import Request
from xeof.filling.lowrank.stage import LowRank
from xeof.filling.validation import holdout_of
from xeof.keywords import HoldoutKeywords
from xeof.linalg.masked import split_gaps
from xeof.linalg.svd import leading_modes
from xeof.messages import InputWarning, warn
from xeof.modes.fit import count_modes
from xeof.modes.pairwise.methods import most_cells
from xeof.modes.pairwise.solver import Gappy, direct, recursive
from xeof.parameters import Data, checked
from xeof.progress import progress_bar

ALGORITHMS = ("lseof", "rseof", "dineof")
DEFAULT_MODES = 50
MOST_UNSAMPLED = 23_000
"""Beyond this the covariance is not held whole, and 50 RSEOF modes can take an hour."""
SAMPLED_CELLS = 10_000


@checked()
def compare(
    data: Data,
    truth: Data | None = None,
    *,
    n: int | None = None,
    max_cells: int | None = None,
    **keywords: Unpack[HoldoutKeywords],
) -> xr.Dataset:
    """The error of LSEOF, RSEOF and DINEOF against the number of modes (Taylor et al. 2013).

    Each method is fitted once, and its reconstruction is scored as the modes are added. Here
    alone, LSEOF goes on through its negative modes. DINEOF's modes are those of its filled field.

    Parameters
    ----------
    truth : DataArray or Dataset, optional
        The complete field, to score against at all its values. Without it, the same observations
        are hidden from all three methods, which are scored on those.
    n : int, optional
        The most modes. By default 50, or all if the data hold fewer.
    {baseline}
    validation : "clouds", "random" or DataArray, optional
        Which observations are held out if there is no truth. By default cloud shapes.
    max_cells : int, optional
        The most cells to compare on, up to the limit of `lseof`. A larger field is sampled evenly,
        with a warning. By default a field of over 23,000 cells is compared on 10,000.
    seed : int
        Seeds the holdout and the sample of cells.
    tol, max_iter : optional
        When DINEOF stops, as for `dineof`.
    progress : bool, optional
        Show a progress bar. By default, only on a terminal or in a notebook.

    Returns
    -------
    Dataset
        `rmse` (algorithm, n), unweighted and in the units of the analysis. `baseline`, `scores`
        and `shapes` rebuild each fit, and `held_out` marks the holdout. Draw it with
        `xeof.plots.comparison` and `xeof.plots.reconstructions`.

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> rmse = field["observed"].eof.compare(truth=field["truth"], n=10)["rmse"]
    >>> rmse.min("n").idxmin("algorithm").item(), int(rmse.sel(algorithm="lseof").idxmin())
    ('dineof', 4)
    """
    if truth is not None and keywords["validation"] is not None:
        raise ValueError(
            "With a truth nothing is held out. Give one of the two, as in compare(truth=complete) "
            "or compare(validation='random')."
        )
    whole = load_field(data, keywords)
    refuse_taken(["algorithm", "n"], whole.layout.taken)
    removals = removals_of(whole.layout, keywords)
    rng, limit = np.random.default_rng(keywords["seed"]), most_cells(whole.layout.samples.size)
    default = MOST_UNSAMPLED if len(whole.count) <= MOST_UNSAMPLED else SAMPLED_CELLS
    field = _sample_of(whole, min(max_cells or default, limit), rng)
    if truth is None:
        field, target = _hold_out(field, keywords["validation"], rng)
    else:
        target = _read_truth(field, truth)
    n = count_modes(field, removals, n, DEFAULT_MODES, "compare")
    if len(field.count) < len(whole.count):
        text = (
            f"The methods are compared on a sample of {len(field.count):,} of the "
            f"{len(whole.count):,} cells, because the cost of lseof and rseof is quadratic in "
            f"them. max_cells sets the size of the sample, up to {limit:,}."
        )
        warn(InputWarning(text))
    with progress_bar(keywords["progress"], "compare") as bar:
        request = DINEOF.request(field, None, keywords | {"validation": None}, bar.update)
        fits = _fit_each(field, n, request)
    return _label(field, fits, target, "holdout" if truth is None else "truth", len(whole.count))


@dataclass(frozen=True)
class Truncated:
    """A field as the baseline of `anomalies`, plus `scores @ shapes.T` in the same units."""

    anomalies: Anomalies
    scores: Array
    shapes: Array

    @classmethod
    def of(cls, anomalies: Anomalies, scores: Array, shapes: Array, n: int) -> Truncated:
        """A fit that ended early, with nothing left to explain, is padded with empty modes."""
        padding = ((0, 0), (0, n - scores.shape[1]))
        shapes = shapes * anomalies.scale[:, None]
        return cls(anomalies, np.pad(scores, padding), np.pad(shapes, padding))

    def squared_errors(self, target: Array) -> Array:
        """(cell, n) sums over the values of `target` that are not NaN. Cost: O(n) per value."""
        ones = np.ones(target.shape[1])
        errors = self.anomalies.baseline.anomalies(Blocks.split(target), ones)
        return errors.map(_squared_errors, scores=self.scores, shapes=PerCell(self.shapes)).cells[0]


def _sample_of(field: Field, most: int, rng: np.random.Generator) -> Field:
    """The field in memory, cut to at most `most` evenly spread cells."""
    cells = np.arange(len(field.count))
    if len(cells) > most:
        count = max(1, most // len(field.layout.parts))
        cells = np.sort(sample_cells(field.area > 0, field.grid, field.site, count, rng))
    return _holding(field, cells, field.values.take(cells))


def _hold_out(field: Field, validation: Any, rng: np.random.Generator) -> tuple[Field, Array]:
    """The field without the holdout, and a matrix that is NaN but for the held-out values."""
    cells = np.arange(len(field.count))
    values, holdout = field.values.take(cells), holdout_of(field, validation, DINEOF.algorithm)
    held = need_some(holdout.draw(~np.isnan(values), cells, field.site, 1, rng)[0])
    return _holding(field, cells, np.where(held, np.nan, values)), np.where(held, values, np.nan)


def _read_truth(field: Field, truth: Any) -> Array:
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
        values = align(prepared(own), source.data, "truth", dims).variable.transpose(*part.dims)
        values = values if source.mask is None else values.where(source.mask)
        labelled = xr.DataArray(values, source.data.coords, name="truth")
        known = load_field(
            labelled, {"dim": layout.samples.dims, "transform": "log" if part.log else None}
        )
        _, here, there = np.intersect1d(part.valid, known.layout.parts[0].valid, True, True)
        if not here.size:
            raise ValueError(
                "truth has no value at any cell that is analysed. Check truth.count()."
            )
        matrix[:, part.start + here] = known.values.take(there)
    return matrix


def _fit_each(field: Field, n: int, request: Request) -> list[Truncated]:
    """One fit of `n` modes for each of `ALGORITHMS`. DINEOF's are the EOFs of its filled field."""
    removals, tick = request.removals, request.stopping.tick
    lowrank = LowRank.fit(field, request)[0]
    filled = Anomalies.of(field, removals, lowrank.view(field))
    modes = leading_modes(filled.blocks, field.area, n, field.layout.samples.size - 1)

    anomalies = Anomalies.of(field, removals)
    gappy = Gappy.gather(anomalies.blocks, field.area, field.layout.dtype == np.float32, tick)
    expansions = direct(gappy, n), recursive(gappy, n)[0]
    fits = [Truncated.of(anomalies, each.scores, each.shapes, n) for each in expansions]
    return [*fits, Truncated.of(filled, modes.pcs, modes.patterns, n)]


def _label(
    field: Field, fits: list[Truncated], target: Array, against: str, all_cells: int
) -> xr.Dataset:
    """The errors, and what is needed to rebuild each fit unless it is of a sample of the cells."""
    cells, scored = len(field.count), ~np.isnan(target)
    coords = {
        "algorithm": list(ALGORITHMS),
        **numbering("n", fits[0].scores.shape[1], "number of modes"),
    }
    layout = field.layout.with_coords(coords)
    pooled, each = _errors(layout, fits, target, against)
    members: dict[str, Any] = {"rmse": each}
    attrs = {"scored_against": against, "cells": cells, "cells_in_field": all_cells}
    attrs["points"] = int(scored.sum())
    if cells < all_cells:
        attrs["comment"] = f"compared on a sample of {cells:,} of {all_cells:,} cells"
    else:
        members |= _factors(fits)
    if against == "holdout":
        members["held_out"] = layout.flags(
            scored, np.arange(cells), "whether the value was held out"
        )
    comparison = layout.table(members, {"rmse": pooled} if layout.is_dataset else {}, fresh=True)
    stacked = [dim for dim in comparison.dims if len(comparison.get_index(dim).names) > 1]
    return writable(comparison.reset_index(stacked).assign_attrs(attrs))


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


def _errors(
    layout: Layout, fits: list[Truncated], target: Array, against: str
) -> tuple[xr.Variable, Maps]:
    """Those of all variables, as the fit scaled them, and those of each."""
    squares = np.stack([fit.squared_errors(target) for fit in fits])
    points, scale = np.count_nonzero(~np.isnan(target), axis=0), fits[0].anomalies.scale

    def rmse(own: Array, count: Array, title: str, units: str | None, log: bool) -> xr.Variable:
        values = np.sqrt(own.sum(axis=1) / (count.sum() or np.nan)).astype(layout.dtype)
        attrs = describe(f"RMS error of {title} against the {against}", "{}", units)
        return xr.Variable(
            ("algorithm", "n"), values, attrs | ({"transform": "log"} if log else {})
        )

    each = (
        rmse(squares[:, p.cells], points[p.cells], p.title, p.units, p.log) for p in layout.parts
    )
    pooled = rmse(
        squares / scale[:, None] ** 2, points, "all variables", layout.units(scale), False
    )
    return pooled, tuple(each)


def _factors(fits: list[Truncated]) -> dict[str, xr.Variable | Maps]:
    """`baseline + dot(scores, shapes)` over the first n is the reconstruction from n modes."""
    layout, dims = fits[0].anomalies.field.layout, ["algorithm", "n"]
    scores = np.stack([fit.scores for fit in fits], axis=1)
    size = np.sqrt(np.mean(scores**2, axis=0))
    shapes = np.stack([fit.shapes for fit in fits], axis=1) * size
    scores = scores / np.where(size > 0, size, 1)
    design = layout.samples.unsort(fits[0].anomalies.baseline.design)
    baselines = []
    for part in layout.parts:
        maps = [part.scatter(fit.anomalies.baseline.coefficients) for fit in fits]
        if design.shape[-1] == 1:
            each = [xr.Variable(list(part.space), own[..., 0]) for own in maps]
        else:
            each = [part.expand(layout.samples.dims, design, own) for own in maps]
        baselines.append(xr.Variable.concat(each, "algorithm"))
        baselines[-1].attrs = part.described("baseline removed from {}")
    return {
        "shapes": layout.maps(shapes, dims, "n-th mode of {}"),
        "scores": layout.series(scores, dims, describe("series of the n-th mode", "1")),
        "baseline": tuple(baselines),
    }


def _squared_errors(block: Array, scores: Array, shapes: Array) -> Partial:
    error, scored = split_gaps(block)
    sums, term = np.empty(shapes.shape), np.empty_like(error)
    for mode in range(shapes.shape[1]):
        np.multiply(scored, scores[:, mode, None], out=term)
        term *= shapes[:, mode]
        error -= term
        sums[:, mode] = np.einsum("ts,ts->s", error, error)
    return Partial(cells=(sums,))
