"""The PCs of new anomalies, by least squares on their observed cells."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.fields.baseline import Design, Terms
from xeof.linalg.masked import sample_equations, split_gaps, unpack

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


def explained(anomalies: Blocks, area: Array, loadings: Array, pcs: Array) -> tuple[Array, Array]:
    """Each sample's weighted sum of squares, and how far each mode alone lowers it.

    With L a column of (cell, mode) weighted `loadings` at the observed cells, and a its PC, the
    drop is 2 a L'x - a^2 L'L. Cost: 2 k multiply-adds per value.
    """
    _, projections, norms = sample_equations(anomalies, loadings, area, diagonal=True)
    (total,) = anomalies.map(_squares, area=PerCell(area)).sums
    return total, np.nan_to_num(2 * pcs * projections.T - pcs**2 * norms.T)


def _squares(block: Array, area: Array) -> Partial:
    return Partial((split_gaps(block)[0] ** 2 @ area,))


def own_anomalies(values: Blocks, design: Design, records: Sequence[Array]) -> Blocks:
    """A view of the values less a baseline fitted to each group of rows."""
    groups = [(rows, design.at(rows).terms) for rows in records]
    return values.then(_remove_own, groups=groups, choice=PerCell(design.choice))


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
    block: Array, groups: Sequence[tuple[Array, Sequence[Terms]]], choice: Array
) -> Array:
    anomalies = np.empty(block.shape)
    for rows, terms in groups:
        anomalies[rows] = block[rows] - Design(terms, choice).fitted(block[rows])
    return anomalies
