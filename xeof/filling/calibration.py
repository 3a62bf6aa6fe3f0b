"""Fit the models of a fill's errors to its rehearsals. Each is fitted only if it is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.labels import Maps, unused
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Images, load_blocks
from xeof.filling.history.fitted import Fitted
from xeof.filling.history.model import WithHistory
from xeof.filling.history.rehearsal import HistoryRehearsal, variances_of
from xeof.filling.lowrank.series import LEADING_MODES
from xeof.filling.lowrank.stage import LowRank
from xeof.filling.new_images import rehearse_new_images
from xeof.filling.pipeline import Pipeline
from xeof.filling.rehearsal import Refitted, Rehearsal, cases_of
from xeof.filling.stages import HeldTile, Stages, errors_left, fit_stages
from xeof.filling.tiles.tile import expand
from xeof.filling.uncertainty.correlation import Correlation
from xeof.filling.uncertainty.correlation_fit import Errors
from xeof.filling.uncertainty.errors import ErrorModel, UnknownMaps
from xeof.filling.uncertainty.features import Unknown
from xeof.filling.uncertainty.links import correlations
from xeof.filling.uncertainty.posterior import CellPosterior, ImageCovariances, ImagePosterior
from xeof.filling.uncertainty.variance import Missed, Variance
from xeof.records import Later

FEW_IMAGES = 4
"""Variances rehearsed on T images are raised by this over T, as Student's t widens a band."""
DRIFT = 1.2
"""A later period differs from the record by more than the record's own images do."""


@dataclass(frozen=True)
class SingleImages:
    """What `apply` has in place of the fit's own stages and errors."""

    noise: float
    """Of `image_series`."""
    stages: Stages
    posterior: ImagePosterior | None
    errors: tuple[ErrorModel, ...]
    history: Later[WithHistory | None] | None = None
    """The same for images that have earlier ones. Files of formats 1 and 2 lack it."""

    def covariances(self, lowrank: LowRank, images: Images) -> ImageCovariances:
        """Those of the modes in new `images`, for which `lowrank` holds the series."""
        layout = images.layout
        if self.posterior is None:
            return ImageCovariances(*np.zeros((2, layout.samples.size, 0)))
        weight = layout.columns(lowrank.weight)
        return self.posterior.covariances(images.values, lowrank.factors(layout), weight, None)


