"""The figure that all plots open. Importing this module loads matplotlib."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


class Page(Figure):
    """A figure that a notebook shows once, whether or not it is the value of the cell."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        # The inline backend would show it again at the end of the cell, if it were still open.
        if "inline" in plt.get_backend():
            plt.close(self)
        return {}


def new_page(width: float, height: float) -> Figure:
    """An empty figure of that size in inches, which `plt.show()` knows of."""
    return plt.figure(figsize=(width, height), layout="constrained", FigureClass=Page)
