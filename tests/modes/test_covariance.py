"""The tiled pairwise covariance equals its definition, however much of it is held."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xeof.modes.pairwise import covariance
from xeof.modes.pairwise.covariance import Overlaps, PairwiseCovariance


def gappy(cells, samples, share, seed=0):
    rng = np.random.default_rng(seed)
    seen = (rng.random((cells, samples)) < share).astype(np.float32)
    return rng.standard_normal(seen.shape) * seen, seen


def by_definition(values, seen):
    return values @ values.T / np.maximum(seen.astype(float) @ seen.T, 1)


@pytest.mark.parametrize("samples", [1, 2, 3, 15, 16, 255, 256, 4095, 4096])
@pytest.mark.parametrize("share", [0.3, 1.0])
def test_packed_counts_are_exact_at_each_change_of_width(samples, share):
    _, seen = gappy(31, samples, share)
    (counts,) = Overlaps(seen, keep=True).strip(0)
    np.testing.assert_array_equal(counts, np.maximum(seen @ seen.T, 1))


@pytest.mark.parametrize("share", [0.1, 0.5])
@given(st.integers(1, 60), st.integers(2, 20), st.sampled_from([0, 500, 10**6]), st.booleans())
def test_products_do_not_depend_on_what_is_held(share, cells, samples, held, keep):
    values, seen = gappy(cells, samples, share)
    expected, vectors = by_definition(values, seen), np.arange(cells * 6.0).reshape(cells, 6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(covariance, "TILE_CELLS", (3, 7))
        patch.setattr(covariance, "HELD_ENTRIES", held)
        overlaps = Overlaps(seen, keep)
        for _ in range(2):
            matrix = PairwiseCovariance(values, overlaps, np.float64, lambda: None)
            np.testing.assert_allclose(matrix.times(vectors), expected @ vectors, atol=1e-10)
            np.testing.assert_allclose(matrix.whole(), expected, atol=1e-13)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_float32_copes_with_any_units(unit):
    values, seen = gappy(20, 30, 0.6)
    matrix = PairwiseCovariance(
        values * unit, Overlaps(seen, False), np.float32, lambda: None
    ).whole()
    np.testing.assert_allclose(matrix / unit**2, by_definition(values, seen), atol=1e-5)
