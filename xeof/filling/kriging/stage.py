"""Correct the EOF estimate by a weighted sum of krigings, each about another background.

Kriging the EOFs' own residuals keeps their fine structure. Kriging about the baseline, or about
a level field, is free of their errors, which are large on short records.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import combinations, product
from typing import Any, ClassVar, Self

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.kriging.covariance import SCALES, VALUES_PER_VARIANCE, Covariance, fit_covariance
from xeof.filling.kriging.screening import cap_for, trusted
from xeof.filling.kriging.solver import Schedule, krige
from xeof.filling.stages import HeldTile, Stage, all_left, at_held, needed_gain, weigh
from xeof.filling.tiles.departures import Departures, named, powers_for
from xeof.filling.tiles.tile import Tile

BACKGROUNDS = ("modes", "baseline", "level")
ITERATIONS = 16
MORE, PROMISING = (44, 100), 0.025
"""Larger numbers of iterations, each tried if the one before lowered the error by that share."""
FINER = {"resumes": True, "first_power": 0.5, "last_power": 0.1}
"""Tried on large fields. It converges sooner where they are smooth, but later in vast gaps."""
FEWEST_TRIED = 12_000
"""More iterations are first tried on a share of the tiles that has so many hidden values."""
SLIGHT = 0.002
"""The share by which more iterations must lower the error."""
WORTH = 0.004
"""The share by which a root, leaving out outliers or the finer schedule must lower the error."""
LEAST_EFFECT = 0.08
MARGIN = 3


@dataclass(frozen=True)
class Term:
    """One kriging, and its weight in the sum."""

    background: str
    covariance: Covariance
    schedule: Schedule
    weight: float = 1.0
    power: float = 1.0
    cap: float | None = None
    """Observations further than this from their neighbours are left out."""
    margin: int | None = None
    """How many rows and columns of land it keeps round a body of water. None is all."""
    resumes: bool = False
    """Whether the first guess in the gaps is the estimate so far, and not the background."""

    def on(self, resumes: bool = False, **schedule: Any) -> Term:
        """With a changed schedule, and perhaps from now on resuming."""
        changed = replace(self.schedule, **schedule)
        return replace(self, schedule=changed, resumes=resumes or self.resumes)

    def describe(self) -> str:
        capped = "" if self.cap is None else " without outliers"
        return f"{self.weight:.2f} {named(self.background, self.power)}{capped}"


@dataclass(frozen=True, eq=False)
class Kriging(Stage):
    kind: ClassVar[str] = "kriging"
    terms: Sequence[Term]
    reach_steps: float = 6
    reach_cells: float = 12
    least_density: float = 0.005
    """Where fewer values than this are seen within reach, the fill returns to the EOFs."""
    basin_share: float = 0.1
    basin_cells: int = 16
    """A body of water is kriged on its own if it has this share of a tile, and this many cells."""
    screen_cells: float = 1.5
    """The width of the neighbourhood that a term's `cap` is measured from."""

    @classmethod
    def fit(
        cls, cases: Sequence[HeldTile], earlier: Sequence[Stage] = ()
    ) -> tuple[Self, list[Array]]:
        """The cheapest terms that predict the held-out values about best."""
        tiles = [case.tile for case in cases]
        if all(places is None for tile in tiles for places in tile.positions):
            return cls([]), []
        # Unrelated cells have no common level: that of a tile would be arbitrary.
        in_space = any(places is not None for tile in tiles for places in tile.positions[1:])
        backgrounds = [own for own in BACKGROUNDS if in_space or own != "level"]

        def first(power: float, screens: bool = False) -> Stacking:
            terms = thread_map(lambda own: first_term(tiles, own, power, screens), backgrounds)
            return Stacking.of([term for term in terms if term], cases)

        # A term that is of no use yet may be the best one when it has converged.
        best = first(1)
        roots = (first(power).useful() for power in powers_for(tiles)[1:])
        for trial in (*roots, best.beside(first(1, screens=True)).useful()):
            best = trial if trial.error < (1 - WORTH) * best.error else best
        best = best.converged().needed()
        weights = best.weights.tolist()
        terms = [replace(term, weight=w) for term, w in zip(best.terms, weights, strict=True)]
        sums = (np.tensordot(np.float32(weights), own, 1) for own in zip(*best.fields, strict=True))
        return cls(terms), list(sums)

    def predict(self, tile: Tile) -> Array:
        total, basins = np.zeros_like(tile.residual), list(self.basins(tile.valid))
        density = cache(partial(tile.density, self.reach_steps, self.reach_cells))
        for term in self.terms if tile.seen.any() else ():
            for basin in basins:
                view = Departures.about(tile, term.background, term.power, basin)
                values = view.of(tile.completed if term.resumes else tile.zeroed)
                seen = trusted(tile, values, tile.seen * basin, term.cap, self.screen_cells)
                values *= (seen + (1 - tile.seen) * basin) if term.resumes else seen
                box, found = _around(basin, term.margin), np.zeros_like(values)
                operands = values[box], seen[box], tile.part(box).positions
                found[box] = krige(*operands, term.covariance, term.schedule)
                change = view.back(found)
                if term.background != "modes":
                    # Far from all data only the EOFs know anything, such as the season.
                    change *= density() / (density() + self.least_density)
                total += change * (basin * np.float32(term.weight))
        return total

    @property
    def is_kept(self) -> bool:
        return bool(self.terms)

    def describe(self) -> str:
        return ", ".join(term.describe() for term in self.terms)

    def resumed(self) -> Self:
        """The same, going on from its own answer."""
        return replace(self, terms=[own.on(resumes=True, first_power=0.55) for own in self.terms])

    def abridged(self) -> Self:
        """Its chief term alone, with all the weight and few iterations."""
        term = max(self.terms, key=lambda own: (own.background != "modes", own.weight))
        few = term.on(iterations=min(term.schedule.iterations, *MORE))
        weight = sum(own.weight for own in self.terms)
        return replace(self, terms=[replace(few, weight=weight)])

    def covariance(
        self, term: Term, tiles: Sequence[Tile], most: int = VALUES_PER_VARIANCE
    ) -> Covariance:
        """That of what the term kriges in these tiles, on the scales of its own."""
        visible = []
        for tile in tiles:
            values = Departures.about(tile, term.background, term.power).of(tile.zeroed)
            seen = trusted(tile, values, tile.seen, term.cap, self.screen_cells)
            visible.append((np.where(seen, values, np.nan), tile.positions))
        return fit_covariance(visible, term.covariance.scales, most)

    def basins(self, valid: Array) -> Iterator[Array]:
        """The large bodies of cells that land divides, each with the small ones nearest to it."""
        from scipy import ndimage

        if valid.all():
            yield valid
            return
        labels, count = ndimage.label(valid, np.ones((3, 3)))
        sizes = np.bincount(labels[valid], minlength=count + 1)
        large = sizes >= max(self.basin_share * valid.sum(), self.basin_cells)
        if large.sum() < 2 or min(valid.shape) == 1:
            yield valid
            return
        nearest = ndimage.distance_transform_edt(~large[labels], None, False, True)
        for number in np.flatnonzero(large):
            yield valid & (labels[tuple(nearest)] == number)


