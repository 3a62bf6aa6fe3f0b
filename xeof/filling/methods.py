"""`xeof.dineof`."""

from xeof.fields.anomalies import Removal
from xeof.fields.loading import Dims, load_field
from xeof.filling.fitting import fill_gaps
from xeof.filling.lowrank.stage import Bounds, Request, Validation
from xeof.filling.result import FilledResult
from xeof.filling.support import Gap, Support
from xeof.modes.result import Data
from xeof.parameters import Mask, Period, Transform, Weights, shared_parameters
from xeof.progress import progress_bar


@shared_parameters
def dineof(
    data: Data,
    n: int | None = None,
    *,
    classic: bool = False,
    dim: Dims = None,
    weights: Weights = "auto",
    center: bool = True,
    standardize: bool = False,
    anomaly: str | None = None,
    base_period: Period = None,
    detrend: bool = False,
    mask: Mask = None,
    transform: Transform = None,
    bounds: Bounds = None,
    min_coverage: float = 0.0,
    max_gap: Gap = None,
    validation: Validation = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> FilledResult[Data]:
    """Fill the gaps with EOFs, and return the filled field with its EOFs.

    Parameters
    ----------
    n : int, optional
        The most modes that the fill may use, and the number of EOFs returned. By default, as many
        as lower the error on held-out values.
    classic : bool
        Run the algorithm of Beckers and Rixen (2003): no shrinkage, time filter or weights.
    {shared}
    {filling}

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> result = field["observed"].eof.dineof(n=9)
    >>> int(field["observed"].isnull().sum()), int(result.filled.isnull().sum())
    (2500, 0)
    """
    if classic and isinstance(weights, str) and weights == "auto":
        weights = None
    field = load_field(data, dim, weights, mask, transform)
    removal = Removal(center, standardize, anomaly, base_period, detrend)
    with progress_bar(progress, "dineof") as bar:
        support = Support(min_coverage, max_gap)
        request = Request(n, classic, bounds, validation, seed, tol, max_iter, bar.update, support)
        return fill_gaps(field, removal, request)
