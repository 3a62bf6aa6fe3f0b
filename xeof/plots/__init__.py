"""Figures of results. Each function draws on the `ax` it is given, or on a new figure."""

from xeof.plots.comparison import comparison, reconstructions
from xeof.plots.dynamics.phases import phase_diagram
from xeof.plots.filling import snapshot, validation
from xeof.plots.maps import draw_map
from xeof.plots.modes import patterns, pcs, regression, scree
from xeof.plots.overview import summary
from xeof.plots.text import plain_text

__all__ = [
    "comparison",
    "draw_map",
    "patterns",
    "pcs",
    "phase_diagram",
    "plain_text",
    "reconstructions",
    "regression",
    "scree",
    "snapshot",
    "summary",
    "validation",
]
