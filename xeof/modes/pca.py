"""`xeof.pca`."""

from dataclasses import replace

import numpy as np

from xeof.engine import Array, single_threaded_blas
from xeof.fields.anomalies import Removal, check_request, label_modes, most_modes, remove_baseline
from xeof.fields.loading import Dims, Field, load_field
from xeof.linalg import svd as core
from xeof.modes.result import Data, Result
from xeof.parameters import Mask, Period, Transform, Weights, shared_parameters

DEFAULT_MODES = 10


@shared_parameters
def pca(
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
) -> Result[Data]:
    """Exact EOFs of a complete field. Land and wholly empty time steps are fine.

    Parameters
    ----------
    n : int, optional
        The number of modes. By default 10, or all if the data hold fewer.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3)
    >>> result.patterns.dims, result.pcs.dims
    (('mode', 'x'), ('time', 'mode'))
    """
    field = load_field(data, dim, weights, mask, transform)
    return pca_of(field, n, Removal(center, standardize, anomaly, base_period, detrend))


@single_threaded_blas()
def pca_of(field: Field, n: int | None, removal: Removal) -> Result:
    """`pca` of a field that is already loaded."""
    present = field.per_sample > 0
    most = most_modes(field, removal)
    if not field.is_complete:
        gaps = int(present.sum()) * len(field.count) - int(field.count.sum())
        raise ValueError(
            f"The field has {gaps:,} gaps that move over time, and pca needs complete data. Fill "
            "them and get EOFs with dineof, as in da.eof.dineof(n=3)."
        )
    n = check_request(field, min(DEFAULT_MODES, most) if n is None else n, most, "pca")
    anomalies = remove_baseline(field, removal)
    blocks = anomalies.blocks if present.all() else anomalies.blocks.then(_zero_rows, ~present)
    modes = core.pca(blocks, field.area, n, int(present.sum()) - 1)
    modes = replace(modes, pcs=np.where(present[:, None], modes.pcs, np.nan))
    return Result(*label_modes(anomalies, modes, "pca"), field.layout)


def _zero_rows(tile: Array, empty: Array) -> Array:
    return np.where(empty[:, None], 0, tile)
