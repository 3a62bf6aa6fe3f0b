"""The commands."""

from collections.abc import Sequence
from typing import Any

import click
import xarray as xr

import xeof
from xeof.cli import figures
from xeof.cli import options as shared
from xeof.cli.applying import applied
from xeof.cli.job import Job, refuse
from xeof.cli.messages import Program
from xeof.cli.metadata import filled_dataset
from xeof.cli.reading import holdout_keywords, keywords, read_truth
from xeof.fields.anomalies import Removal
from xeof.fields.loading import load_field
from xeof.filling.fitting import fill_gaps
from xeof.filling.lowrank.stage import Request
from xeof.filling.result import FilledResult
from xeof.modes.pca import pca_of
from xeof.modes.result import Result
from xeof.progress import progress_bar

FITTING_OPTIONS = (
    *("n", "log", "log_var", "anomaly", "base_period", "detrend", "standardize", "no_weights"),
    *("save_model", "min_coverage", "max_gap"),
)
FILLING_OPTIONS = ("clouds", "seed", "bounds", "tol", "max_iter")


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xeof", prog_name="xeof")
def main() -> None:
    """EOF analysis and gap filling of NetCDF files and Zarr stores.

    IN is one or more files, a quoted pattern such as 'sst_*.nc', or a folder. OUT is NetCDF, or
    Zarr if its name ends in .zarr.
    """


@main.command()
@shared.paths()
@shared.modes("The most modes that the fill may use. By default, chosen on held-out values.")
@click.option("--model", type=shared.PATH, metavar="FILE", help="Apply this saved fit.")
@click.option("--save-model", type=shared.PATH, metavar="FILE", help="Save the fit, for --model.")
@shared.reading
@shared.analysis
@shared.filling
@click.option(
    "--min-coverage",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Leave unfilled the images with less than this share observed.",
)
@click.option(
    "--max-gap",
    type=shared.gap,
    metavar="STEPS|TIME",
    help="Leave unfilled the gaps longer than this, such as 5 or 10D.",
)
@shared.running
def fill(paths: Sequence[str], **options: Any) -> None:
    """Fill the gaps in IN.

    OUT holds each variable, its standard error as <var>_error, and the flag <var>_was_filled.
    """
    if options["model"]:
        refuse(options, (*FITTING_OPTIONS, *FILLING_OPTIONS), "with --model, whose fit is fixed")
    job = Job(paths, options)
    source = job.source
    if job.model is not None:
        output = filled_dataset(source, *applied(job.model, source))
        job.say(f"applied {job.model.heading}")
        job.write(output)
        job.plot(lambda: figures.last_image(output, source.names[0], source.dims))
        return
    given = keywords(source, options) | holdout_keywords(source, options)
    result = xeof.fill(source.data, options["n"], **given, progress=job.progress)
    job.summarize(result)
    job.write(filled_dataset(source, result.filled, result.error, result.was_filled))
    if options["save_model"]:
        job.write(result.without_field().to_dataset(), options["save_model"])
    job.plot(lambda: xeof.plots.snapshot(result)[0].figure)


@main.command()
@shared.paths()
@shared.modes("The number of modes. By default 10, or for dineof as many as help the fill.")
@click.option(
    "--method",
    type=click.Choice(["pca", "dineof", "classic", "lseof", "rseof"]),
    help="By default pca for a complete field, and dineof for one with gaps.",
)
@shared.reading
@shared.analysis
@shared.filling
@shared.running
def eofs(paths: Sequence[str], method: str | None, **options: Any) -> None:
    """Write the EOFs of IN to OUT.

    OUT opens with xeof.open_result, and serves as the --model of other commands.
    """
    if method in ("pca", "lseof", "rseof"):
        refuse(options, FILLING_OPTIONS, f"on {method}")
    job = Job(paths, options)
    result = _fit(job, method)
    job.summarize(result)
    job.write((result.without_field() if isinstance(result, FilledResult) else result).to_dataset())
    job.plot(result.plot)


@main.command()
@shared.paths("IN... [OUT]")
@shared.modes("The most modes to try. By default 50.")
@click.option("--truth", metavar="FILE", help="The complete field, to score against.")
@shared.reading
@shared.analysis
@shared.holdout
@shared.running
def compare(paths: Sequence[str], **options: Any) -> None:
    """Score lseof, rseof and dineof on IN, against the number of modes.

    The methods are scored on held-out values, or against --truth. OUT may be left out if IN is
    one file, pattern or folder.
    """
    if options["truth"]:
        refuse(options, ["clouds"], "with --truth")
    job = Job(paths, options, writes=len(paths) > 1)
    source = job.source
    given = keywords(source, options) | holdout_keywords(source, options)
    truth = read_truth(source, options) if options["truth"] else None
    compared = xeof.compare(source.data, truth, n=options["n"], **given, progress=job.progress)
    job.say(f"least RMSE against {'held-out values' if truth is None else 'the truth'}")
    for curve in compared["rmse"].transpose("algorithm", "n"):
        job.say(f"  {curve['algorithm'].item():6}  {curve.min():.4g} at n = {curve.idxmin():.0f}")
    job.write(compared)
    job.plot(lambda: xeof.plots.comparison(compared).figure)


@main.command()
@shared.paths()
@click.option(
    "--model", type=shared.PATH, required=True, metavar="FILE", help="What xeof eofs wrote."
)
@click.option(
    "--center",
    type=click.Choice(["fit", "own"]),
    default="fit",
    help="Remove the model's mean, which is the default, or that of IN itself.",
)
@shared.reading
@shared.running
def project(paths: Sequence[str], center: Any, **options: Any) -> None:
    """Write to OUT the PCs of IN on the EOFs of a saved model. IN may have gaps."""
    job = Job(paths, options)
    assert job.model is not None
    pcs = job.model.project(job.source.for_model(job.model), center=center)
    job.say(f"projected {pcs.size // job.model.n:,} samples on {job.model.heading}")
    job.write(xr.Dataset({"pcs": pcs}))
    job.plot(lambda: figures.projected(pcs))


def _fit(job: Job, method: str | None) -> Result:
    data, n, given = job.source.data, job.options["n"], keywords(job.source, job.options)
    held = holdout_keywords(job.source, job.options)
    if method in ("dineof", "classic"):
        return xeof.dineof(
            data, n, classic=method == "classic", **given, **held, progress=job.progress
        )
    if method in ("lseof", "rseof"):
        return getattr(xeof, method)(data, n, **given, progress=job.progress)
    # The field is loaded before the method is chosen, so that it is read only once.
    field = load_field(data, *(given.pop(key) for key in ("dim", "weights", "mask", "transform")))
    if method == "pca" or field.is_complete:
        return pca_of(field, n, Removal(**given))
    with progress_bar(job.progress, "dineof") as bar:
        return fill_gaps(field, Removal(**given), Request(n, **held, tick=bar.update))
