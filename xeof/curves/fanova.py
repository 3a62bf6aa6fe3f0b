"""`xeof.fanova`."""

from collections.abc import Hashable, Mapping
from typing import Unpack

import numpy as np
import xarray as xr

from xeof.curves.anova import anova
from xeof.curves.fanova_result import FANOVAResult
from xeof.curves.fit import GROUP, FanovaFit
from xeof.curves.groups import block_numbers, numbered
from xeof.curves.reading import Curves, curve_variables, read_curves, smooth
from xeof.engine import Array, single_threaded_blas
from xeof.fields.labels import describe, refuse_taken
from xeof.keywords import CurveKeywords
from xeof.parameters import Data, checked, one_seed


@checked()
def fanova(
    data: Data,
    groups: str | xr.DataArray,
    *,
    blocks: str | xr.DataArray | Mapping[Hashable, int] | None = None,
    permutations: int = 999,
    seed: int = 0,
    **keywords: Unpack[CurveKeywords],
) -> FANOVAResult[Data]:
    """Functional ANOVA: curve = mean + effect of its group + residual, with effects summing to 0.

    The p-value and the bands take the curves as independent. Neighbouring grid cells are not, so
    give `blocks` for a grid.

    Parameters
    ----------
    groups : str or DataArray
        A label for each curve, or the name of a coordinate that holds them. Curves whose label is
        NaN, None or "" are left out, and counted.
    blocks : dict, str or DataArray, optional
        Sets of curves that swap labels together: tiles such as ``{"lat": 10, "lon": 10}``, or a
        label for each curve. A block that holds several groups is split by group.
    permutations : int
        How many times the labels are shuffled. With 0 there is no test.
    dim, basis, n_basis, period, smoothing, weights, mask, transform
        As for `fpca`.

    Examples
    --------
    >>> import xeof
    >>> curves = xeof.datasets.beckers_rixen()["observed"]
    >>> result = fanova(curves, (curves.time > 3).rename("late"), dim="x")
    >>> result.effects.dims, result.p_value < 0.05
    (('late', 'x'), True)
    """
    (like, *_), dim = curve_variables(data, keywords["dim"])
    positions, labels, name = numbered(groups, "groups", data, like, dim)
    block = None if blocks is None else block_numbers(blocks, data, like, dim)
    _check_groups(len(labels), np.inf, "curves")
    labelled = positions >= 0
    curves: Curves = read_curves(data, keywords, None if labelled.all() else labelled)

    # Curves of no area have no say, and the rest are shuffled in the order of sorted labels.
    first, area = curves.layout.parts[0], curves.area
    used = np.argsort(curves.site)
    used = used[area[used] > 0]
    present, group = np.unique(first.gather(positions), return_inverse=True)
    _check_groups(len(present), len(used), "curves")
    weightless = labels[present[np.bincount(group, area) == 0]]
    if weightless.size:
        raise ValueError(
            f"The curves of group {weightless[0]} all have a weight of 0. Leave the group out, or "
            "use weights=None."
        )
    unit = None if block is None else _units(first.gather(block)[used], group[used])

    with single_threaded_blas():
        smoothed = smooth(curves, keywords)
    frame, coefficients = smoothed.frame, smoothed.coefficients[used]
    found = anova(
        coefficients, area[used], group[used], unit, frame.design, int(permutations), one_seed(seed)
    )
    mean, effect, fitted = found.fitted.mean(axis=0), "group effect on {}", "group mean of {}"
    refuse_taken([GROUP, "permutation"], frame.layout.taken)
    explained = "share of the variance of {} that the groups explain"
    position = describe(f"position of each curve's group along {GROUP}, or -1", None)
    fit = smoothed.fit(mean, "mean over the groups of {}", int((~labelled).sum())).extended(
        FanovaFit,
        layout=frame.layout.with_coords({GROUP: labels[present]}),
        groups=_dimension_name(name, curves),
        effects=frame.at_points(found.fitted - mean, [GROUP], effect),
        effects_coefficients=frame.coefficients(found.fitted - mean, [GROUP], effect),
        effects_error=frame.each(
            found.error, [GROUP, dim], f"standard error of the {effect}", "{}"
        ),
        fitted=frame.at_points(found.fitted, [GROUP], fitted),
        fitted_coefficients=frame.coefficients(found.fitted, [GROUP], fitted),
        f=frame.each(found.f, [dim], "F ratio of {}", "1"),
        r_squared=frame.each(found.r_squared, [dim], explained, "1"),
        shuffled_f=xr.Variable(
            "permutation", found.shuffled_f, describe("largest F with shuffled labels", "1")
        ),
        curve_group=xr.Variable(list(first.space), first.scatter(group, -1, np.int32), position),
        group_size=xr.Variable(
            GROUP, np.bincount(group).astype(np.int32), describe("number of curves", "1")
        ),
        p_value=found.p_value,
        n_units=found.n_units,
        blocked=unit is not None,
    )
    return FANOVAResult(fit)


def _dimension_name(name: Hashable, curves: Curves) -> str:
    """The groups' own name, unless they have none or the effects already use it."""
    dims, layout = curves.coord.dims, curves.layout
    taken = [key for key, coord in layout.coords.coords.items() if coord.dims in ((), dims)]
    taken += [None, *dims, *(layout.names if layout.is_dataset else ())]
    return "group" if name in taken else str(name)


def _units(block: Array, group: Array) -> Array:
    """Number the pieces into which the groups cut the blocks."""
    if (block < 0).any():
        raise ValueError(
            f"blocks has no label for {np.count_nonzero(block < 0)} of the curves. Give each one, "
            "or leave them out with mask=blocks.notnull()."
        )
    pieces, unit = np.unique(block * (group.max() + 1) + group, return_inverse=True)
    _check_groups(group.max() + 1, len(pieces), "blocks")
    return unit


def _check_groups(n_groups: int, count: float, what: str) -> None:
    if n_groups < 2:
        raise ValueError(
            f"The curves with data fall in {'only one group' if n_groups else 'no group'}, and "
            "fanova needs at least two. Give labels that differ, as in groups=da.lat > 45."
        )
    if n_groups >= count:
        raise ValueError(
            f"There are as many groups as {what} ({n_groups}), which leaves no variation within "
            "groups to test against. "
            + (
                "Use smaller blocks."
                if what == "blocks"
                else "Use fewer, as in groups=da.lat > 45."
            )
        )
