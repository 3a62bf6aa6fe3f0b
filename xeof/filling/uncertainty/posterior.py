"""What the observations leave unknown of the low-rank model: of each image, and of each cell.

Covariances are packed as by `linalg.masked`, with the terms off the diagonal doubled, so that a
variance is one product with `pair_products`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial
from xeof.filling.lowrank.model import persistence
from xeof.filling.lowrank.series import Factors
from xeof.linalg.masked import pair_products, sample_equations, triangle, unpack

MOST_TERMS = 10


class ImageCovariances(NamedTuple):
    modes: Array
    """(row, pair)."""
    cycles: Array
    """(row, mode): the part of the modes' prior variance that is the doubt about their cycles."""


@dataclass(frozen=True)
class ImagePosterior:
    """Of the leading modes' amplitudes in each image."""

    n_modes: int
    noise: float
    """The variance along any pattern of all that those modes leave out."""
    longest_memory: float = 0.98

    @classmethod
    def of(cls, powers: Array) -> ImagePosterior:
        """From the variance of each leading mode. The first to be left out is like the last."""
        return cls(len(powers), max(0.3 * float(powers.min()), 1e-4 * float(powers.sum()), 1e-12))

    def covariances(
        self, values: Blocks, model: Factors, weight: Array, steps: Array | None
    ) -> ImageCovariances:
        """For each row, (D_t^-1 + L' W_t L / noise)^-1. Cost: k^2 / 2 per value, and k^3 per row.

        L are the modes' maps and W_t the weights of the observed cells, so a mode that lives under
        a gap stays unknown. D_t is the prior variance less what the other rows tell, by a scalar
        Kalman smoother for each mode, plus the variance of the cycles.
        """
        first, own = model.n_fixed, slice(model.n_fixed, model.n_fixed + self.n_modes)
        rooted = np.nan_to_num(model.maps[:, own] * np.sqrt(weight)[:, None]).astype(np.float32)
        coverage, _, normal = sample_equations(values, rooted, weight)
        normal, prior = unpack(normal, self.n_modes) / self.noise, model.variances[: self.n_modes]

        def given(variance: Array) -> Array:
            return np.linalg.inv(normal + np.eye(self.n_modes) / variance[..., None])

        variance = prior
        if steps is not None:
            information = (prior / np.einsum("tkk->tk", given(prior)) - 1).clip(0)
            memory = persistence(model.series[:, own].T, coverage, self.longest_memory)
            variance = prior * _from_neighbours(information, memory ** (2 * steps[:, None]))
        waves = model.series[:, first - model.cycles.size : first]
        cycles = model.cycles.unknown(waves, self.n_modes)
        return ImageCovariances(_packed(given(variance + cycles)), cycles.astype(np.float32))


def _from_neighbours(information: Array, links: Array) -> Array:
    """(row, mode): the share of the prior variance that all the other rows leave."""
    precision = np.full(information.shape, -1.0)
    for order in (slice(None), slice(None, None, -1)):
        predicted = np.ones(information.shape)
        for row, (link, gained) in enumerate(zip(links[order], information[order], strict=False)):
            predicted[row + 1] = 1 - link * (1 - 1 / (1 / predicted[row] + gained))
        precision += 1 / predicted[order]
    return 1 / precision


@dataclass(frozen=True)
class CellPosterior:
    """Of each cell's coefficients: its mean, its cycles and its loadings."""

    terms: Sequence[int]
    """Those that hold the most variance."""
    prior: Array
    """The variances of their coefficients."""
    noise: float
    rest: Array
    """The variance that each of the other modes holds, over that of the residuals."""
    residual: float

    @classmethod
    def of(cls, series: Array, maps: Array, n_levels: int, residual: float) -> CellPosterior:
        """`maps` are (cell, term), and `residual` is the variance that all the terms leave.

        The first `n_levels` vary about their mean over the cells. Loadings and cycles are taken to
        vary about 0, since one or two observations can move them that far.
        """
        prior = np.append(maps[:, :n_levels].var(axis=0), (maps[:, n_levels:] ** 2).mean(axis=0))
        prior, residual = prior + 1e-9, residual + 1e-9
        held = prior * np.mean(series**2, axis=0)
        # The covariances of a short record must not be larger than twice the field.
        count = min(MOST_TERMS, int((np.sqrt(1 + 16 * len(series)) - 1) / 2))
        terms = np.sort(np.argsort(-held, kind="stable")[:count])
        rest = held[np.setdiff1d(np.arange(n_levels, len(prior)), terms)]
        noise = float(residual + rest.sum())
        return cls(terms.tolist(), prior[terms], noise, rest / residual, residual)

    def covariance(self, values: Blocks, series: Array) -> Array:
        """(cell, pair + 1): (P^-1 + V' M V / noise)^-1, with V the series at the observed rows M.

        It is large in a cell that is seldom seen, and at times unlike any that the cell was seen
        at. The last column is what is unknown of the `rest`, as if their series were orthogonal
        over M. Cost: m^2 / 2 per value and m^3 per cell, for m terms.
        """
        pairs = pair_products(series[:, self.terms].T.astype(np.float64)) / self.noise
        return values.map(_of_cells, pairs=pairs, posterior=self).cells[0]


def _of_cells(block: Array, pairs: Array, posterior: CellPosterior) -> Partial:
    seen, prior, rest = block == block, posterior.prior, posterior.rest
    leading = np.linalg.inv(unpack(pairs @ seen, len(prior)) + np.diag(1 / prior))
    others = posterior.residual * (rest / (1 + seen.sum(axis=0)[:, None] * rest)).sum(axis=1)
    return Partial(cells=(np.hstack([_packed(leading), others[:, None].astype(np.float32)]),))


def _packed(covariances: Array) -> Array:
    first, second = triangle(covariances.shape[-1])
    return (covariances[:, first, second] * np.where(first == second, 1, 2)).astype(np.float32)
