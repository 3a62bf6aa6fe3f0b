"""The PCs of new anomalies, by least squares on their observed cells."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array, Blocks, PerCell
from xeof.fields.baseline import Design, Terms
from xeof.linalg.masked import sample_equations, unpack

NEGLIGIBLE = 1e-12
"""A smaller share of the first mode's variance is rounding."""


def least_squares_pcs(
    anomalies: Blocks, area: Array, vectors: Array, variance: Array, residual: float
) -> Array:
    """(sample, mode) PCs of anomalies with NaN in the gaps. A sample with no data gets NaN.

    With L = vectors sqrt(variance) at the observed cells and x the weighted anomalies there, the
    PCs solve L'L a = L'x. A combination of modes that those cells barely see would be fitted to
    the `residual` variance, that of all other modes, and blow up. So eigenvalues of L'L are raised
    to a floor, the variance that the residual leaks through the gaps. The floor is 0 for a complete
    image, and leaves a well-observed one alone. Cost: k^2 / 2 multiply-adds per value.
    """
    seen, projections, packed = sample_equations(anomalies, vectors, area)
    overlap, root = unpack(packed, len(variance)), np.sqrt(variance)
    precision, axes = np.linalg.eigh(overlap * np.outer(root, root))
    floor = residual * _leak(overlap, seen / area.sum(), int(np.count_nonzero(area)))
    floor = np.maximum(floor, NEGLIGIBLE * variance.max())
    along = np.einsum("tjk,jt->tk", axes, projections * root[:, None])
    pcs = np.einsum("tjk,tk->tj", axes, along / np.maximum(precision, floor[:, None]))
    return np.where(seen[:, None] > 0, pcs, np.nan)


def own_anomalies(values: Blocks, design: Design, records: Sequence[Array], scale: Array) -> Blocks:
    """A view of the values less a baseline fitted to each group of rows, divided by `scale`."""
    groups = [(rows, design.at(rows).terms) for rows in records]
    return values.then(
        _remove_own, groups=groups, choice=PerCell(design.choice), scale=PerCell(scale)
    )


def _leak(overlap: Array, share: Array, n_cells: int) -> Array:
    """How much of an unfitted mode's variance each image's gaps pass on to a fitted one.

    Scattered gaps pass on (1 - share) / cells. Gaps in patches pass on more, which shows in how far
    they make the fitted vectors overlap each other.
    """
    size = overlap.shape[-1]
    mean = np.trace(overlap, axis1=1, axis2=2) / size
    coupling = ((overlap - mean[:, None, None] * np.eye(size)) ** 2).mean(axis=(1, 2))
    return np.maximum((1 - share) / n_cells, coupling / np.maximum(mean, NEGLIGIBLE))


def _remove_own(
    block: Array, groups: Sequence[tuple[Array, Sequence[Terms]]], choice: Array, scale: Array
) -> Array:
    anomalies = np.empty(block.shape)
    for rows, terms in groups:
        anomalies[rows] = block[rows] - Design(terms, choice).fitted(block[rows])
    return anomalies / scale
