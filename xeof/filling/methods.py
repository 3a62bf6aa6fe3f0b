"""`xeof.dineof`, `xeof.fill` and `xeof.eofs`."""

from xeof.fields.anomalies import Removals, removals_of
from xeof.fields.loading import Field, load_field
from xeof.filling.fitting import CLASSIC, DINEOF, FILL, Options, Recipe, fill_gaps
from xeof.filling.result import FilledResult
from xeof.modes.pca import pca_of
from xeof.modes.result import Result
from xeof.parameters import (
    Anomaly,
    Bounds,
    Data,
    Dims,
    Each,
    Gap,
    Mask,
    Period,
    Transform,
    Validation,
    Weights,
    checked,
)
from xeof.progress import progress_bar


@checked()
def dineof(
    data: Data,
    n: int | None = None,
    *,
    classic: bool = False,
    dim: Dims = None,
    weights: Weights = "auto",
    center: Each[bool] = True,
    standardize: Each[bool] = False,
    anomaly: Anomaly = None,
    base_period: Period = None,
    detrend: Each[bool] = False,
    mask: Mask = None,
    transform: Transform = None,
    bounds: Bounds = None,
    min_coverage: Each[float] = 0.0,
    max_gap: Each[Gap] = None,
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
    removals = removals_of(field.layout, center, standardize, anomaly, base_period, detrend)
    options = Options(n, validation, seed, tol, max_iter, bounds, min_coverage, max_gap)
    return _fill(field, removals, CLASSIC if classic else DINEOF, options, progress)


@checked()
def fill(
    data: Data,
    n: int | None = None,
    *,
    dim: Dims = None,
    weights: Weights = "auto",
    center: Each[bool] = True,
    standardize: Each[bool] = False,
    anomaly: Anomaly = None,
    base_period: Period = None,
    detrend: Each[bool] = False,
    mask: Mask = None,
    transform: Transform = None,
    bounds: Bounds = None,
    min_coverage: Each[float] = 0.0,
    max_gap: Each[Gap] = None,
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
    removals = removals_of(field.layout, center, standardize, anomaly, base_period, detrend)
    options = Options(n, validation, seed, tol, max_iter, bounds, min_coverage, max_gap)
    return _fill(field, removals, FILL, options, progress)


@checked()
def eofs(
    data: Data,
    n: int | None = None,
    *,
    dim: Dims = None,
    weights: Weights = "auto",
    center: Each[bool] = True,
    standardize: Each[bool] = False,
    anomaly: Anomaly = None,
    base_period: Period = None,
    detrend: Each[bool] = False,
    mask: Mask = None,
    transform: Transform = None,
    bounds: Bounds = None,
    validation: Validation = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Result[Data]:
    """EOFs of any field: by `pca` if it is complete, and by `dineof` if it has gaps that move.

    The data are read once, and the keywords are those of `dineof`.

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> field["truth"].eof.eofs(3).method, field["observed"].eof.eofs(3).method
    ('pca', 'dineof')
    """
    field = load_field(data, dim, weights, mask, transform)
    removals = removals_of(field.layout, center, standardize, anomaly, base_period, detrend)
    if field.is_complete:
        return pca_of(field, removals, n)
    options = Options(n, validation, seed, tol, max_iter, bounds)
    return _fill(field, removals, DINEOF, options, progress)


def _fill(
    field: Field, removals: Removals, recipe: Recipe, options: Options, progress: bool | None
) -> FilledResult:
    with progress_bar(progress, recipe.name) as bar:
        return FilledResult(fill_gaps(field, removals, recipe, options, bar.update))
