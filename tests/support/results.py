"""One field for each method, and the round trip through a file."""

from functools import cache

import matplotlib.pyplot as plt

import xeof
from tests.support.fields import cloudy, ocean

METHODS = ("pca", "lseof", "rseof", "dineof")


def suited(method, field):
    """`field`, under clouds if the method takes gaps."""
    return field if method == "pca" else cloudy(field)


@cache
def fitted(method, lazy=False):
    """A field and three modes of it."""
    field = suited(method, ocean())
    field = field.chunk(time=20, lon=7) if lazy else field
    return field, getattr(xeof, method)(field, 3)


def reopened(result, folder):
    result.to_netcdf(folder / "result.nc")
    return xeof.open_result(folder / "result.nc")


def panels(result, draw=True):
    """How many axes the result's plot has. Drawing shows that it can be laid out, and is slow."""
    figure = result.plot()
    if draw:
        figure.canvas.draw()
    plt.close(figure)
    return len(figure.axes)
