"""How PCs relate to the observed values of each cell."""

import numpy as np

from xeof.engine import Array, Blocks, Partial
from xeof.linalg.masked import split_gaps

FEWEST_PAIRS = 3


def correlations(anomalies: Blocks, pcs: Array) -> Array:
    """(cell, mode) Pearson correlations, over the samples at which both are known.

    They are NaN for a constant cell, or one with under three values. Cost: 3 k per value.
    """
    known = np.isfinite(pcs).all(axis=1)
    rows = slice(None) if known.all() else known
    return anomalies.map(_correlate, rows=rows, pcs=pcs[rows].astype(np.float64)).cells[0]


def _correlate(block: Array, rows: Array | slice, pcs: Array) -> Partial:
    values, seen = split_gaps(block[rows])
    count = seen.sum(axis=0)[:, None]
    share = 1 / np.maximum(count, 1)
    sums, pc_sums = values.sum(axis=0)[:, None], seen.T @ pcs
    raw, pc_raw = np.einsum("ts,ts->s", values, values)[:, None], seen.T @ pcs**2
    squares, pc_squares = raw - sums**2 * share, pc_raw - pc_sums**2 * share
    defined = (count >= FEWEST_PAIRS) & (squares > 1e-12 * raw) & (pc_squares > 1e-12 * pc_raw)
    spread = np.sqrt(np.where(defined, squares * pc_squares, np.nan))
    return Partial(cells=(((values.T @ pcs - sums * pc_sums * share) / spread).clip(-1, 1),))
