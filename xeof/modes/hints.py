"""Notice when the first mode is only the seasonal cycle or a trend, or an ensemble is space."""

import re

import numpy as np

from xeof.engine import Array
from xeof.fields.layout import Layout
from xeof.messages import Advice, Message
from xeof.modes.fit import ModesFit

MOSTLY = 0.6
FEWEST_SAMPLES = 10
SHORTEST_CYCLE = 0.9
"""In years. In a shorter record the seasons cannot be told from a drift."""
ENSEMBLE = re.compile(
    r"(ensemble_)?members?(_id)?|ens(emble)?|reali[sz]ations?|number|runs?|models?|source_id", re.I
)


def first_mode_hint(fit: ModesFit) -> Message | None:
    """A sentence for the repr, if two annual harmonics or a line explain most of PC 1."""
    samples, removals = fit.layout.samples, fit.removed.removals
    pc = fit.pcs[:, 0].astype(np.float64)
    known = np.isfinite(pc)
    if samples.times is None or len(np.unique(samples.times[known])) < FEWEST_SAMPLES:
        return None
    pc, times = pc[known], samples.times[known]
    trend = _explained(pc, [times - times.mean()]) * any(r.trend_origin is None for r in removals)
    cycle, has_seasons = 0.0, not all(removal.anomaly for removal in removals)
    if samples.dates is not None and np.ptp(times) >= SHORTEST_CYCLE and has_seasons:
        waves = [wave(2 * np.pi * k * times) for k in (1, 2) for wave in (np.sin, np.cos)]
        # In yearly samples the harmonics are constant, but for a drift of the calendar.
        cycle = _explained(pc, [wave for wave in waves if wave.std() > 0.2])
    if max(cycle, trend) < MOSTLY:
        return None
    what, cure = "the seasonal cycle", Advice("anomaly", "month")
    if trend > cycle:
        what, cure = "a trend", Advice("detrend", True)
    return Message(
        f"mode 1 is mostly {what} ({max(cycle, trend):.0%} of PC 1): ", cure, " removes it"
    )


def ensemble_hint(layout: Layout) -> Message | None:
    """A sentence for the repr, if a dimension that was taken for space looks like an ensemble's."""
    space = (dim for part in layout.parts for dim, size in part.space.items() if size > 1)
    dim = next((dim for dim in space if ENSEMBLE.fullmatch(str(dim))), None)
    if dim is None:
        return None
    pooled, apart = Advice("dim", (dim, *layout.samples.dims)), Advice("by", dim)
    return Message(f"{dim!r} was taken for space: ", pooled, " pools it, and ", apart, " fits each")


def _explained(series: Array, terms: list[Array]) -> float:
    """R^2, adjusted for the number of terms."""
    design = np.column_stack([np.ones(len(series)), *terms])
    residual = series - design @ np.linalg.lstsq(design, series)[0]
    spare = len(series) - design.shape[1]
    return float(1 - residual @ residual / spare / (series.var(ddof=1) + 1e-300))
