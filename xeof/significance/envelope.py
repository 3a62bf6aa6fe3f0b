"""How the size of the noise changes from sample to sample: with the season, or over the record."""

import numpy as np

from xeof.engine import Array
from xeof.linalg.masked import split_gaps

ROUNDS = 3
LEAKAGE = 2
"""A cycle that does not fit the record spills into this many cosines on either side."""
LEAST_RATIO = 0.25
"""How far one round may lower the variance of a sample."""
MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""


def envelope(anomalies: Array) -> Array:
    """(sample, 1): the standard deviation of all cells together, over its usual value.

    The squares of each cell, less their mean, are expanded in cosines of the sample number. So any
    cycle is found, and any drift, with no calendar. A term c, summed over the cells, has a standard
    error e from their scatter, and is kept with its neighbours if c^2 > 2 ln T e^2. That is the
    threshold of Donoho and Johnstone (1994), under which steady noise seldom leaves any term.
    Each round works on what the last left. Cost: O(log T) per value.
    """
    from scipy.fft import dct, idct
    from scipy.ndimage import maximum_filter1d

    values, seen = split_gaps(anomalies.astype(np.float64))
    variance = np.ones((len(values), 1))
    for _ in range(ROUNDS):
        squares = values**2 / variance
        usual = seen * squares.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        share = usual.sum(axis=0) / max(usual.sum(), 1e-300)
        terms = dct(squares - usual, axis=0, norm="ortho")
        pooled = terms.sum(axis=1)
        scatter = ((terms - np.outer(pooled, share)) ** 2).sum(axis=1)
        scores = pooled**2 / np.maximum(scatter, 1e-12 * usual.mean() ** 2 + 1e-300)
        # A real mode raises all cells' squares at once, and so all the scores. It is not noise.
        least = 2 * np.log(len(values)) * max(1, np.median(scores) / MEDIAN_SQUARE)
        if scores.max() <= least:
            break
        change = idct(pooled * maximum_filter1d(scores > least, 2 * LEAKAGE + 1), norm="ortho")
        variance *= np.maximum(1 + change / usual.sum(axis=1).mean(), LEAST_RATIO)[:, None]
    # Rounded, because the least change could give other waves where their variances tie.
    return np.exp(np.round(np.log(variance / variance.mean()) / 2, 2))
