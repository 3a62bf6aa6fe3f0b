"""Figures of what a saved model makes of new data, which has no result to draw itself."""

from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from xeof.fields.samples import Samples
from xeof.plots import draw_map, plain_text
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import Geometry
from xeof.plots.timeline import time_axis

MOST_PCS = 3


def last_image(output: xr.Dataset, name: Hashable, dims: Sequence[Hashable]) -> Any:
    """The newest image as it was observed and as it was filled, and the error if there is one."""
    image = output.isel(dict.fromkeys(dims, -1)).compute()
    filled, error = image[name], image.get(f"{name}_error")
    axes = panels(None, 2 if error is None else 3, Geometry.of(filled).shape)
    scale: dict[str, Any] = {"vmin": float(filled.min()), "vmax": float(filled.max())}
    observed = filled.where(image[f"{name}_was_filled"] == 0).assign_attrs(filled.attrs)
    title = plain_text(f"observed, {str(image[dims[-1]].values).replace('T', ' ')[:16]}")
    draw_map(observed, axes[0], title=title, land=filled.isnull(), **scale)
    draw_map(filled, axes[1], title="filled", **scale)
    if error is not None:
        draw_map(error, axes[2], title="standard error", cmap="YlOrRd")
    return axes[0].figure


def projected(pcs: xr.DataArray) -> Any:
    """The leading PCs against time."""
    samples = Samples.of(pcs, [dim for dim in pcs.dims if dim != "mode"])
    ax = one_axes(None, size=(7.5, 2.8))
    places = time_axis(ax, samples, pcs[samples.dims[-1]])
    for mode in pcs["mode"].values[:MOST_PCS]:
        runs = samples.sort(pcs.sel(mode=mode)).reshape(-1, len(places)).T
        ax.plot(places, runs, ".-", color=f"C{mode - 1}", markersize=3)[0].set_label(f"PC {mode}")
    ax.set_ylabel("standardized PC")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=MOST_PCS, frameon=False)
    return ax.figure
