"""The phase diagram of an oscillation."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.samples import Samples
from xeof.plots.axes import one_axes
from xeof.plots.subjects import ModeNumbers, mode_numbers
from xeof.plots.text import plain_text
from xeof.plots.types import Axes


def phase_diagram(
    result: Any, modes: ModeNumbers = None, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the path of two PCs against each other. An oscillation goes round in circles.

    Parameters
    ----------
    result : a result with `pcs`, or DataArray
        PCs along `mode`, such as `result.pcs.sel(time="2010")` or what `project` returned.
    modes : two mode numbers, or one complex mode
        By default the first two, or the real and imaginary parts of the first complex one.
    **style
        For the dots, which are coloured from the first sample to the last.

    Examples
    --------
    >>> import xeof
    >>> phase_diagram(xeof.datasets.travelling_wave()["truth"].eof.pca(2)).get_ylabel()
    'PC 2'
    """
    from matplotlib.patches import Circle

    own = result if isinstance(result, xr.DataArray) else result.pcs
    count = 1 if own.dtype.kind == "c" else 2
    numbers = mode_numbers(own["mode"].values.tolist(), modes, count)
    if len(numbers) != count:
        raise ValueError(
            "A phase diagram needs two real modes or one complex mode, as in modes=[1, 2]."
        )
    samples = Samples.of(own, [dim for dim in own.dims if dim != "mode"])
    values = samples.sort(own.sel(mode=numbers))
    x, y = values.T if count == 2 else (values[:, 0].real, values[:, 0].imag)
    parts = [f"{part} part of PC {numbers[0]}" for part in ("real", "imaginary")]
    names = [f"PC {number}" for number in numbers] if count == 2 else parts

    ax, length = one_axes(ax, size=(4.8, 4)), samples.shape[-1]
    breaks = np.flatnonzero(np.isinf(samples.steps)) + 1
    ax.plot(np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan), color="0.7", linewidth=0.6)
    look: dict[str, Any] = {"c": np.arange(len(x)) % length, "s": 10, "zorder": 2}
    look |= {} if "c" in style else {"vmax": length - 1}
    dots = ax.scatter(x, y, **look | style)
    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.3", linewidth=0.6, linestyle="--"))
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.6", linewidth=0.6, zorder=0)
    limit = 1.08 * max(1, np.nanmax(np.abs([x, y])))
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), xlabel=names[0], ylabel=names[1], aspect=1)
    if "c" not in style:
        bar = ax.figure.colorbar(dots, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        labels = own[samples.dims[-1]].values[samples.order[[0, length - 1]] % length]
        ends = labels if samples.dates is None else samples.dates.values[[0, length - 1]]
        bar.set_ticks([0, length - 1], labels=[plain_text(str(end)[:10]) for end in ends])
    return ax
