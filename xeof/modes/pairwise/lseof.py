"""`xeof.lseof`."""

from xeof.fields.anomalies import Removal, check_request, label_modes, most_modes, remove_baseline
from xeof.fields.loading import Dims
from xeof.modes.pairwise import solver as pairwise
from xeof.modes.pairwise.limits import load_within_limit
from xeof.modes.pca import DEFAULT_MODES
from xeof.modes.result import Data, Result
from xeof.parameters import Mask, Period, Transform, Weights, shared_parameters
from xeof.progress import progress_bar


@shared_parameters
def lseof(
    data: Data,
    n: int | None = None,
    *,
    dim: Dims = None,
    weights: Weights = "auto",
    center: bool = True,
    standardize: bool = False,
    anomaly: str | None = None,
    base_period: Period = None,
    detrend: bool = False,
    mask: Mask = None,
    transform: Transform = None,
    progress: bool | None = None,
) -> Result[Data]:
    """Least-squares EOFs: those of the covariance of each pair of cells where both are observed.

    Gaps make that covariance indefinite, and only its positive modes are returned. A complete
    field gives the answer of `pca`. The cost is quadratic in the cells with data, of which there
    may be 65,000, and at most 250 million values in all. `dineof` has no such limit.

    Parameters
    ----------
    n : int, optional
        The number of modes. By default 10, or all that are positive if those are fewer.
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
    field = load_within_limit("lseof", data, dim, weights, mask, transform)
    removal = Removal(center, standardize, anomaly, base_period, detrend)
    most = most_modes(field, removal)
    wanted = check_request(field, min(DEFAULT_MODES, most) if n is None else n, most, "lseof")
    anomalies = remove_baseline(field, removal)
    single = field.layout.dtype == "float32"
    with progress_bar(progress, "lseof") as bar:
        modes = pairwise.lseof(anomalies.blocks, field.area, wanted, single=single, tick=bar.update)
    found = len(modes.variance)
    if n is not None and found < wanted:
        raise ValueError(
            f"n={n} is too many: the pairwise covariance has only {found} positive eigenvalues, "
            f"and the other modes have no variance to explain. Ask for fewer, as in "
            f"lseof(n={found}), or use rseof or dineof."
        )
    return Result(*label_modes(anomalies, modes, "lseof"), field.layout)
