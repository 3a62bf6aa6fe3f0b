"""Fill new images with a model that has helpers, sensors or noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.grid import place
from xeof.fields.labels import applied_name
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import masks_of
from xeof.fields.matching import Matched, match_each, variables_for, with_sample_dim
from xeof.filling.adjusting.adjustments import Adjustment, Combined, unlimited
from xeof.filling.applying import apply_fill, memory_of
from xeof.filling.fit import FilledFit
from xeof.filling.history.reading import about_history, as_record, recent
from xeof.filling.sensors.lately import NoiseAfter
from xeof.filling.sensors.merging import Stack, refuse_mask_by_sensor
from xeof.keywords import by_variable
from xeof.modes.applying import applied, keep_unfilled


def apply_combined(
    fit: FilledFit, new: Any, mask: Any, history: Any, background: Any, noise: Any
) -> xr.Dataset:
    """`apply_fill` of the departures, with what they lack put back."""
    model = fit.combined
    for name, given, known in (
        ("background", background, model and model.background),
        ("noise", noise, model and any(model.noises)),
    ):
        if given is not None and not known:
            raise ValueError(
                f"This model was fitted with no {name}, so it cannot use one. Leave it out, or fit "
                f"again, as in da.eof.fill({name}=...)."
            )
    history = as_record(history, fit.layout)
    if model is None:
        return apply_fill(fit, new, mask, history)
    reader = _Reader(fit.layout, model, background, by_variable(noise, "noise", fit.layout.names))
    variables, variances = reader.merged(variables_for(fit.layout, new), new)
    for dim in _sensors(model):
        refuse_mask_by_sensor(mask, new, dim)
    now = reader.read(variables, variances, masks_of(mask, variables, new))
    before = None
    if history is not None:
        reach = memory_of(fit)
        with about_history(reach):
            earlier, masks = recent(fit.layout, now.matched, history, mask, reach, _sensors(model))
            before = reader.read(*reader.merged(earlier, history, True), masks) if earlier else None
        history = before.departures() if before else []
    adjusted = list(map(model.adjusts, range(len(fit.layout.parts))))
    bounds = tuple(
        (None, None) if on else own for own, on in zip(fit.pipeline.bounds, adjusted, strict=True)
    )
    inner = replace(
        fit, layout=unlimited(fit.layout, adjusted), pipeline=replace(fit.pipeline, bounds=bounds)
    )
    found = apply_fill(inner, now.departures(), now.masks(), history)
    members = [
        now.restored(found, own, model.optimism(own.part.number))
        for own in (now.adjustments if history is None else now.after(before))
    ]
    return applied(now.matched, **{key: tuple(own[key] for own in members) for key in members[0]})


def _sensors(model: Combined) -> list[str]:
    return [own.dim for own in model.sensors if own and own.dim][:1]


@dataclass(frozen=True)
class _Images:
    """New images on the fit's grid, with what is to be taken out of them."""

    fit: Layout
    matched: Matched
    adjustments: Sequence[Adjustment]

    def departures(self) -> Any:
        """Labelled as the images were."""
        each = [self.matched.restore(own.part.number, own.departures) for own in self.adjustments]
        return (
            xr.Dataset(dict(zip(self.fit.names, each, strict=True)))
            if self.fit.is_dataset
            else each[0]
        )

    def after(self, before: _Images | None) -> list[Adjustment]:
        """The adjustments, with noise taken out with the help of earlier images."""
        ours, found = self.matched.layout.samples, list(self.adjustments)
        for number, own in enumerate(self.adjustments):
            old = before and before.adjustments[number]
            if own.noise is None or ours.units is ours.dates is None:
                continue
            earlier, samples = tuple[xr.Variable, ...](), [ours]
            if before and old and old.variance is not None:
                earlier = old.values, old.variance
                samples.insert(0, before.matched.layout.samples)
            stored = (each.unsort(each.need_times()).ravel()[: each.shape[-1]] for each in samples)
            times = np.concatenate(list(stored)) / (self.fit.samples.step or 1)
            noise = NoiseAfter.of(own.noise, earlier, times)
            found[number] = replace(own, noise=noise)
        return found

    def masks(self) -> Any:
        """They keep their time, even for one image, since the history has had its own masks."""
        time, each = self.matched.layout.samples.dims[-1], list[xr.DataArray | None]()
        for number, own in enumerate(self.matched.sources):
            mask = None if own.mask is None else self.matched.restore(number, own.mask)
            if mask is not None and time in mask.coords and time not in mask.dims:
                mask = mask.expand_dims(time)
            each.append(mask)
        return dict(zip(self.fit.names, each, strict=True)) if self.fit.is_dataset else each[0]

    def restored(
        self, found: xr.Dataset, own: Adjustment, optimism: float
    ) -> dict[str, xr.Variable]:
        part, source = own.part, own.estimated
        names = [
            applied_name(part.name, key) if self.fit.is_dataset else key
            for key in ("filled", "error")
        ]
        filled, error = (_on_grid(found[name], self.fit, part) for name in names)
        filled = own.restored(filled)
        if part.possible:
            filled = part.possible.imposed(filled, own.source.observed, part.space)
        given = source.data.variable
        filled, flags = keep_unfilled(given.fillna(filled), given, part.attrs, [])
        return {"filled": filled, "error": own.error(error, optimism), "was_filled": flags}


