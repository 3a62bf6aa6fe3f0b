"""The series of the modes through a window, by a Kalman filter and smoother."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from xeof.engine import Array, Blocks
from xeof.filling.history.window import Windows, in_slots
from xeof.filling.lowrank.model import persistence
from xeof.filling.lowrank.series import Factors, image_equations
from xeof.linalg.masked import unpack


class Evidence(NamedTuple):
    """What each image tells of its modes: L' W L and L' W r, as in `image_series`."""

    normal: Array
    """(..., pair), packed."""
    rhs: Array
    """(..., mode)."""

    @classmethod
    def of(cls, values: Blocks, fixed: Array, maps: Array, weight: Array) -> Evidence:
        _, rhs, normal = image_equations(values, fixed, maps, weight)
        return cls(normal.T, rhs.T)

    def in_slots(self, rows: Array, windows: Windows) -> Evidence:
        return Evidence(*(in_slots(own, rows, windows.lags, 0) for own in self))

    def leading(self, n_modes: int) -> Evidence:
        pairs = np.triu_indices(self.rhs.shape[-1])[1] < n_modes
        return Evidence(self.normal[..., pairs], self.rhs[..., :n_modes])


@dataclass(frozen=True, eq=False)
class TimeFilter:
    """Each mode is a first-order autoregression, as in the fit."""

    noise: float
    """Of an image, along any pattern."""
    persistence: Array
    """Each mode's correlation over one step."""

    @classmethod
    def of(cls, factors: Factors, coverage: Array, noise: float, power: float = 1) -> Self:
        """With the persistence of the fitted series, raised to a `power`."""
        return cls(noise, persistence(factors.series[:, factors.n_fixed :].T, coverage) ** power)

    def smoothed(self, evidence: Evidence, ages: Array, variances: Array) -> tuple[Array, Array]:
        """(image, slot, mode) series, and the (image, mode, mode) covariance in the last slot.

        With r = persistence ** step and D the `variances`, a covariance P becomes
        r P r + D (1 - r^2) over a step, and (P^-1 + L' W L / noise)^-1 at an image. The means are
        smoothed back after Rauch, Tung and Striebel (1965). Cost: k^3 for each slot.
        """
        (count, slots), size = ages.shape, len(variances)
        links = self.persistence[:size] ** -np.diff(ages, append=ages[:, -1:])[..., None]
        mean, prior = np.zeros((count, size, 1)), np.diag(variances)
        predicted, means, gains = prior, [], []
        for slot in range(slots):
            normal = unpack(evidence.normal[:, slot].T, size) / self.noise
            known = np.linalg.inv(np.linalg.inv(predicted) + normal)
            mean = mean + known @ (evidence.rhs[:, slot, :, None] / self.noise - normal @ mean)
            means.append(mean)
            if slot < slots - 1:
                link = links[:, slot, :, None]
                predicted = link * known * link.mT + prior * (1 - link**2)
                gains.append(np.linalg.solve(predicted, link * known).mT)
                mean = link * mean
        for slot in reversed(range(slots - 1)):
            surprise = means[slot + 1] - links[:, slot, :, None] * means[slot]
            means[slot] = means[slot] + gains[slot] @ surprise
        return np.stack(means, axis=1)[..., 0], known
