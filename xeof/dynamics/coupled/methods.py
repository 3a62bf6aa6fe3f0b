"""`xeof.mca` and `xeof.cca`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from xeof.dynamics.completing import Completed, Keywords
from xeof.dynamics.coupled.fit import HETEROGENEOUS, HOMOGENEOUS, CoupledFit, SideFit
from xeof.dynamics.coupled.pairing import keywords_of_sides, shared_rows
from xeof.dynamics.coupled.result import CoupledResult
from xeof.dynamics.coupled.solver import (
    SIZES,
    canonical_weights,
    covariance_series,
    supported_sizes,
)
from xeof.dynamics.coupled.testing import CouplingTest
from xeof.dynamics.fit import Basis
from xeof.dynamics.scores import (
    modes_of,
    phases_of,
    principal,
    products,
    rank_of,
    ratio,
    scores_of,
)
from xeof.engine import Array, single_threaded_blas
from xeof.fields.anomalies import removals_of
from xeof.fields.labels import Labels, describe, numbering
from xeof.fields.loading import load_field
from xeof.fields.sampling import sample_cells
from xeof.grouping import grouped
from xeof.modes.fit import DEFAULT_MODES, count_modes
from xeof.modes.pearson import correlations
from xeof.parameters import Rule, checked, one_seed, whole
from xeof.records import Later

Either = xr.DataArray | xr.Dataset
TESTED_CELLS = 300
TESTED_PCS = {"mca": 30, "cca": 10}
COUNT = whole(1, example=3)
N_PCS = Rule(
    "a whole number from 1 up, or one for each field",
    lambda v: all(map(COUNT.accepts, v if isinstance(v, tuple | list) and len(v) == 2 else [v])),
    10,
)


@dataclass(frozen=True)
class Side:
    """What a method found in one field."""

    own: Completed
    scores: Array
    pcs: Array
    tested_pcs: int
    basis: Basis | None = None


@grouped
@checked(n=COUNT, permutations=whole(19, example=199))
@single_threaded_blas()
def mca(
    data: Either,
    other: Either,
    n: int | None = None,
    *,
    permutations: int = 199,
    **keywords: Unpack[Keywords],
) -> CoupledResult:
    """Maximum covariance analysis: the pairs of patterns whose series covary most.

    The fields may be on any two grids, and are analysed at the times that they share. Each one's
    gaps are filled by `dineof` on its own, with no filter in time. `validation`, `seed`, `tol`,
    `max_iter` and `progress` are for those fills. A keyword holds for both fields, unless it is a
    dict by variable or by side, such as ``mask={"left": sea}``.

    Parameters
    ----------
    other : DataArray or Dataset
        The right field.
    n : int, optional
        The number of modes. By default 10, or all if the data hold fewer.
    permutations : int
        The number of surrogates behind `p_value`, which `seed` seeds too.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> wave = xeof.datasets.travelling_wave()["observed"]
    >>> result = wave[:, :6].eof.mca(wave[:, 6:], 2)
    >>> result.left.patterns.dims, result.significant.values
    (('mode', 'lat', 'lon'), array([ True,  True]))
    """
    fields, most = _completed(data, other, n, keywords, "mca")
    n = min(DEFAULT_MODES, most) if n is None else int(n)
    scores = [scores_of(own.weighted, n) for own in fields]
    *pcs, total = covariance_series(scores[0], scores[1], n)
    sides = [Side(*own, max(n, TESTED_PCS["mca"])) for own in zip(fields, scores, pcs, strict=True)]
    return _result(sides, total, permutations, keywords)


@grouped
@checked(n=COUNT, n_pcs=N_PCS, permutations=whole(19, example=199))
@single_threaded_blas()
def cca(
    data: Either,
    other: Either,
    n: int | None = None,
    *,
    n_pcs: int | tuple[int, int] | None = None,
    permutations: int = 199,
    **keywords: Unpack[Keywords],
) -> CoupledResult:
    """Canonical correlation analysis: the combinations of leading PCs that correlate most.

    Grids, times, gaps and keywords are treated as by `mca`.

    Parameters
    ----------
    other : DataArray or Dataset
        The right field.
    n : int, optional
        The number of modes. By default as many as the PCs hold, up to 10.
    n_pcs : int or (int, int), optional
        How many PCs of each field are used. By default, as many as cross-validation supports.
    permutations : int
        The number of surrogates behind `p_value`, which `seed` seeds too.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> wave = xeof.datasets.travelling_wave()["observed"]
    >>> result = wave[:, :6].eof.cca(wave[:, 6:], 2)
    >>> (result.pc_correlation > 0.9).values
    array([ True,  True])
    """
    fields, _ = _completed(data, other, n, keywords, "cca")
    divisor, asked = fields[0].divisor, np.broadcast_to(n_pcs or SIZES[-1], 2).tolist()
    scores = [scores_of(own.weighted, 1) for own in fields]
    eofs = [principal(z, max(k, n or 1), divisor) for z, k in zip(scores, asked, strict=True)]
    ranks = [rank_of(own.variance) for own in eofs]
    sizes: Sequence[int] = np.minimum(ranks, asked).tolist() if n_pcs else ranks
    why = f"is out of range: the fields have {sizes[0]} and {sizes[1]} PCs to combine"
    whole(1, min(sizes), example=1).check("n", n or 1, "cca", why, "other, ")
    # The test must not use sizes that were chosen for their correlation.
    tested = sizes if n_pcs else [max(n or 1, min(TESTED_PCS["cca"], divisor // 10))] * 2
    if not n_pcs:
        sizes = supported_sizes(eofs[0].pcs[:, : ranks[0]], eofs[1].pcs[:, : ranks[1]], n)
    n = min(DEFAULT_MODES, *sizes) if n is None else int(n)
    pcs = [own.pcs[:, :size] for own, size in zip(eofs, sizes, strict=True)]
    weights = canonical_weights(pcs[0].T @ pcs[1], np.eye(sizes[0]), np.eye(sizes[1]))
    sides = []
    for own, small, series, matrix, size in zip(fields, scores, pcs, weights, tested, strict=True):
        kept = modes_of(products(own.blocks, series / divisor)[0], series, own.field.area, 0)
        matrix = matrix[:, :n]
        basis = Basis.of(own.field.layout, kept.vectors, kept.variance, matrix)
        sides.append(Side(own, small, series @ matrix, size, basis))
    total = float(np.sum((scores[0].T @ scores[1] / divisor) ** 2))
    return _result(sides, total, permutations, keywords)


def _completed(
    data: Any, other: Any, n: int | None, keywords: Keywords, call: str
) -> tuple[list[Completed], int]:
    """The fields at their shared samples, and how many modes those can hold."""
    options = keywords_of_sides((data, other), keywords)
    fields = list(map(load_field, (data, other), options, strict=True))
    rows = shared_rows(*fields)
    held = (
        count_modes(field, removals_of(field.layout, own), None, len(rows[0]) - 1, call)
        for field, own in zip(fields, options, strict=True)
    )
    most = min(held)
    why = f"is out of range: with {len(rows[0])} shared samples, the fields hold {most} modes"
    whole(1, most, example=min(3, most)).check("n", n or 1, call, why, "other, ")
    return list(map(Completed.of, fields, rows, options, [call] * 2, strict=True)), most


def _result(
    sides: Sequence[Side], total: float, permutations: int, keywords: Keywords
) -> CoupledResult:
    """The left patterns set the signs, and the two series of a mode correlate positively."""
    left, right = sides
    first, n = left.own, left.pcs.shape[1]
    maps = _maps(left, right.pcs), _maps(right, left.pcs)
    weighted = maps[0][0] * np.sqrt(first.field.area)[:, None]
    signs = phases_of(weighted, first.field.layout.sorted_cells())
    pcs = np.hstack([left.pcs * signs, right.pcs * signs])
    seed = one_seed(keywords["seed"])
    coupling = _test(sides, seed)

    def test() -> xr.Variable:
        chances = coupling.p_values(n, permutations, seed)
        return xr.Variable("mode", chances, describe("p-value of the coupling", "1"))

    return CoupledResult(
        CoupledFit(
            layout=Labels(xr.Dataset(coords=numbering("mode", n)), (None,), None),
            left=_record(left, maps[0], signs),
            right=_record(right, maps[1], signs),
            correlations=pcs.T @ pcs / first.divisor,
            n_samples=len(pcs),
            total_squared_covariance=total,
            p_value=Later(test),
        )
    )


def _maps(side: Side, others: Array) -> list[Array]:
    """The patterns, and each cell's correlations with its own field's PCs and with the `others`."""
    own, series = side.own, np.hstack([side.pcs, others])
    found, squares = products(own.blocks, series)
    on_own, on_other = np.hsplit(found, 2)
    # A singular vector is the regression on the other field's series, and a canonical pattern that
    # on its own.
    shared = (side.pcs * others).sum(axis=0)
    patterns = on_own / own.divisor if side.basis else ratio(on_other, shared)
    if own.method.filled or np.abs(series.mean(axis=0)).max() > 1e-9:
        return [patterns, *np.hsplit(correlations(own.unfilled().blocks, series), 2)]
    # Complete and centred, so the same products give the correlations, without another pass.
    varies = own.anomalies.baseline.spread > 0
    found = found / np.sqrt(np.where(varies, squares * own.divisor, np.nan))[:, None]
    return [patterns, *np.hsplit(found.clip(-1, 1), 2)]


def _record(side: Side, maps: Sequence[Array], signs: Array) -> SideFit:
    own, layout = side.own, side.own.field.layout
    patterns, homogeneous, heterogeneous = (columns * signs for columns in maps)
    total = float(np.vdot(side.scores, side.scores)) / own.divisor
    return own.record(
        SideFit,
        modes_of(patterns, side.pcs * signs, own.field.area, total),
        basis=side.basis and replace(side.basis, matrix=side.basis.matrix * signs),
        homogeneous=layout.maps(homogeneous, ["mode"], HOMOGENEOUS, "1"),
        heterogeneous=layout.maps(heterogeneous, ["mode"], HETEROGENEOUS, "1"),
    )


def _test(sides: Sequence[Side], seed: int) -> CouplingTest:
    """The field with fewer gaps is turned. All is copied now, as the input may be edited later."""
    turned, held = sorted(sides, key=lambda side: side.own.method.filled)
    own, field, series = turned.own, turned.own.field, turned.scores
    if own.method.filled:
        rng = np.random.default_rng(seed)
        cells = sample_cells(field.area > 0, field.grid, field.site, TESTED_CELLS, rng)
        series = own.unfilled().weighted.take(cells)
    steps = np.add.reduceat(field.layout.samples.steps[: own.rows[-1]], own.rows[:-1])
    terms = max(own.anomalies.design.terms, key=lambda terms: terms.n_seasons).at(own.rows)
    sizes = turned.tested_pcs, held.tested_pcs
    return CouplingTest(series, held.scores, sizes, steps, terms, turned.basis is not None)