@dataclass(frozen=True)
class _Reader:
    fit: Layout
    model: Combined
    background: Any
    noises: Sequence[Any]

    def merged(
        self, variables: Sequence[xr.DataArray], data: Any, is_history: bool = False
    ) -> tuple[list[xr.DataArray], list[xr.DataArray | None]]:
        """Each variable with its sensors merged, and the variances of its noise."""
        fields, variances = list(variables), list[xr.DataArray | None]([None] * len(variables))
        for part, sensors, noise in zip(
            self.fit.parts, self.model.sensors, self.noises, strict=True
        ):
            variable = variables[part.number]
            is_output = isinstance(data, xr.Dataset) and bool(
                {"was_filled", applied_name(part.name, "was_filled")} & {*data}
            )
            if sensors is None or (is_history and is_output and sensors.dim not in variable.dims):
                continue
            if sensors.dim and sensors.dim not in variable.dims:
                if sensors.dim not in variable.coords:
                    raise ValueError(
                        f"This model merges the sensors {list(sensors.labels)}, and the data have "
                        f"no {sensors.dim!r}. Say which they are from, as in "
                        f"new.expand_dims({sensors.dim}=[{sensors.labels[0]!r}])."
                    )
                variable = variable.expand_dims(sensors.dim)
            stack = Stack.of(variable, sensors.dim, part.log, self.fit.samples.dims)
            stated = stack.stated(
                _covering(noise, variable, data, self.fit) if is_history else noise, data
            )
            fields[part.number], variance = sensors.merged(stack, stated)
            variances[part.number] = fields[part.number].copy(data=variance.data)
        return fields, variances

    def read(
        self,
        variables: Sequence[xr.DataArray],
        variances: Sequence[xr.DataArray | None],
        masks: Sequence[xr.Variable | None],
    ) -> _Images:
        matched = match_each(self.fit, variables, masks, (), fills=True)
        samples, model = matched.layout.samples, self.model
        pooled = {
            dim: variables[0][dim].variable
            for dim in samples.dims[:-1]
            if dim in variables[0].indexes
        }
        layout = matched.layout.with_coords(pooled)
        guesses = model.background.guesses(self.background, layout) if model.background else None
        alone = replace(layout, samples=replace(samples, times=None))
        adjustments = [
            Adjustment(
                alone,
                part,
                source,
                guesses[part.number] if guesses else None,
                None if variance is None else model.noises[part.number],
                None if variance is None else _on_grid(variance, self.fit, part),
            )
            for part, source, variance in zip(layout.parts, matched.sources, variances, strict=True)
        ]
        return _Images(self.fit, matched, adjustments)


def _covering(noise: Any, variable: xr.DataArray, data: Any, fit: Layout) -> Any:
    """Where the noise of the new images says nothing of the history, the usual one holds."""
    if isinstance(noise, str):
        noise = data[noise] if noise in getattr(data, "variables", data.coords) else None
    if not isinstance(noise, xr.DataArray):
        return noise
    time = fit.samples.dims[-1]
    noise = noise.expand_dims(time) if time in noise.coords and time not in noise.dims else noise
    dims = [dim for dim in noise.dims if dim not in fit.grids[0].dims and dim in variable.coords]
    if time in noise.dims and time not in noise.indexes:
        return None
    labels = {dim: np.atleast_1d(variable[dim]) for dim in dims if dim in noise.indexes}
    return noise.drop_duplicates(list(labels), keep="last").reindex(labels)


def _on_grid(data: xr.DataArray, fit: Layout, part: Part) -> xr.Variable:
    space = list(part.space)
    placed = place(data, fit.grids[part.number], "The field", space, exact=True)[0]
    return with_sample_dim(placed, space, fit.samples).variable.transpose(*part.dims)
