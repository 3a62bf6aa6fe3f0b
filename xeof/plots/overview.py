"""The one-page summary of a result."""

from typing import Any

from xeof.plots.filling import validation
from xeof.plots.geometry import map_shape
from xeof.plots.modes import patterns, pcs, scree
from xeof.plots.subjects import Modal, ModeNumbers, is_filled, mode_numbers, page_title
from xeof.plots.types import Figure

MOST_VARIABLES = 3
MAP_WIDTH = 4.8
SERIES_WIDTH = 4.6
FOOT_HEIGHT = 2.5


def summary(result: Modal, modes: ModeNumbers = None, *, projection: Any = None) -> Figure:
    """One page: each leading pattern beside its PC, the scree plot and any validation curve.

    This is what `result.plot()` draws. Of a Dataset it maps the first three variables.

    >>> import xeof
    >>> summary(xeof.datasets.beckers_rixen()["truth"].eof.pca(3)).get_suptitle()
    'truth: pca'
    """
    from xeof.plots.page import new_page

    layout, numbers = result.fit.layout, mode_numbers(range(1, result.fit.modes.n + 1), modes)
    parts, shape = layout.parts[:MOST_VARIABLES], map_shape(layout.grids[0])
    width = min(MAP_WIDTH if shape > 0.35 else 6.2, 2.3 / shape + 1.5)
    height = len(numbers) * (max(1, (width - 1.5) * shape) + 0.75)
    widths = [width] * len(parts) + [SERIES_WIDTH]
    figure = new_page(sum(widths), height + FOOT_HEIGHT + 0.3)
    bands = figure.add_gridspec(2, height_ratios=[height, FOOT_HEIGHT])
    top, foot = figure.add_subfigure(bands[0]), figure.add_subfigure(bands[1])
    cells = top.add_gridspec(len(numbers), len(widths), width_ratios=[w - 1 for w in widths])
    for row, mode in enumerate(numbers):
        for column, part in enumerate(parts):
            panel = top.add_subplot(cells[row, column], projection=projection)
            patterns(result, mode, var=part.name, ax=panel)
        pcs(result, mode, ax=top.add_subplot(cells[row, -1]))
    if is_filled(result):
        left, right = foot.subplots(1, 2)
        scree(result, ax=left)
        validation(result, ax=right)
    else:
        scree(result, ax=foot.subplots())
    figure.suptitle(page_title(layout, parts, result.method))
    return figure