@dataclass(frozen=True)
class Calibration:
    rehearsal: Rehearsal
    groups: Sequence[int]
    pipeline: Pipeline
    layout: Layout
    observed: Callable[[Part], xr.Variable]
    errors: dict[HeldTile, Array]
    """What the stages leave at the hidden values, as far as it is known yet."""
    unknown: dict[HeldTile, Unknown] = field(default_factory=dict)

    def standard_errors(self, was_filled: Maps, coverage: Sequence[Array]) -> Maps:
        images = self._of_images(self.rehearsal.whole, alone=False)
        return tuple(
            ErrorModel(variance, maps).error(
                self.pipeline, self.layout, part, self.observed(part), flags, seen, images
            )
            for part, variance, maps, flags, seen in zip(
                self.layout.parts, self.variance, self._maps, was_filled, coverage, strict=True
            )
        )

    @cached_property
    def variance(self) -> tuple[Variance, ...]:
        own = self.rehearsal
        kinds = own.clouds, own.blackouts, own.long_gaps, *own.scarce_cells
        return self._variance(kinds, self.pipeline.stages, alone=False)

    def correlation(self) -> tuple[Correlation, ...]:
        variance = self.variance

        def errors(case: HeldTile) -> Errors:
            tile, (missed, truth) = case.tile, np.full((2, *case.held.shape), np.nan, np.float32)
            missed[case.held], truth[case.held] = self.errors[case], case.truth
            predicted = variance[case.variable].predict(tile, self.unknown[case])
            return Errors(missed, predicted, truth + expand(tile.series, tile.maps), tile.positions)

        n_cells = [len(part.valid) for part in self.layout.parts]
        return correlations(self.rehearsal, self.groups, n_cells, errors)

    def single_images(self) -> SingleImages:
        noise, *kinds = rehearse_new_images(self.rehearsal)
        stages = list(map(type, self.pipeline.stages[0]))
        fitted, errors = fit_stages(stages, cases_of(kinds[0]), self.groups)
        self.errors.update(errors)
        models = map(ErrorModel, self._variance(kinds, fitted, alone=True), self._maps, strict=True)
        posteriors = self._image_posterior, self._cell_posteriors
        whole = Fitted(self.pipeline, self.layout, self.observed)
        history = HistoryRehearsal(
            self.rehearsal, self.groups, self.pipeline.stages, *posteriors, self._margin, whole
        )
        return SingleImages(noise, fitted, posteriors[0], tuple(models), Later(history.fit))

    def left(self, folds: Sequence[Refitted], stages: Stages) -> dict[HeldTile, Array]:
        """The errors of the whole fill at the hidden values of each tile."""
        fresh = [case for case in cases_of(folds) if case not in self.errors]
        for variable, own in enumerate(stages):
            cases = [case for case in fresh if case.variable == variable]
            self.errors.update(zip(cases, errors_left(cases, own), strict=True))
        return {case: self.errors[case] for case in cases_of(folds)}

    def _variance(
        self, kinds: Sequence[Sequence[Refitted]], stages: Stages, alone: bool
    ) -> tuple[Variance, ...]:
        for fold in (fold for folds in kinds for fold in folds):
            self.unknown.update(self._unknown(fold, alone))
        missed = [
            [
                Missed(case, self.unknown[case], left)
                for case, left in self.left(folds, stages).items()
            ]
            for folds in kinds
        ]
        return variances_of(missed, self.groups, self._margin if alone else self._margin / DRIFT)

    @property
    def _margin(self) -> float:
        """For new images."""
        return (1 + FEW_IMAGES / len(self.rehearsal.values)) * DRIFT

    def _unknown(self, fold: Refitted, alone: bool) -> dict[HeldTile, Unknown]:
        rehearsal, found = self.rehearsal, {}
        images, coverage = self._of_images(fold, alone), rehearsal.coverage(fold.held)
        # The maps that fill a new image have seen none of the images that are hidden with it.
        hidden = np.asarray(fold.held.any(axis=1))[:, None] if alone else fold.held
        of_patches: dict[int, Array] = {}
        for case in fold.cases:
            posterior = self._cell_posteriors[case.variable]
            if id(case.cells) not in of_patches:
                visible = rehearsal.visible(hidden, case.cells.ravel())
                of_patches[id(case.cells)] = posterior.covariance(visible, fold.factors.series)
            cells = of_patches[id(case.cells)].reshape(*case.cells.shape, -1)
            seen, modes, cycles = (own[case.rows] for own in (coverage, *images))
            found[case] = Unknown(seen, modes, cycles, cells, posterior.terms)
        return found

    def _of_images(self, fold: Refitted, alone: bool) -> ImageCovariances:
        own, sampled = self.rehearsal, slice(self.rehearsal.n_sampled)
        model = replace(fold.factors, maps=fold.factors.maps[sampled])
        values, steps = own.visible(fold.held, sampled), None if alone else own.problem.steps
        return self._image_posterior.covariances(values, model, own.weight, steps)

    @cached_property
    def _image_posterior(self) -> ImagePosterior:
        own, model = self.rehearsal, self.rehearsal.whole.factors
        powers = own.weight @ model.maps[: own.n_sampled, model.n_fixed :] ** 2
        return ImagePosterior.of((powers * model.variances)[:LEADING_MODES])

    @cached_property
    def _cell_posteriors(self) -> list[CellPosterior]:
        lowrank, found = self.pipeline.lowrank, []
        for part, unit in zip(self.layout.parts, lowrank.units, strict=True):
            own = [c.truth for c in cases_of(self.rehearsal.clouds) if c.variable == part.number]
            residual = float(np.mean(np.concatenate(own) ** 2)) if own else 1.0
            maps = part.gather(lowrank.maps[part.number]) / unit
            series = self.rehearsal.whole.factors.series
            n_levels = lowrank.n_fixed - lowrank.cycles.size
            found.append(CellPosterior.of(series, maps, n_levels, residual))
        return found

    @cached_property
    def _maps(self) -> list[UnknownMaps]:
        """It costs one more read of the observations."""
        lowrank, layout, found = self.pipeline.lowrank, self.layout, []
        pair = [unused("pair", layout.taken)]
        for part, posterior in zip(layout.parts, self._cell_posteriors, strict=True):
            values, read = load_blocks(self.observed(part), layout.samples, False, part.analysed)
            constant = ~part.gather(lowrank.maps[part.number])[:, lowrank.n_fixed :].any(axis=1)
            covariance = posterior.covariance(values, self.rehearsal.whole.factors.series)
            own = replace(part, start=0, dtype="float32")
            found.append(
                UnknownMaps(
                    posterior.terms,
                    own.map(
                        covariance,
                        [f"{pair[0]}{covariance.shape[1]}"],
                        "posterior covariance of the maps of {}",
                        None,
                    ),
                    # Laplace's rule of succession gives the chance of another value.
                    own.map(
                        constant / (read.cells[0] + 2), [], "variance of constant cells of {}", None
                    ),
                )
            )
        return found
