"""The figure that all plots open. Importing this module loads matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

MOST_PASSES = 8


class Fitted(ConstrainedLayoutEngine):
    """Constrained layout, repeated until no label lies beyond the page.

    A map of a fixed shape leaves slack in its cell. One pass counts that as room for the labels,
    and then lets the map grow into it.
    """

    def execute(self, fig: Figure) -> Any:
        for _ in range(MOST_PASSES):
            grids = super().execute(fig)
            box = fig.get_tightbbox()
            if min(*box.min, *(fig.get_size_inches() - box.max)) >= 0:
                break
        return grids


class Page(Figure):
    """A figure that a notebook shows once, whether or not it is the value of the cell."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        # The inline backend would show it again at the end of the cell, if it were still open.
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def new_page(width: float, height: float) -> Figure:
    """An empty figure of that size in inches, which `plt.show()` knows of."""
    return plt.figure(figsize=(width, height), layout=Fitted(), FigureClass=Page)
