"""The variance of each filled value's error: three posterior variances, each calibrated.

    variance = kriging + images + cells

The first is what the neighbours leave of the residuals. The others are those of `posterior.py`.
Each is exp(b0 + sum b_j f_j) over some `Features` f, fitted to the errors of rehearsals.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Features, Unknown

VOIDS = (
    *("void near", "void wide", "void far", "void recently", "void wide and recently"),
    *("void far and long", "void always"),
)
RESIDUALS = (
    *("residuals of the cell", "residuals nearby", "residuals lately"),
    *("variance of the cell", "size of the image"),
)
HELP = ("void wide", "void far", "void recently", "unrest", "size of the image")
TERMS = {None: VOIDS + RESIDUALS, "image posterior": HELP, "cell posterior": HELP}
"""For each term, the feature that it starts from, and those that calibrate it."""
UNSEEN_SEASON = 4
"""No rehearsal can try a season that is never seen. Real ones are not a few harmonics, so the
posterior variance of its cycles counts this many times more."""
UNTRIED = 0.05
RIDGE, POSTERIOR_RIDGE = 0.05, 0.02
MOST_VALUES = 10_000
GROUPS = 4
DAMPING = 0.8
"""Heavy tails make a whole step overshoot."""
LARGEST_RATIO = 50
"""A wild value counts as about seven standard errors at most."""
SMALLEST_VARIANCE = 1e-10
COVERED, QUANTILE = 0.95, 1.959964


class Missed(NamedTuple):
    """A rehearsed tile, what its fit left unknown, and its errors at the hidden values."""

    case: HeldTile
    unknown: Unknown
    errors: Array


@dataclass(frozen=True)
class Term:
    intercept: float
    slopes: Mapping[str, float]
    """By the name of the feature."""


@dataclass(frozen=True)
class Variance:
    features: Features
    terms: Sequence[Term]
    least: Mapping[str, float]
    """The least value of a feature that the rehearsals tried, where less cannot be trusted."""
    summed: bool = True
    """Or else the largest term counts alone."""

    @classmethod
    def fit(cls, kinds: Sequence[Sequence[Missed]], margin: float) -> Variance:
        """From the rehearsals of several kinds of gap, of which the first is clouds."""
        kinds = [kind for kind in kinds if kind]
        if not kinds:
            return cls(Features(1.0), [Term(0.0, {})], {})
        tiles = [own.case.tile for own in kinds[0]]
        squares = sum(float(np.vdot(tile.zeroed, tile.zeroed)) for tile in tiles)
        seen = sum(float(tile.seen.sum()) for tile in tiles)
        features = Features(squares / max(seen, 1) + SMALLEST_VARIANCE)
        tables = [_table(features, kind) for kind in kinds]
        terms, least = _calibrated(tables, margin, tiles[0].positions[0] is None)
        if any(own.unknown.cycles.any() for own in kinds[0]):
            terms.append(Term(float(np.log(UNSEEN_SEASON)), {"cycle posterior": 1.0}))
        return cls(features, terms, least)

    def predict(self, tile: Tile, unknown: Unknown) -> Array:
        """The variance of the error at each value, in typical anomalies squared."""
        logs = [np.full_like(tile.residual, term.intercept) for term in self.terms]
        wanted = {name for term in self.terms for name in term.slopes}
        for name, feature in self.features.of(tile, unknown, wanted):
            feature = np.maximum(feature, self.least[name]) if name in self.least else feature
            for log, term in zip(logs, self.terms, strict=True):
                if name in term.slopes:
                    log += np.float32(term.slopes[name]) * feature
        return reduce(np.add if self.summed else np.maximum, (np.exp(log, out=log) for log in logs))


def _table(features: Features, kind: Sequence[Missed]) -> dict[str, Array]:
    """The features, the squared error and the group of images of some of the hidden values."""
    stride = 1 + sum(len(own.errors) for own in kind) // MOST_VALUES
    wanted = {name for start, names in TERMS.items() for name in (start, *names) if name}

    def rows(own: Missed) -> dict[str, Array]:
        held = own.case.held
        at = np.unravel_index(np.flatnonzero(held)[::stride], held.shape)
        found = features.of(own.case.tile, own.unknown, wanted)
        table = {name: np.broadcast_to(feature, held.shape)[at] for name, feature in found}
        return table | {"square": own.errors[::stride] ** 2, "group": at[0] % GROUPS}

    return _joined(list(thread_map(rows, kind)))


def _joined(tables: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([own[name] for own in tables], dtype=float) for name in tables[0]}


def _calibrated(
    tables: Sequence[Mapping[str, Array]], margin: float, alone: bool
) -> tuple[list[Term], dict[str, float]]:
    """The terms that fit best, scaled on groups of images that were left out of their fit.

    Real errors have heavy tails, so the scale is the larger of the one that gives them unit
    variance and the one that puts 95% of them within 1.96 standard errors, times `margin`.
    """
    # Rehearsed gaps lie on top of real ones, so smaller gaps than theirs were never tried.
    # Nor were the small residuals of an image on its own that the modes have already seen.
    floored = VOIDS + (*RESIDUALS, "unrest") * alone
    least = {name: float(np.quantile(tables[0][name], UNTRIED)) for name in floored}
    table = _joined(tables)
    table |= {name: np.maximum(table[name], end) for name, end in least.items()}
    sizes = np.array([len(own["square"]) for own in tables])
    shares = np.append(1, np.full(len(tables) - 1, 0.5)) * np.minimum(sizes / 500, 1)
    weight, squares = np.repeat(shares / shares.sum() / sizes, sizes), table["square"]
    squares += SMALLEST_VARIANCE
    terms = [_Design.of(table, start, names, weight) for start, names in TERMS.items()]
    ridge = np.concatenate([term.ridge for term in terms]) * (1 + 200 / len(squares))
    start = np.zeros(len(ridge))
    start[0] = np.log(np.mean(squares[: sizes[0]]) / 2)
    best = _gamma_fit(terms, squares, weight, ridge, start, steps=25)
    predicted = _variances(terms, best).sum(axis=0)
    for out in (table["group"] == number for number in np.unique(table["group"])):
        if not out.all():
            others = _gamma_fit(terms, squares, weight * ~out, ridge, best, steps=3)
            predicted[out] = _variances(terms, others).sum(axis=0)[out]
    ratio = np.minimum(squares / predicted, LARGEST_RATIO)
    quantile = np.quantile(ratio, COVERED, weights=weight, method="inverted_cdf")
    scale = margin * max(ratio @ weight, quantile / QUANTILE**2)
    found = zip(terms, _split(terms, best), strict=True)
    return [term.fitted(own, np.log(scale)) for term, own in found], least


@dataclass(frozen=True)
class _Design:
    """One term at the hidden values. Its log is `offset + coefficients @ matrix`."""

    start: str | None
    names: Sequence[str]
    centre: Array
    spread: Array
    offset: Array | float
    matrix: Array

    @classmethod
    def of(
        cls, table: Mapping[str, Array], start: str | None, names: Sequence[str], weight: Array
    ) -> _Design:
        features = np.column_stack([table[name] for name in names])
        centre = weight @ features
        # A feature that hardly varied in the rehearsals must not be trusted where it does.
        spread = np.maximum(np.sqrt(weight @ (features - centre) ** 2), 0.15)
        if start:
            # A posterior variance should need no factor where nothing else is of help.
            centre = np.array([float(name in VOIDS) for name in names])
        matrix = np.vstack([np.ones(len(weight)), ((features - centre) / spread).T], dtype="f4")
        return cls(
            start, names, centre, spread, table[start].astype("f4") if start else 0.0, matrix
        )

    @property
    def ridge(self) -> Array:
        return np.append(POSTERIOR_RIDGE if self.start else 1e-4, np.full(len(self.names), RIDGE))

    def fitted(self, coefficients: Array, shift: float) -> Term:
        slopes = coefficients[1:] / self.spread
        named = dict(zip(self.names, slopes.tolist(), strict=True))
        intercept = float(coefficients[0] + shift - slopes @ self.centre)
        return Term(intercept, named | ({self.start: 1.0} if self.start else {}))


def _split(terms: Sequence[_Design], coefficients: Array) -> list[Array]:
    return np.split(coefficients, np.cumsum([len(term.matrix) for term in terms])[:-1])


def _variances(terms: Sequence[_Design], coefficients: Array) -> Array:
    pairs = zip(terms, _split(terms, coefficients), strict=True)
    return np.exp([term.offset + own.astype("f4") @ term.matrix for term, own in pairs])


def _gamma_fit(
    terms: Sequence[_Design],
    squares: Array,
    weight: Array,
    ridge: Array,
    coefficients: Array,
    steps: int,
) -> Array:
    """Fisher scoring of squared errors about the sum of the terms. Cost: p^2 per value and step."""
    root, squares = np.sqrt(weight, dtype="f4"), squares.astype("f4")
    for _ in range(steps):
        each = _variances(terms, coefficients)
        total = each.sum(axis=0)
        shares = zip(terms, each * (root / total), strict=True)
        slopes = np.vstack([term.matrix * share for term, share in shares])
        excess = (np.minimum(squares / total, LARGEST_RATIO) - 1) * root
        gradient = slopes @ excess - ridge * coefficients
        step = np.linalg.solve(slopes @ slopes.T + np.diag(ridge), gradient)
        coefficients = coefficients + DAMPING * step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-2:
            break
    return coefficients
