"""The modes of another result, in the order and with the signs of a fit's own."""

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.grid import place
from xeof.fields.labels import describe, numbering
from xeof.modes.converting import cut_to
from xeof.modes.fit import ModesFit
from xeof.records import ModalFit


def match_modes(fit: ModesFit, other: ModalFit) -> xr.Dataset:
    """`Result.match`."""
    from scipy.optimize import linear_sum_assignment

    ours, theirs = fit.layout.columns(fit.modes.patterns), _on_cells(fit, other)
    shared = np.isfinite(theirs[:, 0]) & (fit.area > 0)
    if not shared.any():
        raise ValueError("The two results have no cell in common. Fit both to the same region.")
    ours, theirs = (own[shared] / fit.scale[shared, None] for own in (ours, theirs))
    area, variable = fit.area[shared], fit.layout.per_cell(range(len(fit.layout.parts)))[shared]
    congruence = _cosines(ours, theirs, area)
    correlation = _cosines(_centred(ours, area, variable), _centred(theirs, area, variable), area)
    pairs = linear_sum_assignment(np.abs(congruence), maximize=True)
    sign = np.where(congruence[pairs] < 0, -1, 1).astype(np.int8)

    def by_mode(values: Array, long_name: str) -> xr.Variable:
        return xr.Variable("mode", values, describe(long_name, "1"))

    def signed(own: xr.Variable) -> xr.Variable:
        own = own.isel(mode=pairs[1])
        return own.copy(data=(own * xr.Variable("mode", sign)).data)

    modes, numbers = other.modes, numbering("mode", fit.modes.n)["mode"][pairs[0]]
    return other.layout.with_coords({"mode": numbers}).table(
        {
            "patterns": tuple(map(signed, modes.patterns)),
            "pcs": signed(modes.pcs),
            "variance": modes.variance[pairs[1]],
            "variance_fraction": modes.variance_fraction[pairs[1]],
            "pattern_correlation": by_mode(
                sign * correlation[pairs], "correlation of the patterns"
            ),
            "congruence": by_mode(sign * congruence[pairs], "cosine between the patterns"),
            "other_mode": by_mode(pairs[1] + 1, "number of the mode in the other result"),
            "sign": by_mode(sign, "factor of the other result's mode"),
        }
    )


def _on_cells(fit: ModesFit, other: ModalFit) -> Array:
    """(cell, mode): the other's patterns at the fit's cells, and NaN where it has none."""
    layout, names, columns = fit.layout, other.layout.names, []
    if len(names) != len(layout.names) or (len(names) > 1 and set(names) != set(layout.names)):
        raise ValueError(
            f"This result is of {list(layout.names)}, and the other of {list(names)}. Fit both to "
            "the same variables, as in result.match(model[['u', 'v']].eof.pca(5))."
        )
    for part in layout.parts:
        own = other.modes.patterns[names.index(part.name) if len(names) > 1 else 0]
        maps = cut_to(layout, part, other.layout.array(own, None, fresh=True))
        maps = place(maps, layout.grids[part.number], "The other result", list(part.space), True)[0]
        if extra := set(maps.dims) - {"mode", *part.space}:
            raise ValueError(
                f"The other result's patterns also run along {sorted(map(str, extra))}. Fit each "
                f"label on its own, as in da.eof.pca(5, by={extra.pop()!r})."
            )
        columns.append(part.gather(maps))
    return np.concatenate(columns, dtype=np.float64)


def _centred(patterns: Array, area: Array, variable: Array) -> Array:
    members = variable[:, None] == np.unique(variable)
    weights = members * area[:, None]
    return patterns - members @ (weights.T @ patterns / weights.sum(axis=0)[:, None])


def _cosines(first: Array, second: Array, area: Array) -> Array:
    sizes = np.sqrt(np.outer(area @ first**2, area @ second**2))
    return ((first.T * area) @ second / np.where(sizes > 0, sizes, np.inf)).clip(-1, 1)
