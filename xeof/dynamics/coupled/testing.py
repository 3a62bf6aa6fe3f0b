"""A test of coupling that respects autocorrelation, spatial structure and gaps."""

from dataclasses import dataclass

import numpy as np

from xeof.dynamics.scores import principal, rank_of, ratio
from xeof.engine import Array, single_threaded_blas
from xeof.fields.baseline import Design, Terms
from xeof.significance.surrogates import Surrogates, less_baseline


@dataclass(frozen=True)
class CouplingTest:
    """One field is held as it is, and the other loses its timing.

    That one is expanded in the waves of `Surrogates`, whose amplitudes are uncorrelated, and each
    wave gets a random sign, the same in every cell. This is phase randomisation (Theiler et al.
    1992) for a record that is not periodic. Its gaps are first drawn from each cell's red noise.
    Zeros would leave the shape of the gaps in it, which the other field may share.
    """

    turned: Array
    """(sample, column): weighted anomalies with NaN in the gaps, or the scores of complete ones."""
    held: Array
    """The other field's scores."""
    sizes: tuple[int, int]
    """How many PCs of each are tested."""
    steps: Array
    terms: Terms
    """What the baseline of `turned` is made of."""
    whiten: bool

    @single_threaded_blas()
    def p_values(self, n: int, permutations: int, seed: int) -> Array:
        """For each mode, the chance of so strong a coupling were the earlier ones all there is.

        The statistic is the largest singular value of the cross-product of the PCs, once the
        earlier modes are taken out of both. Cost: O(T k^2 + n k^3) for each surrogate of k PCs.
        """
        rng = np.random.default_rng(seed)
        x, y, terms = self._amplitudes(rng)
        x, y = self._leading(x - terms @ (terms.T @ x), 0), self._leading(y, 1)
        one, found, other = np.linalg.svd(x.T @ y)
        x, y, crosses = x @ one, y @ other.T, []
        squares = (x**2).sum(axis=0)
        for _ in range(permutations):
            flipped = x * rng.choice([-1.0, 1.0], (len(x), 1))
            # What cosines put into the baseline's terms cannot covary, and is made up for.
            kept = ratio(np.maximum(squares - ((terms.T @ flipped) ** 2).sum(axis=0), 0), squares)
            crosses.append(ratio(flipped, np.sqrt(kept)).T @ y)
        chances, stack = np.ones(n), np.array(crosses)
        for mode in range(min(n, len(found))):
            largest = np.linalg.norm(stack[:, mode:, mode:], 2, axis=(1, 2))
            chances[mode] = (1 + np.sum(largest >= found[mode] * (1 - 1e-6))) / (1 + permutations)
        return np.maximum.accumulate(chances)

    def _amplitudes(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Those of the waves in both fields, and in orthonormal terms of the baseline."""
        from scipy.fft import dct
        from scipy.linalg import orth

        if np.isnan(self.turned).any():
            design = Design([self.terms], np.zeros(self.turned.shape[1], int))
            series = less_baseline(self.turned / np.nanstd(self.turned), design)
            series = series[:, np.nan_to_num(series).any(axis=0)]
        else:
            series = self._leading(self.turned, 0)
        own = Surrogates.of(series, self.steps, self.terms, rng, unrelated=False)
        y, terms = (
            dct(other, axis=0, norm="ortho") if own.waves is None else own.waves.T @ other
            for other in (self._leading(self.held, 1), orth(self.terms.span()))
        )
        return own.amplitudes.astype(np.float64), y, terms

    def _leading(self, matrix: Array, side: int) -> Array:
        modes = principal(matrix, self.sizes[side])
        size = 1 if self.whiten else np.sqrt(ratio(modes.variance, modes.variance[0]))
        return (modes.pcs * size)[:, : rank_of(modes.variance)]
