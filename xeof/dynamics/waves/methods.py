"""`xeof.hilbert`, `xeof.extended` and `xeof.pop`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
import xarray as xr

from xeof.dynamics.completing import Completed, Keywords
from xeof.dynamics.fit import Basis
from xeof.dynamics.scores import modes_of, phases_of, products, rank_of, scores_of
from xeof.dynamics.waves.analytic import Analytic, left_vectors, median_frequency
from xeof.dynamics.waves.clock import Clock
from xeof.dynamics.waves.fit import ComplexFit, ExtendedFit, POPFit
from xeof.dynamics.waves.lagged import (
    oscillations,
    pair_moments,
    pairs_of,
    quadrature_pairs,
    shifted,
    window_vectors,
)
from xeof.dynamics.waves.result import ComplexResult, ExtendedResult, POPResult
from xeof.engine import single_threaded_blas
from xeof.fields.anomalies import removals_of
from xeof.fields.labels import refuse_taken
from xeof.fields.loading import Field, load_field
from xeof.grouping import grouped
from xeof.linalg.masked import sample_equations, unpack
from xeof.linalg.svd import Modes, leading_modes
from xeof.messages import Advice, InputError, Option
from xeof.modes.fit import DEFAULT_MODES, count_modes, label_modes
from xeof.parameters import Data, Rule, checked, choice, whole

DEFAULT_LAGS = 10


def _are_lags(lags: Any) -> bool:
    if not isinstance(lags, list | tuple | range) and not np.ndim(lags):
        return whole(1, example=1).accepts(lags)
    whole_numbers = len(lags) and all(map(whole(0, example=0).accepts, lags))
    return bool(whole_numbers and lags[0] == 0 and (np.diff(lags) > 0).all())


LAGS = Rule("a whole number from 1 up, or lags that rise from 0", _are_lags, DEFAULT_LAGS)


@grouped
@checked(padding=choice("predict", "exp", None), n=whole(1, example=3))
@single_threaded_blas()
def hilbert(
    data: Data,
    n: int | None = None,
    *,
    padding: Literal["predict", "exp"] | None = "predict",
    **keywords: Unpack[Keywords],
) -> ComplexResult[Data]:
    """Complex EOFs of the analytic signal, in which one mode holds a travelling wave.

    Gaps and empty images are filled by `dineof` first. `validation`, `seed`, `tol`, `max_iter` and
    `progress` are for that fill.

    Parameters
    ----------
    n : int, optional
        The number of modes. By default 10, or all if the data hold fewer.
    padding : "predict", "exp" or None
        How the record goes on beyond its ends: as an autoregression forecasts it, by an exponential
        decay as in xeofs, or with its other end, which is the plain FFT.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.travelling_wave()["observed"].eof.hilbert(2)
    >>> result.amplitude.dims, round(float(result.period[0]))
    (('mode', 'lat', 'lon'), 20)
    """
    field = load_field(data, keywords)
    clock, n = Clock.of(field.layout, "hilbert"), _count(field, n, keywords, "hilbert")
    own = Completed.of(field, _spanned(field), keywords, "hilbert", filtered=True)
    scores, runs = scores_of(own.weighted, n), clock.runs(own.rows)
    analytic = Analytic.of(scores, runs, padding)
    signal = analytic(scores)
    pcs = left_vectors(signal, n) * np.sqrt(own.divisor)
    patterns = products(own.blocks, analytic.adjoint(pcs) / own.divisor)[0]
    modes = modes_of(patterns, pcs, field.area, np.vdot(signal, signal).real / own.divisor)
    modes = _turned(modes, phases_of(modes.vectors, field.layout.sorted_cells()))
    period = clock.duration(median_frequency(modes.pcs.real, runs), "median period")
    return ComplexResult(_complex_record(own, ComplexFit, modes, period=period))


@grouped
@checked(lags=LAGS, n=whole(1, example=3))
@single_threaded_blas()
def extended(
    data: Data,
    n: int | None = None,
    *,
    lags: int | Sequence[int] | None = None,
    **keywords: Unpack[Keywords],
) -> ExtendedResult[Data]:
    """EOFs of short sequences of images, or multichannel singular spectrum analysis.

    Gaps and empty images are filled by `dineof` first. `validation`, `seed`, `tol`, `max_iter` and
    `progress` are for that fill.

    Parameters
    ----------
    n : int, optional
        The number of modes. By default 10, or all if the data hold fewer.
    lags : int or sequence of int, optional
        In time steps. 10 means lags 0 to 9, and ``range(0, 60, 5)`` every fifth up to 55. By
        default 10, or a third of a shorter record.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.travelling_wave()["observed"].eof.extended(2, lags=10)
    >>> result.patterns.dims, result.pairs
    (('mode', 'lag', 'lat', 'lon'), ((1, 2),))
    """
    field = load_field(data, keywords)
    refuse_taken(["mode", "lag"], field.layout.taken)
    clock, rows = Clock.of(field.layout, "extended"), _spanned(field)
    longest = max(run.stop - run.start for run in clock.runs(rows))
    usual = int(np.clip(longest // 3, 1, DEFAULT_LAGS))
    shifts = np.array(lags) if np.ndim(lags) else np.arange(int(lags or usual))  # type: ignore[arg-type]
    starts = clock.starts(rows, int(shifts[-1]))
    if len(starts) < 2:
        fault = f" is too long: the longest unbroken run has {longest} samples. Use fewer, as in "
        raise InputError(Option("lags", lags), fault, Advice("lags", usual), ".")
    divisor = len(starts) - 1
    most = min(divisor, int(np.count_nonzero(field.area)) * len(shifts))
    n = min(DEFAULT_MODES, most) if n is None else int(n)
    whole(1, most, example=min(3, most)).check("n", n, "extended")

    own = Completed.of(field, rows, keywords, "extended", filtered=True)
    vectors, squares = window_vectors(scores_of(own.weighted, 1), starts, shifts, n)
    pcs = vectors * np.sqrt(divisor)
    series = np.column_stack([pcs / divisor, np.full(len(starts), 1 / len(starts))])
    maps = products(own.blocks, shifted(series, starts, shifts, len(rows)))[0]
    modes = modes_of(maps[..., :n], pcs, field.area, squares / divisor)
    modes = _turned(modes, phases_of(modes.vectors, field.layout.sorted_cells()))

    runs, scale = clock.runs(rows[starts]), own.anomalies.scale[:, None]
    signal = Analytic.of(modes.pcs, runs)(modes.pcs)
    fit = replace(own, rows=rows[starts]).record(
        ExtendedFit,
        replace(modes, vectors=modes.vectors[:, 0], patterns=modes.patterns[:, 0]),
        window_mean=field.layout.maps(maps[..., n] * scale, ["lag"], "mean anomaly of {}"),
        period=clock.duration(median_frequency(modes.pcs, runs), "median period"),
        pairs=tuple(first + 1 for first in quadrature_pairs(signal)),
    )
    lag = xr.Variable("lag", shifts.astype(np.int32), {"long_name": "lag in time steps"})
    layout, dims = fit.layout.with_coords({"lag": lag}), ["mode", "lag"]
    patterns = modes.patterns.swapaxes(1, 2) * scale[..., None]
    labelled = replace(
        fit.modes,
        patterns=layout.maps(patterns, dims, "extended EOF pattern of {}"),
        vectors=layout.maps(modes.vectors.swapaxes(1, 2), dims, "unit eigenvector of {}", "1"),
    )
    return ExtendedResult(replace(fit, layout=layout, modes=labelled))


@grouped
@checked(n=whole(2, example=6))
@single_threaded_blas()
def pop(data: Data, n: int | None = None, **keywords: Unpack[Keywords]) -> POPResult[Data]:
    """Principal oscillation patterns: the damped oscillations of a linear model of the PCs.

    The EOFs are those of a fill by `dineof` with no filter in time, and the model allows for what
    the gaps hide of each PC. `validation`, `seed`, `tol`, `max_iter` and `progress` are for that
    fill.

    Parameters
    ----------
    n : int, optional
        The number of PCs in the model, which hold at most half as many oscillations. By default
        10, or a third of the length of a shorter record.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.travelling_wave()["observed"].eof.pop(2)
    >>> round(float(result.period[0])), result.period.units
    (20, 'days')
    """
    field = load_field(data, keywords)
    clock, rows = Clock.of(field.layout, "pop", many_breaks=True), np.flatnonzero(field.per_sample)
    starts, most = clock.starts(rows, 1), _count(field, n, keywords, "pop")
    n = most if n else min(most, max(2, len(starts) // 3))
    if n < 2:
        raise ValueError("pop needs two PCs, and the data hold one. Try da.eof.extended(2).")
    if len(starts) <= n:
        fault = f" needs more pairs of images one step apart than {len(starts)}. Use fewer, as in "
        raise InputError(Option("n", n), fault, Advice("n", 2), ".")
    own = Completed.of(field, rows, keywords, "pop")
    eofs = leading_modes(own.blocks, field.area, n, own.divisor)
    kept = slice(rank_of(eofs.variance))
    values, mixtures, adjoint = oscillations(_moments(own, eofs, kept, starts))
    if not len(values):
        raise InputError(
            Option("n", n),
            " finds no oscillation: every mode of those PCs only decays. More may hold one, as in ",
            Advice("n", 2 * n),
            ".",
        )
    size = np.linalg.norm(eofs.pcs[:, kept] @ adjoint, axis=0) / np.sqrt(own.divisor)
    patterns, adjoint = eofs.patterns[:, kept] @ mixtures * size, adjoint / size
    modes = modes_of(patterns, eofs.pcs[:, kept] @ adjoint, field.area, eofs.total_variance)
    phases = phases_of(modes.vectors, field.layout.sorted_cells())
    modes, adjoint = _turned(modes, phases), adjoint * phases
    # That of the real field, Re(z p^H), which is half of |z p|^2 only if z moves in circles.
    flattening = (modes.pcs**2).sum(axis=0) * (modes.vectors**2).sum(axis=0).conj() / own.divisor
    fit = _complex_record(
        own,
        POPFit,
        replace(modes, variance=modes.variance * (1 + flattening.real) / 2),
        period=clock.duration(np.angle(values) / (2 * np.pi), "period"),
        damping_time=clock.duration(-np.log(np.abs(values)), "e-folding time"),
        basis=Basis.of(field.layout, eofs.vectors[:, kept], eofs.variance[kept], adjoint.real),
        imaginary_matrix=adjoint.imag,
    )
    return POPResult(fit)


def _moments(own: Completed, eofs: Modes, kept: slice, starts: np.ndarray) -> np.ndarray:
    """Those of the standardized PCs at pairs of steps, as they would be with no gaps."""
    pairs = np.hstack(pairs_of(eofs.pcs[:, kept], starts))
    moments = pairs.T @ pairs / len(pairs)
    if not own.method.filled:
        return moments
    area, variance = own.field.area, eofs.variance[kept]
    _, seen, packed = sample_equations(own.unfilled().blocks, eofs.vectors[:, kept], area)
    # What the EOFs leave of the filled field lies almost wholly at its observed values.
    freedom = max(1, int(np.count_nonzero(area)) - len(variance)) * (1 - own.method.filled)
    noise = max(0, eofs.total_variance - variance.sum()) / freedom
    root = np.tile(np.sqrt(variance), 2)
    unit, overlap = np.outer(root, root), unpack(packed, len(variance))
    return pair_moments(overlap, seen.T, starts, noise, moments * unit) / unit


def _count(field: Field, n: int | None, keywords: Keywords, call: str) -> int:
    return count_modes(field, removals_of(field.layout, keywords), n, DEFAULT_MODES, call)


def _spanned(field: Field) -> np.ndarray:
    """The rows from each member's first observation to its last. Beyond, a fill knows nothing."""
    seen = (field.per_sample > 0).reshape(-1, field.layout.samples.shape[-1])
    return np.flatnonzero((seen.cumsum(axis=1) > 0) & (seen[:, ::-1].cumsum(axis=1) > 0)[:, ::-1])


def _turned(modes: Modes, phases: np.ndarray) -> Modes:
    """In place, since extended patterns are large."""
    for own in (modes.vectors, modes.patterns, modes.pcs):
        own *= phases
    return modes


def _complex_record[T](own: Completed, kind: Callable[..., T], modes: Modes, **more: Any) -> T:
    real, imaginary = (
        replace(modes, vectors=of(modes.vectors), patterns=of(modes.patterns), pcs=of(modes.pcs))
        for of in (np.real, np.imag)
    )
    imaginary = replace(imaginary, pcs=own.spread(imaginary.pcs))
    labelled = label_modes(own.field.layout, imaginary, own.anomalies.scale)
    return own.record(kind, real, imaginary=labelled, **more)
