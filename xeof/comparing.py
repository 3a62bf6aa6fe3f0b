"""`xeof.compare`."""

import warnings
from numbers import Integral

import numpy as np
import xarray as xr

from xeof import comparison
from xeof.fields.anomalies import Removal, check_request, most_modes
from xeof.fields.loading import Dims, load_field
from xeof.filling.lowrank.stage import Request, Validation
from xeof.modes.pairwise.limits import most_cells
from xeof.modes.result import Data
from xeof.parameters import Mask, Period, Transform, Weights, shared_parameters
from xeof.progress import progress_bar

DEFAULT_MODES = 50
MOST_UNSAMPLED = 23_000
"""Beyond this the covariance is not held whole, and 50 RSEOF modes can take an hour."""
SAMPLED_CELLS = 10_000


@shared_parameters
def compare(
    data: Data,
    truth: Data | None = None,
    *,
    n: int | None = None,
    dim: Dims = None,
    weights: Weights = "auto",
    center: bool = True,
    standardize: bool = False,
    anomaly: str | None = None,
    base_period: Period = None,
    detrend: bool = False,
    mask: Mask = None,
    transform: Transform = None,
    validation: Validation = None,
    max_cells: int | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """The error of LSEOF, RSEOF and DINEOF against the number of modes (Taylor et al. 2013).

    Each method is fitted once, and its reconstruction is scored as the modes are added. Here
    alone, LSEOF goes on through its negative modes. DINEOF's modes are those of its filled field.

    Parameters
    ----------
    truth : DataArray or Dataset, optional
        The complete field, to score against at all its values. Without it, the same observations
        are hidden from all three methods, which are scored on those.
    n : int, optional
        The most modes. By default 50, or all if the data hold fewer.
    {shared}
    validation : "clouds", "random" or DataArray, optional
        Which observations are held out if there is no truth. By default cloud shapes.
    max_cells : int, optional
        The most cells to compare on, up to the limit of `lseof`. A larger field is sampled evenly,
        with a warning. By default a field of over 23,000 cells is compared on 10,000.
    seed : int
        Seeds the holdout and the sample of cells.
    tol, max_iter : optional
        When DINEOF stops, as for `dineof`.
    progress : bool, optional
        Show a progress bar. By default, only on a terminal or in a notebook.

    Returns
    -------
    Dataset
        `rmse` (algorithm, n), unweighted and in the units of the analysis. `baseline`, `scores`
        and `shapes` rebuild each fit, and `held_out` marks the holdout. Draw it with
        `xeof.plots.comparison` and `xeof.plots.reconstructions`.

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> rmse = field["observed"].eof.compare(truth=field["truth"], n=10)["rmse"]
    >>> rmse.min("n").idxmin("algorithm").item(), int(rmse.sel(algorithm="lseof").idxmin())
    ('dineof', 4)
    """
    if truth is not None and validation is not None:
        raise ValueError(
            "With a truth nothing is held out. Give one of the two, as in compare(truth=complete) "
            "or compare(validation='random')."
        )
    if max_cells is not None and not (isinstance(max_cells, Integral) and max_cells >= 2):
        raise ValueError(
            f"max_cells={max_cells!r} must be a whole number from 2, as in compare(max_cells=5000)."
        )
    whole = load_field(data, dim, weights, mask, transform)
    taken = sorted(comparison.NAMES & {*data.coords, *data.dims}, key=str)
    if taken:
        raise ValueError(
            f"The comparison uses the name {taken[0]!r}, which the data already have. Rename it, "
            f"as in da.rename({taken[0]}='my_{taken[0]}')."
        )
    removal = Removal(center, standardize, anomaly, base_period, detrend)
    rng, limit = np.random.default_rng(seed), most_cells(whole.layout.samples.size)
    default = MOST_UNSAMPLED if len(whole.count) <= MOST_UNSAMPLED else SAMPLED_CELLS
    field = comparison.sample_of(whole, min(max_cells or default, limit), rng)
    if truth is None:
        field, target = comparison.hold_out(field, validation, rng)
    else:
        target = comparison.read_truth(field, truth)
    most = most_modes(field, removal)
    n = check_request(field, min(DEFAULT_MODES, most) if n is None else n, most, "compare")
    if len(field.count) < len(whole.count):
        warnings.warn(
            f"The methods are compared on a sample of {len(field.count):,} of the "
            f"{len(whole.count):,} cells, because the cost of lseof and rseof is quadratic in "
            f"them. max_cells sets the size of the sample, up to {limit:,}.",
            stacklevel=2,
        )
    with progress_bar(progress, "compare") as bar:
        request = Request(seed=seed, tol=tol, max_iter=max_iter, tick=bar.update)
        fits = comparison.fit_each(field, removal, n, request)
    against = "holdout" if truth is None else "truth"
    return comparison.label_comparison(field, fits, target, against, len(whole.count))