@dataclass(frozen=True)
class Stacking:
    """Some terms, and what each of them adds to each tile."""

    terms: Sequence[Term]
    fields: Sequence[Sequence[Array]]
    cases: Sequence[HeldTile]

    @classmethod
    def of(
        cls, terms: Sequence[Term], cases: Sequence[HeldTile], known: Stacking | None = None
    ) -> Stacking:
        """What is `known` of the same terms on some of the tiles is not done again."""
        places = {} if known is None else {case: at for at, case in enumerate(known.cases)}

        def field(job: tuple[int, HeldTile]) -> Array:
            number, case = job
            if known is not None and case in places:
                return known.fields[number][places[case]]
            return Kriging([terms[number]]).predict(case.tile)

        found = iter(list(thread_map(field, list(product(range(len(terms)), cases)))))
        return cls(terms, [[next(found) for _ in cases] for _ in terms], cases)

    @cached_property
    def _weighed(self) -> tuple[Array, Array, float]:
        truth = all_left(self.cases)
        columns = np.reshape([at_held(self.cases, own) for own in self.fields], (-1, len(truth))).T
        return columns, *weigh(columns, truth)

    @property
    def weights(self) -> Array:
        return self._weighed[1]

    @property
    def error(self) -> float:
        return self._weighed[2]

    def beside(self, other: Stacking) -> Stacking:
        return Stacking([*self.terms, *other.terms], [*self.fields, *other.fields], self.cases)

    def useful(self) -> Stacking:
        """The terms whose share of the correction is not tiny against the error that is left."""
        effects = self.weights * np.linalg.norm(self._weighed[0], axis=0)
        return self._only(np.flatnonzero(effects > LEAST_EFFECT * self.error).tolist())

    def needed(self) -> Stacking:
        """The fewest terms that do about as well, if the field is large.

        A small one keeps them all, since their mean is the safer in gaps unlike those rehearsed.
        """
        best, price = self.useful(), needed_gain(self.cases, 0, 0.5)
        while price and (count := len(best.terms)) > 1:
            fewer = map(best._only, combinations(range(count), count - 1))
            if (trial := min(fewer, key=lambda own: own.error)).error > (1 + price) * self.error:
                break
            best = trial
        return best

    def converged(self) -> Stacking:
        """With a finer schedule and more iterations, if they pay on some tiles and then on all."""
        if not self.terms:
            return self
        # The trials take no longer on a large field, where a wrong choice costs the most.
        price = needed_gain(self.cases, 0, 1)
        step = 1 if price > PROMISING else max(1, len(self._weighed[0]) // FEWEST_TRIED)
        some = slice(step // 2 if step < len(self.cases) else 0, None, step)
        first = Stacking(self.terms, [own[some] for own in self.fields], self.cases[some])
        best, gain = first._with(WORTH, **FINER)[0] if price else first, 1.0
        for work, count in enumerate(MORE, 1):
            # A step seldom gains more than the one before.
            if gain >= max(PROMISING, worth := needed_gain(self.cases, SLIGHT, work)):
                best, gain = best._with(worth, iterations=count)
        whole = self if best is first else Stacking.of(best.terms, self.cases, best)
        return whole if whole.error < (1 - SLIGHT) * self.error else self

    def _with(self, worth: float, **changes: Any) -> tuple[Stacking, float]:
        """With the schedules changed, if that gains the share `worth`, and what it gains.

        The terms change together, since one that converges alone hides the gain of another.
        """
        trial = Stacking.of([own.on(**changes) for own in self.terms], self.cases)
        gain = 1 - trial.error / (self.error + 1e-300)
        return trial if gain > worth else self, gain

    def _only(self, kept: Sequence[int]) -> Stacking:
        return Stacking([self.terms[n] for n in kept], [self.fields[n] for n in kept], self.cases)


def _around(cells: Array, margin: int | None) -> tuple[slice, ...]:
    """The (time, y, x) box that holds these (y, x) cells."""
    if margin is None or not cells.any():
        return np.s_[:, :, :]
    ends = ((at.min() - margin, at.max() + 1 + margin) for at in np.nonzero(cells))
    return slice(None), *(slice(max(first, 0), last) for first, last in ends)


def kriging_among(stages: Sequence[Stage]) -> Kriging:
    """The one that later stages build on."""
    return next((replace(own, gain=None) for own in stages if type(own) is Kriging), Kriging([]))


def first_term(tiles: Sequence[Tile], background: str, power: float, screens: bool) -> Term | None:
    """None if it `screens`, and finds no call to."""
    cap = None
    if screens:
        fields = [Departures.about(tile, background, power).of(tile.zeroed) for tile in tiles]
        if (cap := cap_for(tiles, fields, Kriging.screen_cells)) is None:
            return None
    unfitted = Covariance(SCALES, np.ones(1), 1)
    term = Term(background, unfitted, Schedule(ITERATIONS), 1.0, power, cap, MARGIN)
    return replace(term, covariance=Kriging([]).covariance(term, tiles))
