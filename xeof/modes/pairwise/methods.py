"""`xeof.lseof` and `xeof.rseof`, and their limit on the size of a field."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar, Unpack

import numpy as np

from xeof.engine import Array, Blocks
from xeof.fields.anomalies import Anomalies, removals_of
from xeof.fields.loading import Field, load_field, variables_of
from xeof.grouping import grouped
from xeof.keywords import EofKeywords
from xeof.messages import Advice, InputError, warn_unconverged
from xeof.modes.fit import DEFAULT_MODES, Method, count_modes, enough, fit_of
from xeof.modes.pairwise.solver import (
    MOST_CELLS,
    MOST_VALUES,
    Expansion,
    Gappy,
    direct,
    gappy_scores,
    recursive,
)
from xeof.modes.result import Result
from xeof.parameters import MODES_OR_SHARE, Data, checked, is_share, whole
from xeof.progress import progress_bar
from xeof.significance.spectrum import Spectrum, spectrum_of

FIRST_SAMPLES = 8


@dataclass(frozen=True)
class Lseof(Method):
    kind: ClassVar[str] = "lseof"
    tested_cells: ClassVar[int] = 300
    deflates: ClassVar[bool] = False

    def expansion(self, gappy: Gappy, n: int) -> Expansion:
        return recursive(gappy, n)[0] if self.deflates else direct(gappy, n)

    def project(
        self, anomalies: Blocks, area: Array, vectors: Array, variance: Array, total: float
    ) -> Array:
        root = np.where(variance > 0, np.sqrt(variance), np.inf)
        return gappy_scores(anomalies, area, vectors, self.deflates) / root

    def refit(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
        gappy = Gappy.gather(Blocks.split(anomalies), area, True, lambda: None)
        modes = gappy.modes(self.expansion(gappy, min(n, len(area))))
        return spectrum_of(modes.variance, modes.total_variance, np.nan_to_num(modes.pcs), n)


@dataclass(frozen=True)
class Rseof(Lseof):
    kind: ClassVar[str] = "rseof"
    tested_cells: ClassVar[int] = 150
    deflates: ClassVar[bool] = True


@grouped
@checked(n=MODES_OR_SHARE)
def lseof(
    data: Data,
    n: float | None = None,
    *,
    progress: bool | None = None,
    **keywords: Unpack[EofKeywords],
) -> Result[Data]:
    """Least-squares EOFs: those of the covariance of each pair of cells where both are observed.

    Gaps make that covariance indefinite, and only its positive modes are returned. A complete
    field gives the answer of `pca`. The cost is quadratic in the cells with data, of which there
    may be 65,000, and at most 250 million values in all. `dineof` has no such limit.

    Parameters
    ----------
    n : int or float, optional
        The number of modes. By default 10, or all that are positive if those are fewer. A share
        such as 0.9 asks for the fewest that hold that much of the variance.
    {shared}
    progress : bool, optional
        Show a progress bar. By default, only on a terminal or in a notebook.

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["observed"].eof.lseof(4)
    >>> result.patterns.sizes, int(result.reconstruct().isnull().sum())
    (Frozen({'mode': 4, 'x': 50}), 0)
    """
    with _prepared("lseof", data, n, DEFAULT_MODES, progress, keywords) as (anomalies, gappy, most):
        modes = gappy.modes(direct(gappy, most))
        if n and is_share(n):
            modes, n = modes.leading(enough(n, modes)), None
    found = len(modes.variance)
    why = (
        f"is too many: the pairwise covariance has only {found} positive eigenvalues, and the "
        "other modes have no variance to explain. Use rseof or dineof, or ask for fewer"
    )
    whole(1, found, example=found).check("n", n or found, "lseof", why)
    return Result(fit_of(anomalies, modes, Lseof()))


@grouped
@checked(n=MODES_OR_SHARE)
def rseof(
    data: Data,
    n: float | None = None,
    *,
    remaining: float | None = None,
    progress: bool | None = None,
    **keywords: Unpack[EofKeywords],
) -> Result[Data]:
    """Recursively subtracted EOFs: take the first mode of `lseof`, subtract it, and repeat.

    The modes fit gappy data better than those of `lseof`, but are not quite orthogonal. Each costs
    nearly as much as a whole `lseof`, and the same limit on the cells holds.

    Parameters
    ----------
    n : int or float, optional
        The number of modes, or the most if `remaining` is given. By default 10, or as many as
        `remaining` takes. A share such as 0.9 stands for ``remaining=0.1``.
    remaining : float, optional
        Stop once the residual holds at most this share of the variance, such as 0.05.
    {shared}
    progress : bool, optional
        Show a progress bar. By default, only on a terminal or in a notebook.

    Examples
    --------
    >>> import xeof
    >>> observed = xeof.datasets.beckers_rixen()["observed"]
    >>> observed.eof.rseof(8).n, observed.eof.rseof(remaining=0.05).n
    (8, 4)
    """
    if n and is_share(n):
        remaining, n = max(1 - n, remaining or 0), None
    default = math.inf if remaining else DEFAULT_MODES
    with _prepared("rseof", data, n, default, progress, keywords) as (anomalies, gappy, most):
        expansion, left = recursive(gappy, most, remaining or 0)
    modes = gappy.modes(expansion)
    found = len(modes.variance)
    if n is None and remaining and left > remaining:
        advice = "No more modes can be had. Allow more to be left, as in rseof(remaining=0.05)."
        warn_unconverged(f"rseof with {found} modes", left, remaining, advice)
    if remaining is None:
        why = f"is too many: {found} modes leave no variance to explain. Ask for fewer"
        whole(1, found, example=found).check("n", n or found, "rseof", why)
    return Result(fit_of(anomalies, modes, Rseof()))


def most_cells(n_samples: int) -> int:
    """The limit for a record of this length."""
    return min(MOST_CELLS, MOST_VALUES // max(n_samples, 1))


@contextmanager
def _prepared(
    method: str,
    data: Data,
    n: float | None,
    default: float,
    show: bool | None,
    keywords: EofKeywords,
) -> Iterator[tuple[Anomalies, Gappy, int]]:
    """The anomalies, the same in memory under a progress bar, and the most modes to find."""
    field = _load_within_limit(method, data, keywords)
    removals = removals_of(field.layout, keywords)
    most = count_modes(field, removals, n, default, method)
    anomalies, single = Anomalies.of(field, removals), field.layout.dtype == "f4"
    with progress_bar(show, method) as bar:
        yield anomalies, Gappy.gather(anomalies.blocks, field.area, single, bar.update), most


def _load_within_limit(method: str, data: Data, keywords: EofKeywords) -> Field:
    """`load_field`, but too many cells are refused, as a rule after reading only a few samples."""
    variables, dims, data = variables_of(data, keywords["dim"])
    n_samples = math.prod(data.sizes[name] for name in dims)
    cells = 0
    if sum(variable.size for variable in variables) > most_cells(n_samples) * n_samples:
        # Land does not count, so the shape alone cannot tell. Any real fault is raised below.
        with suppress(ValueError):
            first = data.isel(dict.fromkeys(dims, slice(FIRST_SAMPLES)))
            cells = len(load_field(first, keywords | {"dim": dims, "season": None}).count)
    _check_size(method, cells, n_samples)
    field = load_field(data, keywords)
    _check_size(method, len(field.count), n_samples)
    return field


def _check_size(method: str, cells: int, n_samples: int) -> None:
    if cells > most_cells(n_samples):
        raise InputError(
            f"The field has at least {cells:,} cells with data, and the limit of {method} is "
            f"{most_cells(n_samples):,} for {n_samples:,} samples, because its cost is quadratic "
            "in the cells. Use dineof, whose cost is linear, as in ",
            Advice("method", "dineof", "da.eof.dineof(n=3)"),
            ", or coarsen the grid.",
        )
