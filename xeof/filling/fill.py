"""`xeof.fill`."""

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
def fill(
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
    bounds: Bounds = None,
    min_coverage: float = 0.0,
    max_gap: Gap = None,
    validation: Validation = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> FilledResult[Data]:
    """The most accurate fill: `dineof`, corrected by kriging in space and time.

    Every scale and weight is chosen on held-out values.

    Parameters
    ----------
    n : int, optional
        The most modes that the EOF stage may use, and the number of EOFs returned.
    {shared}
    {filling}

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> result = field["observed"].eof.fill()
    >>> errors = (result.filled - field["noisy"]).where(result.was_filled)
    >>> bool((abs(errors) < 1.96 * result.error).sum() / errors.count() > 0.9)
    True
    """
    field = load_field(data, dim, weights, mask, transform)
    removal = Removal(center, standardize, anomaly, base_period, detrend)
    with progress_bar(progress, "fill") as bar:
        support = Support(min_coverage, max_gap)
        request = Request(
            n, False, bounds, validation, seed, tol, max_iter, bar.update, support, local=True
        )
        return fill_gaps(field, removal, request)
