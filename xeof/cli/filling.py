"""The work of `xeof fill`: a fit, or a saved model applied to new images."""

import math
import re
from collections.abc import Sequence
from typing import Any

import click
import xarray as xr

import xeof
from xeof.cli.job import Job, refuse
from xeof.cli.messages import spell
from xeof.files import Input, read_background, read_history

EVERYWHERE = "all"
PATH_LIKE = r"[/*]|\.(nc\d?|zarr)$"
ASSEMBLING = ("domain", "every", "merge", "bias", "carry")
"""Options that are keywords of `read_input` for this command alone."""


def run_fill(paths: Sequence[str], options: dict[str, Any]) -> None:
    if re.search(PATH_LIKE, options["merge"] or ""):
        # It has swallowed a path, so an input would be lost, or be taken for OUT.
        raise click.UsageError(
            f"--merge takes no file, such as {options['merge']}. Name every input, then OUT, and "
            "put the option last, as in xeof fill a.nc b.nc out.nc --merge."
        )
    everywhere = options["domain"] == EVERYWHERE
    options["domain"] = None if everywhere else options["domain"]
    if options["every"] or options["history"] or options["merge"]:
        refuse(options, ["clouds"], "with --every, --history or --merge")
    levels = _numbers(options["noise"])
    reading = {key: options[key] for key in ASSEMBLING}
    job = Job(paths, options, fewest=1, noise=() if levels else options["noise"], **reading)
    source, fitted = job.source, job.fitted
    delivery = {"settings": source.settings(options["attr"]), "pack": options["pack"]}
    if all(fitted.record.sizes[dim] == 1 for dim in fitted.dims):
        refuse(options, ["save_model"], "on one image, which has no model")
    if job.model is None:
        helpers = _helpers(job, levels)
        helpers |= {} if source.merge is None else {"merge": source.merge}
        domain: Any = everywhere or source.domain or None
        result: Any = xeof.fill(
            job.fitted.data,
            options["n"],
            domain=domain,
            **helpers,
            **job.keywords(),
            progress=job.progress,
        )
        job.summarize(result)
        output = source.filled(result)
    else:
        output = source.filled(_applied(job, job.model, levels))
        result = output.isel({dim: [-1] for dim in source.dims}, missing_dims="ignore")
    for note in source.notes:
        job.say(note.spelled(spell))
    job.write(output, **delivery)
    if options["save_model"]:
        job.write(result.without_field().to_dataset(), options["save_model"])
    job.plot(lambda: xeof.plots.snapshot(result, var=source.names[0])[0].figure)


def _applied(job: Job, model: xeof.Result, levels: Sequence[float]) -> Any:
    source, paths, history = job.source, job.options["history"], None
    if not isinstance(model, xeof.FilledResult):
        refuse(job.options, ["history", "background", "noise"], "with a model that only projects")
    if paths:
        choices = job.choices(**job.reading) | {"merge": source.merge}
        history = read_history(paths, source, model, **choices)
    helpers = _helpers(job, levels, history)
    helpers |= {"history": [] if history is None else history.visible} if paths else {}
    found = model.apply(source.data, source.mask, **helpers)
    count = 0 if history is None else history.record.sizes[history.dims[-1]]
    job.say(f"applied {model.heading}" + f", with a history of {count:,} steps" * bool(paths))
    return found


def _helpers(job: Job, levels: Sequence[float], history: Input | None = None) -> dict[str, Any]:
    """The keywords `noise` and `background`, as far as they were given."""
    fitted, names = job.fitted, job.fitted.names
    if len(levels) not in (0, 1, len(names)):
        raise click.UsageError(f"Give one --noise, or one for each of {names}.")
    logged = names if job.options["log"] else job.options["log_var"]
    if job.model is not None:
        parts = job.model.fit.layout.parts
        logged = [name for name, part in zip(names, parts, strict=False) if part.log]
    noises: dict[Any, Any] = dict(zip(names, [*levels] * len(names), strict=False))
    noises = noises or fitted.noise(logged)
    for name, earlier in history.noise(logged).items() if history else ():
        noises[name] = xr.concat([earlier, noises[name]], fitted.dims[-1], join="outer")
    fields = [read_background(own, fitted, history) for own in job.options["background"]]
    given = {"noise": noises if fitted.as_dataset else noises.get(names[0])} if noises else {}
    return given | ({"background": fields} if fields else {})


def _numbers(texts: Sequence[str]) -> list[float]:
    """The values of --noise if they are numbers, and none if they name variables."""
    try:
        levels = list(map(float, texts))
    except ValueError:
        return []
    if not all(0 < own < math.inf for own in levels):
        raise click.UsageError("--noise must be a variable or a positive number, such as 0.3.")
    return levels
