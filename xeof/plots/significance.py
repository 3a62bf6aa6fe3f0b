"""The figure of `Result.significance`."""

from collections.abc import Mapping

import xarray as xr

from xeof.plots.text import plain_text
from xeof.plots.types import Axes, Figure


def significance(tests: Mapping[str, xr.Variable], title: str, alpha: float) -> Figure:
    """The shares of variance with their errors, and beside those of the surrogates.

    `tests` holds the members of a `Significance`, by their names.
    """
    from matplotlib.ticker import MaxNLocator

    from xeof.plots.page import new_page

    panels = [_errors, _against_null] if "p_value" in tests else [_errors]
    figure = new_page(4.6 * len(panels), 3.6)
    figure.suptitle(plain_text(title))
    for ax, draw in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw(tests, f"{100 - 100 * alpha:g}%", ax)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="mode", ylabel="variance (%)", ylim=(0, None))
        ax.set_xlim(0.5, tests["mode"].size + 0.5)
        ax.legend(frameon=False)
    return figure


def _errors(tests: Mapping[str, xr.Variable], level: str, ax: Axes) -> None:
    modes, share = tests["mode"].values, 100 * tests["variance_fraction"].values
    if "fraction_interval" in tests:
        low, high = 100 * tests["fraction_interval"].values
        label = f"{level} bootstrap interval"
        ax.bar(modes, high - low, 0.4, low, color="0.82", label=label)
    error = share * (2 / tests["effective_samples"].values) ** 0.5
    ax.errorbar(modes, share, error, fmt="o", markersize=4, capsize=3, label="North's error")
    if "observed_variance_fraction" in tests:
        ax.plot(
            modes + 0.3,
            100 * tests["observed_variance_fraction"],
            "xC1",
            label="at observed points",
        )
    ax.set_title("Sampling error")


def _against_null(tests: Mapping[str, xr.Variable], level: str, ax: Axes) -> None:
    modes, share = tests["mode"].values, 100 * tests["tested_fraction"].values
    passed = tests["significant"].values
    label = f"{level} of surrogates lie below"
    ax.plot(modes, 100 * tests["null_fraction"], "_--", color="C3", label=label)
    for chosen, face, name in ((passed, "C0", "significant"), (~passed, "none", "not significant")):
        if chosen.any():
            ax.plot(modes[chosen], share[chosen], "oC0", markerfacecolor=face, label=name)
    ax.set_title("Sign-flip test")
