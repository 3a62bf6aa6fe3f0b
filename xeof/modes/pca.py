"""`xeof.pca`."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from xeof.engine import single_threaded_blas
from xeof.fields.anomalies import Anomalies, removals_of
from xeof.fields.loading import Field, load_field
from xeof.grouping import grouped
from xeof.keywords import EofKeywords
from xeof.messages import Advice, InputError
from xeof.modes.fit import DEFAULT_MODES, Method, count_modes, fit_of
from xeof.modes.result import Result
from xeof.parameters import MODES_OR_SHARE, Data, checked


@grouped
@checked(n=MODES_OR_SHARE)
def pca(data: Data, n: float | None = None, **keywords: Unpack[EofKeywords]) -> Result[Data]:
    """Exact EOFs of a complete field. Land and wholly empty time steps are fine.

    Parameters
    ----------
    n : int or float, optional
        The number of modes. By default 10, or all if the data hold fewer. A share such as 0.9 asks
        for the fewest that hold that much of the variance.
    {shared}

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3)
    >>> result.patterns.dims, result.pcs.dims
    (('mode', 'x'), ('time', 'mode'))
    """
    return pca_of(load_field(data, keywords), n, keywords)


@single_threaded_blas()
def pca_of(field: Field, n: float | None, keywords: EofKeywords) -> Result:
    """`pca` of a field that is already loaded."""
    present, removals = field.per_sample > 0, removals_of(field.layout, keywords)
    if not field.is_complete:
        gaps = int(present.sum()) * len(field.count) - int(field.count.sum())
        raise InputError(
            f"The field has {gaps:,} gaps that move over time, and pca needs complete data. Fill "
            "them and get EOFs with dineof, as in ",
            Advice("method", "dineof", "da.eof.dineof(n=3)"),
            ".",
        )
    n = count_modes(field, removals, n, DEFAULT_MODES, "pca")
    anomalies = Anomalies.of(field, removals)
    modes = anomalies.modes(n, present)
    modes = replace(modes, pcs=np.where(present[:, None], modes.pcs, np.nan))
    return Result(fit_of(anomalies, modes, Method()))
