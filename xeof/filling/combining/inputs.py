"""Learn how to combine a field with its helpers, and its sensors with each other."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.loading import Field, masks_of, variables_of
from xeof.fields.samples import Samples
from xeof.filling.adjusting.adjustments import Adjustment, Combined, departures_of
from xeof.filling.background.choosing import WORTH, best_mixture, loss, sizes_of
from xeof.filling.background.dependence import dependent
from xeof.filling.background.guide import Background, Guide, helper_for, mixed
from xeof.filling.background.helper import Helper, listed
from xeof.filling.background.learning import Learner
from xeof.filling.combining.training import Trained
from xeof.filling.sensors.merging import Sensors, Stack, refuse_mask_by_sensor
from xeof.filling.sensors.noise import Noise
from xeof.filling.unseen.holes import unseen_cells
from xeof.filling.unseen.image import ImageFit
from xeof.keywords import by_variable
from xeof.messages import Advice, InputError, Option
from xeof.modes.applying import keep_unfilled
from xeof.records import Later


@dataclass(frozen=True)
class Inputs:
    """What a fill has beside its field."""

    background: Any = None
    sensors: Sequence[Sensors | None] = ()
    variances: Sequence[xr.Variable | None] = ()
    dropped: Sequence[dict[str, int]] = ()

    @classmethod
    def of(cls, data: Any, keywords: Any) -> tuple[Any, Self]:
        """The data with their sensors merged, and the rest."""
        dim, noise = keywords["merge"], keywords["noise"]
        if dim is None and noise is None:
            return data, cls(keywords["background"])
        variables, dims, data = variables_of(data, keywords["dim"])
        _check(dim, noise, variables, dims, keywords)
        refuse_mask_by_sensor(keywords["mask"], data, dim)
        fields = {own.name: own for own in variables if own.name not in names_in(noise)}
        noises = by_variable(_plain(noise, fields), "noise", list(fields))
        logs = by_variable(keywords["transform"], "transform", list(fields))
        masks = masks_of(keywords["mask"], list(fields.values()), data)
        found: list[Any] = []
        for (name, variable), given, log, mask in zip(
            fields.items(), noises, logs, masks, strict=True
        ):
            if given is None and dim not in variable.dims:
                found.append((None, None, {}))
                continue
            stack = Stack.of(variable, dim, log == "log", dims)
            stated, time = stack.stated(given, data), Samples.of(data, dims).dims[-1]
            sensors = stack.sensors(stated, mask, time, dim in variable.dims)
            fields[name], variance = sensors.merged(stack, stated)
            found.append((sensors, variance, stack.dropped))
        return like(data, fields, dim, noise), cls(
            keywords["background"], *zip(*found, strict=True)
        )

    def reported(self, field: Field) -> Field:
        """With the counts of the values that were dropped before the merge."""
        pairs = zip(field.layout.parts, self.dropped, strict=False)
        parts = tuple(replace(part, dropped={**own, **part.dropped}) for part, own in pairs)
        return replace(field, layout=replace(field.layout, parts=parts or field.layout.parts))

    def trained(
        self,
        field: Field,
        train: Callable[[Field], Trained],
        unseen: Sequence[xr.Variable | None],
        seed: int,
    ) -> tuple[Trained, list[Adjustment], Combined | None]:
        """The stages, fitted to the field once it has been adjusted."""
        background, adjustments, trained = None, _idle(field), None
        if self.background is not None:
            options = _Options.of(field, self.background, unseen, seed)
            background, adjustments, trained = options.best(train)
        adjustments, combined = self._with_noise(adjustments, background, seed)
        if trained is None or self.sensors:
            trained = train(departures_of(field, adjustments))
        return trained, adjustments, combined

    def image(self, field: Field, domain: Any, is_bare: bool, seed: int) -> ImageFit:
        """The fill of one image, to which helpers are maps."""
        background, adjustments = None, _idle(field)
        if self.background is not None:
            unseen = unseen_cells(field, True if domain is None else domain)
            options = _Options.of(field, self.background, unseen, seed)
            guides = options.named("none")
            background = options.background(guides, [[]] * len(guides))
            adjustments = options.adjustments(guides)
        adjustments, combined = self._with_noise(adjustments, background, seed)
        fit = ImageFit.of(departures_of(field, adjustments), domain, is_bare)
        if combined is None:
            return fit
        filled = tuple(
            keep_unfilled(
                own.completed(found), own.source.data.variable, own.part.attrs, [own.source.mask]
            )[0]
            for own, found in zip(adjustments, fit.filled, strict=True)
        )
        error = Later(partial(combined.errors, partial(getattr, fit.error, "value"), adjustments))
        return replace(fit, layout=field.layout, filled=filled, error=error, combined=combined)

    def _with_noise(
        self, adjustments: list[Adjustment], background: Background | None, seed: int
    ) -> tuple[list[Adjustment], Combined | None]:
        if background is None and not self.sensors:
            return adjustments, None
        found = list(adjustments)
        for number, (own, variance) in enumerate(zip(found, self.variances, strict=False)):
            if variance is not None:
                noise = Noise.fit(own.layout, own.part, own.values, variance, seed)
                found[number] = replace(own, noise=noise, variance=variance)
        sensors = tuple(self.sensors) or (None,) * len(found)
        return found, Combined(background, sensors, tuple(own.noise for own in found))


def names_in(noise: Any) -> list[str]:
    """The variables that the keyword `noise` names."""
    given = noise.values() if isinstance(noise, dict) else [noise]
    return [own for own in given if isinstance(own, str)]


def like(data: Any, fields: dict[Any, xr.DataArray], dim: Any, noise: Any) -> Any:
    """The `fields` in place of the data, without what told of single sensors."""
    if isinstance(data, xr.DataArray):
        return fields[data.name].drop_vars(names_in(noise), errors="ignore")
    rest = data.drop_vars([*fields, *names_in(noise)], errors="ignore")
    return rest.drop_dims([dim], errors="ignore").assign(fields)


def _plain(noise: Any, fields: dict[Any, xr.DataArray]) -> Any:
    return {k: noise[k] for k in fields if k in noise} if isinstance(noise, xr.Dataset) else noise


def _check(
    dim: Any, noise: Any, variables: Sequence[xr.DataArray], dims: Any, keywords: Any
) -> None:
    given = Option("noise", noise) if dim is None else Option("merge", dim)
    if keywords["season"]:
        python = "da.eof.fill(merge='sensor').filled.eof.pca(season='DJF')"
        fault = " works on single images. Take the seasons afterwards, as in "
        raise InputError(given, fault, Advice("season", None, python), ".")
    others = list(dict.fromkeys(d for own in variables for d in own.dims if d not in dims))
    if dim is not None and dim not in others:
        fault = f" must name the dimension of the sensors, among {others}, as in "
        python = "xr.concat([a, b], 'sensor', join='outer').eof.fill(merge='sensor')"
        raise InputError(given, fault, Advice("merge", "sensor", python), ".")


def _idle(field: Field) -> list[Adjustment]:
    pairs = zip(field.layout.parts, field.sources, strict=True)
    return [Adjustment(field.layout, part, source) for part, source in pairs]


@dataclass(frozen=True)
class _Options:
    """For each variable, its helpers and the guides that they could give."""

    field: Field
    names: list[str]
    helpers: list[list[Helper]]
    learners: list[Learner]
    guides: list[dict[str, Guide | None]]

    @classmethod
    def of(
        cls, field: Field, background: Any, unseen: Sequence[xr.Variable | None], seed: int
    ) -> Self:
        layout, given = field.layout, listed(background)
        helpers = [
            [helper_for(own, layout, part, cells) for own in given]
            for part, cells in zip(layout.parts, unseen, strict=True)
        ]
        found = [dependent(field, *pair) for pair in zip(layout.parts, helpers, strict=True)]
        for each, numbers in zip(helpers, found, strict=True):
            for n in numbers:
                # No rehearsal can vouch for its changes, so new images will not need it.
                each[n] = replace(each[n], reading=replace(each[n].reading, steps=[]))
        learners = [
            Learner(field, part, own, seed, cells is not None, numbers)
            for part, own, cells, numbers in zip(layout.parts, helpers, unseen, found, strict=True)
        ]
        names = [own.reading.name for own in helpers[0]]
        return cls(field, names, helpers, learners, [own.guides() for own in learners])

    def named(self, name: str) -> tuple[Guide | None, ...]:
        """A variable that has no guide of that name has its likeliest."""
        likeliest = (own.get("fine") or own.get("coarse") or own["none"] for own in self.guides)
        return tuple(
            own.get(name, other) for own, other in zip(self.guides, likeliest, strict=True)
        )

    def background(
        self, guides: tuple[Guide | None, ...], gains: Sequence[Sequence[float]]
    ) -> Background:
        return Background(self.names, guides, gains, [own.dependent for own in self.learners])

    def adjustments(self, guides: Sequence[Guide | None]) -> list[Adjustment]:
        return [
            replace(own, guess=guide.guess(dict(enumerate(each)), own.layout, own.part))
            if guide
            else own
            for own, guide, each in zip(_idle(self.field), guides, self.helpers, strict=True)
        ]

    def best(
        self, train: Callable[[Field], Trained]
    ) -> tuple[Background, list[Adjustment], Trained]:
        """Rehearse the whole fill about each guess, under clouds and in outages."""
        contest = _Contest(self, train)
        names = list(dict.fromkeys(name for own in self.guides for name in own))
        for name in sorted(names, key=lambda own: (own != "none", own != "whole")):
            contest.enter(name, self.named(name))
        found, shares = best_mixture(list(contest.missed.values()), contest.rivals)
        if found < min(loss(own, contest.rivals) for own in contest.sizes.values()) - WORTH:
            each = zip(*map(self.named, contest.missed), strict=True)
            contest.enter("mixed", tuple(mixed(own, shares) for own in each))
        background, _, trained = contest.winner
        factors = trained.solution.factors
        own = [each.by_cell(factors.series[:, factors.n_fixed :]) for each in self.learners]
        if any(own):
            pairs = zip(own, background.guides, strict=True)
            contest.enter("by cell", tuple(new or old for new, old in pairs))
        return contest.winner


class _Contest:
    """Guides, tried in turn. Of their fills, only the best so far is kept."""

    winner: tuple[Background, list[Adjustment], Trained]

    def __init__(self, options: _Options, train: Callable[[Field], Trained]) -> None:
        self.options, self.train, self.leader = options, train, "none"
        self.missed, self.sizes = dict[str, list[Array]](), dict[str, Array]()

    @property
    def rivals(self) -> Array:
        """The least errors with no helper, or with one that is simply subtracted."""
        return np.min([self.sizes[own] for own in ("none", "whole") if own in self.sizes], axis=0)

    def enter(self, name: str, guides: tuple[Guide | None, ...]) -> None:
        adjustments = self.options.adjustments(guides)
        trained = self.train(departures_of(self.options.field, adjustments))
        self.missed[name] = trained.missed()
        optimism = np.repeat([own.optimism if own else 1 for own in guides], 2)
        self.sizes[name] = sizes_of(self.missed[name]) * optimism**0.5
        gains = (1 - self.sizes[name] / self.sizes["none"]).reshape(-1, 2).tolist()
        logging.getLogger(__name__).info("background, %s: gains of %s", name, gains)
        if self._loss(name) <= self._loss(self.leader):
            self.leader = name
            self.winner = self.options.background(guides, gains), adjustments, trained

    def _loss(self, name: str) -> float:
        margin = WORTH / len(self.options.guides) * (name != "none")
        return loss(self.sizes[name], self.rivals) + margin
