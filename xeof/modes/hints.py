"""Notice when the first mode is only the seasonal cycle or a trend."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xeof.engine import Array

if TYPE_CHECKING:
    from xeof.modes.result import Result

MOSTLY = 0.6
FEWEST_SAMPLES = 10
SHORTEST_CYCLE = 0.9
"""In years. In a shorter record the seasons cannot be told from a drift."""


def first_mode_hint(result: Result) -> str | None:
    """A sentence for the repr, if two annual harmonics or a line explain most of PC 1."""
    samples, settings = result.layout.samples, result.settings
    pc = samples.sort(result.pcs)[:, 0].astype(np.float64)
    known = np.isfinite(pc)
    if samples.times is None or len(np.unique(samples.times[known])) < FEWEST_SAMPLES:
        return None
    pc, times = pc[known], samples.times[known]
    trend = _explained(pc, [times - times.mean()]) * (settings["trend_origin"] is None)
    cycle = 0.0
    if samples.dates is not None and np.ptp(times) >= SHORTEST_CYCLE and not settings["anomaly"]:
        waves = [wave(2 * np.pi * k * times) for k in (1, 2) for wave in (np.sin, np.cos)]
        # In yearly samples the harmonics are constant, but for a drift of the calendar.
        cycle = _explained(pc, [wave for wave in waves if wave.std() > 0.2])
    if max(cycle, trend) < MOSTLY:
        return None
    what, cure = ("the seasonal cycle", "anomaly='month'")
    if trend > cycle:
        what, cure = "a trend", "detrend=True"
    return f"mode 1 is mostly {what} ({max(cycle, trend):.0%} of PC 1): {cure} removes it"


def _explained(series: Array, terms: list[Array]) -> float:
    """R^2, adjusted for the number of terms."""
    design = np.column_stack([np.ones(len(series)), *terms])
    residual = series - design @ np.linalg.lstsq(design, series)[0]
    spare = len(series) - design.shape[1]
    return float(1 - residual @ residual / spare / (series.var(ddof=1) + 1e-300))
