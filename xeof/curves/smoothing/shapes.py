"""How curves vary, as a Gaussian model from which a curve borrows its shape in a gap.

A curve is y = B c + e, with c ~ N(mean, C) and white noise e. Its gaps take their conditional
expectation, as in PACE (Yao, Mueller and Wang 2005). The model is fitted by EM.
"""

from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.linalg.masked import fill_nan, pair_products, solve_ridge, split_gaps, unpack

MOST_FUNCTIONS = 65
RANK = 24
STEPS = 8
PRIOR_CURVES = 4
"""The covariance is drawn towards a stationary one, as if by this many extra curves."""


@dataclass(frozen=True)
class Shapes:
    """c = mean + factors z, with z ~ N(0, I). The factors are in units of the noise."""

    mean: Array
    factors: Array

    def at(self, design: Array) -> dict[str, Array]:
        """The operands of `fill_gaps`, at the points of a (point, function) matrix."""
        factors = design @ self.factors
        mean = design @ self.mean[:, None]
        return {"mean": mean, "factors": factors, "products": pair_products(factors.T)}


def fill_gaps(block: Array, mean: Array, factors: Array, products: Array) -> Array:
    """mean + F (F' M F + I)^-1 F' M (y - mean) in the gaps, with M the mask of observed points.

    Cost: T r^2 / 2 + r^3 / 6 for each curve of T points, with r factors.
    """
    departures, seen = split_gaps(np.subtract(block, mean, order="C"))
    scores = solve_ridge(products @ seen, np.ones(factors.shape[1]), factors.T @ departures)
    return fill_nan(block, mean + factors @ scores)


def fit_shapes(sample: Array, points: Array, design: Array, roughness: Array) -> Shapes:
    """Fit the model to a (point, curve) sample. Cost: K^3 a step for each curve with gaps."""
    size = len(roughness)
    design, roughness = design[:, :MOST_FUNCTIONS], roughness[:MOST_FUNCTIONS]
    origin, free = np.zeros(len(roughness)), roughness == 0
    origin[free] = _fitted(design[:, free], np.full(len(design), np.nanmean(sample)))
    sample = sample - design @ origin[:, None]
    complete = not np.isnan(sample).any()
    guess = sample if complete else _first_guess(sample, points)
    coefficients = _fitted(design, guess)
    mean = coefficients.mean(axis=1)
    scale = float(guess.var(axis=1).mean() + 1e-8 * np.mean(guess**2)) or 1.0
    misfit = float(np.nanmean((sample - design @ coefficients) ** 2))
    # With a function for each point nothing is left over, and EM cannot climb from no noise.
    noise = max(misfit, 1e-3 * scale)
    floor = 1e-10 * scale / np.mean(design[:, 0] ** 2)
    departures = coefficients - mean[:, None]
    covariance = _shrunk(departures @ departures.T, sample.shape[1], roughness, floor)
    if not complete:
        mean, covariance, noise = _improve(
            sample, design, roughness, mean, covariance, noise, floor
        )
    variance, directions = (part[..., ::-1] for part in np.linalg.eigh(covariance))
    # What the dropped directions held is now noise.
    noise += float(np.mean((design @ directions[:, RANK:]) ** 2 @ variance[RANK:].clip(0)))
    factors = directions[:, :RANK] * np.sqrt(variance[:RANK].clip(0) / noise)
    unused = (0, size - len(mean))
    return Shapes(np.pad(mean + origin, unused), np.pad(factors, (unused, (0, 0))))


def _improve(
    sample: Array,
    design: Array,
    roughness: Array,
    mean: Array,
    covariance: Array,
    noise: float,
    floor: float,
) -> tuple[Array, Array, float]:
    """EM steps. The mean comes from generalised least squares, which needs far fewer of them."""
    count, least_noise = sample.shape[1], 1e-4 * noise
    values, seen = split_gaps(sample)
    normal = np.ascontiguousarray(unpack(pair_products(design.T) @ seen, len(mean)))
    projections = values.T @ design
    for _ in range(STEPS):
        precision = np.linalg.inv(covariance)
        posterior = np.linalg.inv(normal + noise * precision)
        pull = np.matmul(posterior, (projections - normal @ mean)[..., None])[..., 0]
        uncertainty = noise * posterior.sum(axis=0)
        # The mean has a prior too, its own spectrum, for stretches that no curve has.
        information = precision @ (count * np.eye(len(mean)) - uncertainty @ precision)
        spectrum = _pooled(mean**2 + np.diag(covariance) / count, roughness)
        ridge = np.where(roughness > 0, 1 / spectrum, 0)
        shift = np.linalg.solve(
            information + np.diag(ridge + 1e-6 * np.diag(precision)),
            precision @ pull.sum(axis=0) - ridge * mean,
        )
        departures = pull - shift + noise * posterior @ (precision @ shift)
        mean = mean + shift
        residuals = (values - design @ (mean + departures).T) * seen
        leverage = np.vdot(normal, posterior)
        noise = max(
            float(np.vdot(residuals, residuals) + noise * leverage) / seen.sum(), least_noise
        )
        covariance = _shrunk(departures.T @ departures + uncertainty, count, roughness, floor)
    return mean, covariance, noise


def _shrunk(scatter: Array, count: int, roughness: Array, floor: float) -> Array:
    """Without this, a few curves would each explain themselves, and swing as freely as alone."""
    stationary = _pooled(np.diag(scatter), roughness) / count + floor
    return (scatter + PRIOR_CURVES * np.diag(stationary)) / (count + PRIOR_CURVES)


def _pooled(power: Array, roughness: Array) -> Array:
    """The mean over functions that are equally rough, such as a sine and its cosine."""
    family = np.unique(roughness, return_inverse=True)[1]
    return (np.bincount(family, power) / np.bincount(family))[family]


def _fitted(design: Array, curves: Array) -> Array:
    return np.linalg.pinv(design, rcond=1e-4) @ curves


def _first_guess(sample: Array, points: Array) -> Array:
    """A common curve, plus each curve's departures from it, joined straight across the gaps."""
    values, seen = split_gaps(sample)
    per_point, common = seen.sum(axis=1), np.zeros(len(points))
    for _ in range(10):
        level = (values.sum(axis=0) - common @ seen) / seen.sum(axis=0)
        common = (values.sum(axis=1) - seen @ level) / np.maximum(per_point, 1)
    common = np.interp(points, points[per_point > 0], common[per_point > 0])[:, None]
    rows, last = np.arange(len(points))[:, None], len(points) - 1
    before = np.maximum.accumulate(np.where(seen, rows, -1))
    after = np.minimum.accumulate(np.where(seen, rows, last + 1)[::-1])[::-1]
    before, after = np.where(before < 0, after, before), np.where(after > last, before, after)
    reach = points[after] - points[before]
    share = (points[:, None] - points[before]) / np.where(reach > 0, reach, np.inf)
    left, right = (np.take_along_axis(sample - common, side, axis=0) for side in (before, after))
    return common + left + share * (right - left)
