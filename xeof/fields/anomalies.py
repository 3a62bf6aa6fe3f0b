"""What every EOF method shares: anomalies going in, and labelled modes coming out."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields import cf, grid
from xeof.fields.baseline import Baseline, Terms, fit_baseline
from xeof.fields.layout import Layout, describe
from xeof.fields.loading import Field
from xeof.linalg.svd import Modes

RESERVED = {
    *("mode", "pcs", "scores", "variance", "variance_fraction", "patterns", "vectors", "mean"),
    *("cycle_position", "climatology", "trend", "cell_weight", "cell_scale", "filled", "trial"),
    *("analysis_mask", "rotation", "unrotated_mode"),
}
HEADROOM = 1e8
"""Leaves room for the small modes, and for sums and intervals of the large ones."""


@dataclass(frozen=True)
class Removal:
    """The user's choices of what is removed before a fit."""

    center: bool = True
    standardize: bool = False
    anomaly: str | None = None
    base_period: Any = None
    detrend: bool = False


@dataclass(frozen=True)
class Anomalies:
    """(values - baseline) / scale, for the cells of a field."""

    field: Field
    removal: Removal
    values: Blocks
    baseline: Baseline
    scale: Array

    @property
    def blocks(self) -> Blocks:
        return self.baseline.anomalies(self.values, self.scale)


def terms_of(field: Field, removal: Removal) -> Terms:
    """The baseline's terms, with any trend taken about the mean time."""
    samples = field.layout.samples
    origin = _trend_origin(field, removal)
    return samples.terms(removal.anomaly, removal.base_period, origin, removal.center)


def remove_baseline(
    field: Field, removal: Removal, values: Blocks | None = None, terms: Terms | None = None
) -> Anomalies:
    """Fit the baseline and the scales to `values`, which are the field's own unless given."""
    values = field.values if values is None else values
    baseline = fit_baseline(values, terms or terms_of(field, removal))
    if not (baseline.spread * field.area).any():
        raise ValueError(
            "The field has no variance left to analyse: every weighted cell is constant, or seen "
            "only once" + (f" in each {removal.anomaly}" if removal.anomaly else "") + ". EOFs "
            "need values that change along the sample dimension."
        )
    return Anomalies(field, removal, values, baseline, scales(field, removal, baseline.spread))


def scales(field: Field, removal: Removal, spread: Array) -> Array:
    """Each cell's divisor: its own spread, or that of its variable if there are several.

    The components of a vector share one, so that a rotation of the axes changes nothing.
    """
    keys = [cf.vector_key(source.data) for source in field.sources]
    if len(set(keys)) == 1 and not removal.standardize:
        return np.ones(len(spread))
    group = field.layout.per_cell([keys.index(key) for key in keys])
    total = np.bincount(group, field.area)[group]
    typical = np.sqrt(np.bincount(group, field.area * spread**2)[group] / total)
    typical[typical == 0] = 1
    if not removal.standardize:
        return typical
    _, place, components = np.unique(
        field.site * len(keys) + group, return_inverse=True, return_counts=True
    )
    spread = np.sqrt(np.bincount(place, spread**2) / components)[place]
    # What is left of a constant cell is rounding, which must not be blown up.
    return np.where(spread > 1e-10 * typical, spread, typical)


def check_request(field: Field, n: Any, most: int, method: str) -> int:
    """`n` as a number of modes that the data hold, once it is clear that they can be labelled."""
    taken = sorted(RESERVED & {*field.data.coords, *field.data.dims}, key=str)
    if taken:
        raise ValueError(
            f"The result uses the name {taken[0]!r}, which the data already have. Rename it, as in "
            f"da.rename({taken[0]}='my_{taken[0]}')."
        )
    example = f"as in {method}(n={max(1, min(3, most))})"
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n={n!r} must be a whole number of modes, {example}.")
    if not 1 <= operator.index(n) <= most:
        raise ValueError(
            f"n={n} is out of range: {np.count_nonzero(field.per_sample)} samples with data and "
            f"{np.count_nonzero(field.area)} weighted cells hold from 1 to {most} modes, {example}."
        )
    return operator.index(n)


def most_modes(field: Field, removal: Removal) -> int:
    """The rank that the anomalies can have. Centring uses up one sample."""
    n_samples = np.count_nonzero(field.per_sample)
    if n_samples < 2:
        raise ValueError(
            "Only one time step has any observation, and EOFs need at least two. Check da.count()."
        )
    return int(min(n_samples - bool(removal.center), np.count_nonzero(field.area)))


