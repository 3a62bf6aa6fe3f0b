"""`xeof.rseof`."""

from numbers import Real

from xeof.fields.anomalies import Removal, check_request, label_modes, most_modes, remove_baseline
from xeof.fields.loading import Dims
from xeof.messages import warn_unconverged
from xeof.modes.pairwise import solver as pairwise
from xeof.modes.pairwise.limits import load_within_limit
from xeof.modes.pca import DEFAULT_MODES
from xeof.modes.result import Data, Result
from xeof.parameters import Mask, Period, Transform, Weights, shared_parameters
from xeof.progress import progress_bar


@shared_parameters
def rseof(
    data: Data,
    n: int | None = None,
    *,
    remaining: float | None = None,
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
    """Recursively subtracted EOFs: take the first mode of `lseof`, subtract it, and repeat.

    The modes fit gappy data better than those of `lseof`, but are not quite orthogonal. Each costs
    nearly as much as a whole `lseof`, and the same limit on the cells holds.

    Parameters
    ----------
    n : int, optional
        The number of modes, or the most if `remaining` is given. By default 10, or as many as
        `remaining` takes.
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
    if remaining is not None and not (isinstance(remaining, Real) and 0 < remaining < 1):
        raise ValueError(
            f"remaining={remaining!r} must be a share of the variance between 0 and 1, as in "
            "rseof(remaining=0.05)."
        )
    field = load_within_limit("rseof", data, dim, weights, mask, transform)
    removal = Removal(center, standardize, anomaly, base_period, detrend)
    most = most_modes(field, removal)
    default = most if remaining else min(DEFAULT_MODES, most)
    wanted = check_request(field, default if n is None else n, most, "rseof")
    anomalies = remove_baseline(field, removal)
    single = field.layout.dtype == "float32"
    with progress_bar(progress, "rseof") as bar:
        gappy = pairwise.Gappy.gather(anomalies.blocks, field.area, single, bar.update)
        expansion, left = pairwise.recursive(gappy, wanted, remaining or 0)
    modes = gappy.modes(expansion)
    found = len(modes.variance)
    if n is None and remaining and left > remaining:
        advice = "No more modes can be had. Allow more to be left, as in rseof(remaining=0.05)."
        warn_unconverged(f"rseof with {found} modes", left, remaining, advice)
    if n is not None and remaining is None and found < wanted:
        raise ValueError(
            f"n={n} is too many: {found} modes leave no variance to explain. Ask for fewer, as in "
            f"rseof(n={found})."
        )
    return Result(*label_modes(anomalies, modes, "rseof"), field.layout)
