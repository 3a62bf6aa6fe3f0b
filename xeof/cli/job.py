"""One run of a command: its checked paths, its input and its outputs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import xarray as xr

from xeof.cli import writing
from xeof.cli.messages import in_shell_terms
from xeof.cli.metadata import described, for_cdo
from xeof.cli.reading import Input, read_input, side_files
from xeof.files.raw import find_files
from xeof.files.saved import open_result
from xeof.modes.result import Result

CONNECT_SECONDS = 10


class Job:
    """Everything that can be checked is checked on creation, before the long computation."""

    def __init__(
        self, paths: Sequence[str], options: Mapping[str, Any], writes: bool = True
    ) -> None:
        if writes and len(paths) < 2:
            raise click.UsageError("Give an input and an output, as in sst.nc out.nc.")
        self.context, self.options = click.get_current_context(), options
        self.files = find_files(paths[:-1] if writes else paths)
        self.output = Path(paths[-1]).expanduser() if writes else None
        outputs = [self.output, options["plot"], options.get("save_model")]
        writing.check_outputs(
            [path for path in outputs if path is not None],
            [*self.files, *side_files(options)],
            options["overwrite"],
        )
        if self.output and self.output.exists() and len(paths) > 2:
            writing.check_not_one_of(self.output, self.files[-1])
        if options["plot"]:
            writing.check_figure(options["plot"])
        self.model = None if options.get("model") is None else _model(options["model"])
        if options["scheduler"]:
            writing.need("distributed")
            from distributed import Client

            self.context.with_resource(Client(options["scheduler"], timeout=CONNECT_SECONDS))
        self.source: Input = read_input(self.files, options, self.model)

    @property
    def progress(self) -> bool | None:
        return False if self.options["quiet"] else None

    def say(self, text: str) -> None:
        if not self.options["quiet"]:
            click.echo(text)

    def summarize(self, result: Result) -> None:
        self.say(in_shell_terms(repr(result)))

    def write(self, dataset: xr.Dataset, path: Path | None = None) -> None:
        path = path or self.output
        if path is not None:
            if self.options["for_cdo"]:
                dataset = for_cdo(dataset, self.source)
            output = described(dataset, self.source, self.context.obj)
            writing.write_dataset(output, path, self.options["quiet"])
            self.say(f"wrote {path}")

    def plot(self, draw: Callable[[], Any]) -> None:
        if path := self.options["plot"]:
            writing.write_figure(draw(), path)
            self.say(f"wrote {path}")


def refuse(options: Mapping[str, Any], keys: Sequence[str], reason: str) -> None:
    """An option that would do nothing is a mistake, and is not passed over in silence."""
    for key in keys:
        if options[key] is not False and options[key] not in (None, ()):
            flag = "-n" if key == "n" else "--" + key.replace("_", "-")
            raise click.UsageError(f"{flag} has no effect {reason}. Leave it out.")


def _model(path: Path) -> Result:
    model = open_result(find_files(path)[0], chunks={})
    if not isinstance(model, Result):
        raise click.UsageError(f"{path} holds no EOFs. Save a model with xeof eofs.")
    return model
