"""One run of a command: its checked paths, its input, the keywords of its call and its outputs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import xarray as xr

import xeof
from xeof.cli.messages import flag, spell
from xeof.files import (
    Input,
    check_outputs,
    is_filled,
    read_clouds,
    read_input,
    replacing,
    with_history,
)

CONNECT_SECONDS = 10
LARGE_MODEL = 2**27
"""A file of this many bytes may hold the whole field, which is left on disk."""
READING = ("dim", "box", "period", "keep", "grid", "missing_value", "valid_range")
PASSED_ON = (
    *("standardize", "anomaly", "base_period", "detrend"),
    *("season", "band", "remove_global_mean", "region", "by"),
    *("seed", "bounds", "tol", "max_iter", "min_coverage", "max_gap"),
)
"""Options that are keywords of the same names."""


class Job:
    """Everything that can be checked is checked on creation, before the long computation."""

    def __init__(
        self, paths: Sequence[str], options: Mapping[str, Any], writes: bool = True, **reading: Any
    ) -> None:
        if writes and len(paths) < 2:
            raise click.UsageError("Give an input and an output, as in sst.nc out.nc.")
        self.context, self.options = click.get_current_context(), options
        inputs = paths[:-1] if writes else paths
        self.output = Path(paths[-1]).expanduser() if writes else None
        outputs = list(filter(None, [self.output, options["plot"], options.get("save_model")]))
        others = [
            *options["mask"],
            *filter(
                None, map(options.get, ("clouds", "model", "truth", "grid", "other", "domain"))
            ),
            *options.get("background", ()),
        ]
        check_outputs(outputs, inputs, others, options["overwrite"])
        if options.get("history"):
            # A day that is run again may find its own earlier output among the history.
            fresh = [path for path in outputs if not is_filled(path)]
            check_outputs(fresh, inputs, options["history"], overwrite=True)
        if any(path.suffix == ".zarr" for path in outputs):
            _need("zarr")
        if options["plot"]:
            _check_figure(options["plot"])
        self.model = None if options.get("model") is None else _model(options["model"])
        if options["scheduler"]:
            _need("distributed")
            from distributed import Client

            self.context.with_resource(Client(options["scheduler"], timeout=CONNECT_SECONDS))
        self.inputs = inputs
        reading |= {"var": options["var"], "mask": options["mask"]}
        if options.get("history") and self.model is None:
            both = with_history(inputs, options["history"], **self.choices(**reading))
        else:
            both = (self.read(inputs, model=self.model, **reading),) * 2
        self.reading, (self.source, self.fitted) = reading, both

    @property
    def progress(self) -> bool | None:
        return False if self.options["quiet"] else None

    def choices(self, **own: Any) -> dict[str, Any]:
        """The keywords of `read_input`."""
        lazy = True if self.options["scheduler"] else None
        given = {key: self.options[key] for key in READING}
        return given | {"lazy": lazy, "progress": self.progress} | own

    def read(self, paths: Any, **own: Any) -> Input:
        return read_input(paths, **self.choices(**own))

    def pair(self) -> tuple[list[Any], dict[str, Any]]:
        """Two fields and their keywords. Of the options for reading, only times hold for both."""
        options, left = self.options, self.source
        own: dict[str, Any] = {"var": options["other_var"], "box": options["other_box"]}
        if options["other"]:
            own |= {"keep": (), "grid": None, "missing_value": (), "valid_range": None}
        right = self.read([options["other"]] if options["other"] else self.inputs, **own)
        sides = {
            "dim": {"left": left.dims, "right": right.dims},
            "mask": {"left": left.mask, "right": right.mask},
        }
        return [left.data, right.data], self.keywords(right.names) | sides

    def keywords(self, others: Sequence[Any] = ()) -> dict[str, Any]:
        """Those of a method, as far as options were given. `others` name a second field."""
        source, options = self.fitted, self.options
        for name in set(options["log_var"]) - {*source.names, *others}:
            raise click.UsageError(f"--log-var {name} is not among the variables {source.names}.")
        given = {key: options[key] for key in PASSED_ON if options.get(key) is not None}
        if options["clouds"]:
            if options["box"] or options["period"]:
                raise click.UsageError(
                    "--clouds counts the cells and images of the whole record, so it cannot go "
                    "with --box or --period."
                )
            given["validation"] = read_clouds(
                options["clouds"], source.data, source.mask, dim=source.dims
            )
        return given | {
            "dim": source.dims,
            "mask": source.mask,
            "weights": None if options["no_weights"] else "auto",
            "transform": "log" if options["log"] else dict.fromkeys(options["log_var"], "log"),
        }

    def say(self, text: str) -> None:
        if not self.options["quiet"]:
            click.echo(text)

    def summarize(self, result: Any) -> None:
        self.say(result.describe(spell))

    def write(self, dataset: xr.Dataset, path: Path | None = None, **delivery: Any) -> None:
        if path := path or self.output:
            with ExitStack() as stack:
                lazy = any(variable.chunks for variable in dataset.variables.values())
                if lazy and not self.options["quiet"] and sys.stderr.isatty():
                    from dask.diagnostics import ProgressBar

                    stack.enter_context(ProgressBar(minimum=1, out=sys.stderr))
                self._source_of(dataset).write(
                    dataset, path, self.context.obj, self.options["for_cdo"], **delivery
                )
            self.say(f"wrote {path}")

    def _source_of(self, output: xr.Dataset) -> Input:
        """The input, less any bounds that no longer fit, as those of months do not fit seasons."""
        record = self.source.record
        if set(self.source.names) <= set(output):
            return self.source
        changed = {dim for dim, size in output.sizes.items() if record.sizes.get(dim, size) != size}
        along = {name for name, own in record.variables.items() if changed & {*own.dims}}
        return replace(self.source, record=record.drop_vars(along - {*self.source.names}))

    def plot(self, draw: Callable[[], Any]) -> None:
        if path := self.options["plot"]:
            with replacing(path) as temporary:
                draw().savefig(temporary, format=path.suffix[1:].lower(), dpi=150)
            self.say(f"wrote {path}")


def refuse(options: Mapping[str, Any], keys: Sequence[str], reason: str) -> None:
    """An option that would do nothing is a mistake, and is not passed over in silence."""
    for key in keys:
        if options[key] is not False and options[key] not in (None, ()):
            raise click.UsageError(f"{flag(key)} has no effect {reason}. Leave it out.")


def _model(path: Path) -> xeof.Result:
    # A lazy model makes all that is computed with it lazy, which is slow for one day's image.
    is_small = path.is_file() and path.stat().st_size < LARGE_MODEL
    model = xeof.open_result(path, chunks=None if is_small else {})
    if not isinstance(model, xeof.Result):
        raise click.UsageError(f"{path} holds no plain EOFs. Save a model with xeof eofs.")
    return model


def _need(extra: str) -> None:
    if find_spec(extra) is None:
        raise click.UsageError(f"This needs {extra}: pip install 'xeof[{extra}]'.")


def _check_figure(path: Path) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    known = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in known:
        raise click.UsageError(f"--plot {path} must end in one of: {', '.join(known)}.")
