"""The figure of `Result.significance`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xeof.plots.text import plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from xeof.significance.result import Significance


def significance(tests: Significance) -> Figure:
    """The shares of variance with their errors, and beside those of the surrogates.

    >>> import xeof
    >>> tests = xeof.datasets.beckers_rixen()["truth"].eof.pca(3).significance()
    >>> [ax.get_title() for ax in significance(tests).axes]
    ['Sampling error', 'Permutation test']
    """
    from matplotlib.ticker import MaxNLocator

    from xeof.plots.page import new_page

    panels = [_errors, _against_null] if tests.settings["permutations"] else [_errors]
    figure = new_page(4.6 * len(panels), 3.6)
    figure.suptitle(plain_text(tests.heading.removeprefix("xeof ")))
    for ax, draw in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw(tests, ax)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="mode", ylabel="variance (%)", ylim=(0, None))
        ax.set_xlim(0.5, tests.state.sizes["mode"] + 0.5)
        ax.legend(frameon=False)
    return figure


def _errors(tests: Significance, ax: Axes) -> None:
    state = tests.state
    modes, share = state["mode"].values, 100 * tests.variance_fraction.values
    if tests.settings["resamples"]:
        low, high = 100 * tests.fraction_interval.values
        label = f"{100 - 100 * tests.settings['alpha']:g}% bootstrap interval"
        ax.bar(modes, high - low, 0.4, low, color="0.82", label=label)
    error = share * (2 / tests.effective_samples.values) ** 0.5
    ax.errorbar(modes, share, error, fmt="o", markersize=4, capsize=3, label="North's error")
    if tests.settings["gappy"]:
        ax.plot(
            modes + 0.3, 100 * tests.observed_variance_fraction, "xC1", label="at observed points"
        )
    ax.set_title("Sampling error")


def _against_null(tests: Significance, ax: Axes) -> None:
    modes, share = tests.state["mode"].values, 100 * tests.tested_fraction.values
    passed = tests.significant.values
    label = f"{100 - 100 * tests.settings['alpha']:g}% of surrogates lie below"
    ax.plot(modes, 100 * tests.null_fraction, "_--", color="C3", label=label)
    for chosen, face, name in ((passed, "C0", "significant"), (~passed, "none", "not significant")):
        if chosen.any():
            ax.plot(modes[chosen], share[chosen], "oC0", markerfacecolor=face, label=name)
    ax.set_title("Permutation test")
