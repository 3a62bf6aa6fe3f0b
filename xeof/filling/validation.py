"""The holdout, from the user's keyword to the labelled report."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.layout import describe
from xeof.fields.loading import Field, boolean
from xeof.filling.lowrank.solver import GapFit, Sample

PREFIX = "validation_"
NO_FILTER = -1.0


def held_points(field: Field, validation: Any, classic: bool) -> str | tuple[Array, Array]:
    """The kind of holdout to draw, or the (row, cell) indices of the user's own."""
    if validation is None or isinstance(validation, str):
        if validation not in (None, "clouds", "random"):
            raise ValueError(
                f"validation={validation!r} must be 'clouds', 'random' or a boolean DataArray."
            )
        return "classic" if classic and validation != "clouds" else validation or "clouds"
    samples = field.layout.samples
    points = []
    for part, source in zip(field.layout.parts, field.sources, strict=True):
        own = validation[part.name] if isinstance(validation, xr.Dataset) else validation
        sizes = {dim: source.data.sizes[dim] for dim in (*samples.dims, *part.space)}
        flags = boolean(own, source.data, "validation").set_dims(sizes).data
        flat = np.asarray(np.flatnonzero(flags))
        rows, places = np.divmod(flat, flags.size // samples.size)
        cells = part.scatter(np.arange(part.cells.stop), -1, np.intp).ravel()[places]
        points.append(np.stack([np.argsort(samples.order)[rows], cells])[:, cells >= 0])
    rows, cells = np.hstack(points)
    return rows, cells


def report(
    field: Field, sample: Sample, fit: GapFit, scale: Array
) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    """The variables and the attributes of `result.validation`."""
    layout, trials = field.layout, fit.trials
    chosen = [trial is fit.chosen for trial in trials].index(True)
    tried = {
        "n": ([trial.rank for trial in trials], "rank of the fill"),
        "shrinkage": (
            [trial.shrinkage / np.sqrt(layout.samples.size) for trial in trials],
            "size of a mode that is held back by half, in standard deviations",
        ),
        "time_filter": (
            [NO_FILTER if trial.smoothing is None else trial.smoothing for trial in trials],
            "how far the persistence of each mode is raised towards 1, or -1 for no filter",
        ),
    }
    variables = {
        PREFIX + name: xr.Variable("trial", values, {"long_name": long_name})
        for name, (values, long_name) in tried.items()
    }
    attrs = {name: values[chosen] for name, (values, _) in tried.items()}
    attrs |= {"trial": chosen, "holdouts": len(sample.holdouts), "converged": int(fit.converged)}

    squares = np.array([trial.squared_errors for trial in trials]) * scale[sample.cells] ** 2
    counts = np.sum([held.sum(axis=0) for held in sample.holdouts], axis=0)
    column = np.full((len(scale), 1), -1)
    column[sample.cells, 0] = np.arange(len(sample.cells))
    first = layout.samples.unsort(sample.holdouts[0])
    for part in layout.parts:
        own = (sample.cells >= part.cells.start) & (sample.cells < part.cells.stop)
        points = int(counts[own].sum())
        rmse = np.sqrt(squares[:, own].sum(axis=1) / (points or np.nan))
        name = f"RMS error of {part.title} at the held-out values"
        variables[f"{PREFIX}rmse{part.suffix}"] = xr.Variable(
            "trial", rmse, describe(name, "{}", part.units)
        )
        columns = part.scatter(column, -1, np.int32)
        mask = part.field(_held_tile, layout.samples.dims, first, columns, dtype=bool)
        mask.attrs = {"long_name": "whether the value was in the first holdout"}
        variables[f"{PREFIX}mask{part.suffix}"] = mask
        attrs |= {"rmse" + part.suffix: float(rmse[chosen]), "points" + part.suffix: points}
    return variables, attrs


def _held_tile(held: Array, column: Array) -> Array:
    mask = np.zeros((len(held), len(column)), dtype=bool)
    sampled = np.flatnonzero(column >= 0)
    mask[:, sampled] = held[:, column[sampled, 0]]
    return mask