def label_modes(
    anomalies: Anomalies, modes: Modes, method: str
) -> tuple[xr.Dataset, dict[str, Any]]:
    """The flat dataset and the settings of a result. Signs are set here.

    The settings also hand over the `input`, which a result refers to but never saves.
    """
    field, removal, scale = anomalies.field, anomalies.removal, anomalies.scale
    layout, modes = field.layout, modes.with_signs(field.rank_in_order)
    own_units = {part.units for part in layout.parts}
    units = own_units.pop() if len(own_units) == 1 else None
    if (scale != 1).any():
        units = "1"
    variables = {
        **mode_variables(layout, modes, scale, units),
        **_baseline_variables(anomalies),
        **layout.maps("cell_weight", field.area, [], "relative area of each cell of {}", "1"),
        **layout.maps("cell_scale", scale, [], "divisor of the anomalies of {}", "{}"),
    }
    for part, source in zip(layout.parts, field.sources, strict=True):
        variables["cell_weight" + part.suffix].attrs["comment"] = source.weighting
        # A mask that is fixed in time shows in the cells that have weights.
        if source.mask is not None and set(source.mask.dims) & set(layout.samples.dims):
            attrs = {"long_name": "whether the value was analysed"}
            variables["analysis_mask" + part.suffix] = xr.Variable(
                source.mask.dims, source.mask.data, attrs
            )
    numbers = np.arange(1, len(modes.variance) + 1, dtype=np.int32)
    state = xr.Dataset(variables, field.data.coords).assign_coords(
        mode=("mode", numbers, {"long_name": "mode number"})
    )
    period = removal.base_period
    period = (period.start, period.stop) if isinstance(period, slice) else period
    settings = {
        "method": method,
        "center": bool(removal.center),
        "standardize": bool(removal.standardize),
        "anomaly": removal.anomaly,
        "base_period": period and [None if end is None else str(end) for end in period],
        "trend_origin": _trend_origin(field, removal),
        "total_variance": modes.total_variance,
        "input": field.data,
    }
    if isinstance(field.data, xr.Dataset):
        state.attrs = dict(field.data.attrs)
    return state, settings


def mode_variables(
    layout: Layout, modes: Modes, scale: Array, units: str | None, rotation: str | None = None
) -> dict[str, xr.Variable]:
    """The members that have a `mode` dimension. `units` are those of the scaled anomalies."""
    squared = "1" if units == "1" else "({})^2"
    variance = modes.variance.astype(variance_dtype(modes.variance, layout.dtype))
    fraction = (modes.variance / modes.total_variance).astype(layout.dtype)
    scores = modes.pcs * np.sqrt(modes.variance)
    patterns = modes.patterns * scale[:, None]
    pattern = "EOF pattern of {}" if rotation is None else f"{rotation} EOF pattern of {{}}"
    vector = "unit eigenvector of {}" if rotation is None else f"{rotation} unit vector of {{}}"
    return {
        **layout.maps("patterns", patterns, ["mode"], pattern, "{}"),
        **layout.maps("vectors", modes.vectors, ["mode"], vector, "1"),
        "pcs": layout.series(modes.pcs, ["mode"], describe("standardized PC", "1")),
        "scores": layout.series(scores, ["mode"], describe("PC score", "{}", units)),
        "variance": xr.Variable("mode", variance, describe("variance of mode", squared, units)),
        "variance_fraction": xr.Variable("mode", fraction, describe("share of variance", "1")),
    }


def variance_dtype(variance: Array, dtype: np.dtype) -> np.dtype:
    """The data's type, unless their squares lie near or beyond the ends of its range."""
    limits = np.finfo(dtype)
    fits = float(limits.tiny) * HEADROOM < variance.max() < float(limits.max) / HEADROOM
    return dtype if fits else np.dtype(np.float64)


def sorted_cells(layout: Layout, state: xr.Dataset) -> Array:
    """A distinct number for each cell, which does not depend on how the field is stored."""
    sites = [
        grid.sites(state["cell_weight" + part.suffix], list(part.space))[part.valid]
        for part in layout.parts
    ]
    names = np.argsort(np.argsort([str(part.name) for part in layout.parts]))
    return np.concatenate(sites) * len(names) + layout.per_cell(names)


def _trend_origin(field: Field, removal: Removal) -> float | None:
    return float(field.layout.samples.need_times().mean()) if removal.detrend else None


def _baseline_variables(anomalies: Anomalies) -> dict[str, xr.Variable]:
    layout, removal = anomalies.field.layout, anomalies.removal
    levels, variables = anomalies.baseline.coefficients, {}
    if removal.detrend:
        dated = layout.samples.dates is not None
        name = "trend of {} per " + ("year" if dated else "unit of the sample coordinate")
        variables = layout.maps("trend", levels[:, -1], [], name, "({})/year" if dated else None)
        levels = levels[:, :-1]
    if removal.anomaly is None:
        return variables | layout.maps("mean", levels[:, 0], [], "mean removed from {}", "{}")
    if removal.base_period is not None and removal.center:
        terms = replace(terms_of(anomalies.field, removal), center=False)
        cycle = fit_baseline(anomalies.values, terms).coefficients[:, : terms.n_seasons]
        name = "mean departure of {} from the climatology"
        variables |= layout.maps("mean", levels[:, 0] - cycle[:, 0], [], name, "{}")
        levels = cycle
    name = f"climatology of {{}} by {removal.anomaly}"
    return variables | layout.maps("climatology", levels, ["cycle_position"], name, "{}")
