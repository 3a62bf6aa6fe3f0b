"""The axes that a plot draws on: the user's, or new ones."""

import math
from typing import Any

import numpy as np

from xeof.plots.types import Axes

PAGE_WIDTH = 10.0


def one_axes(ax: Axes | None, projection: Any = None, size: tuple[float, float] = (6, 3.5)) -> Axes:
    """`ax`, or the axes of a new figure of `size` inches."""
    from xeof.plots.page import new_page

    _refuse_both(ax, projection)
    return new_page(*size).add_subplot(projection=projection) if ax is None else ax


def panels(
    ax: Any, count: int, shape: float, columns: int | None = None, projection: Any = None
) -> list[Axes]:
    """`count` axes: those of `ax`, or a new grid whose panels are `shape` times as high as wide."""
    from xeof.plots.page import new_page

    _refuse_both(ax, projection)
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < count:
            raise ValueError(
                f"This plot has {count} panels, and ax holds {len(given)}. Pass one for each, as "
                f"in ax=plt.subplots({count})[1]."
            )
        return given[:count]
    columns = min(count, columns or (1 if shape < 0.35 else 2 if count in (2, 4) else 3))
    rows = math.ceil(count / columns)
    width = min(PAGE_WIDTH / columns, 7.5, 3.5 / shape + 1.5)
    figure = new_page(width * columns, rows * ((width - 1.4) * shape + 0.8))
    return [figure.add_subplot(rows, columns, i + 1, projection=projection) for i in range(count)]


def _refuse_both(ax: Any, projection: Any) -> None:
    if ax is not None and projection is not None:
        raise ValueError(
            "Axes that exist keep their projection, so give ax or projection but not both, as in "
            "ax=plt.axes(projection=ccrs.Robinson())."
        )
