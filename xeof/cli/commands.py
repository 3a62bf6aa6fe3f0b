"""The commands."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click
import xarray as xr

import xeof
import xeof.cli.options as shared
from xeof.cli.filling import EVERYWHERE, run_fill
from xeof.cli.job import Job, refuse
from xeof.cli.messages import Program

FITTING_OPTIONS = (
    *("n", "log", "log_var", "anomaly", "base_period", "detrend", "standardize", "no_weights"),
    *("save_model", "min_coverage", "max_gap", "domain"),
)
COUPLED, WAVES = ("mca", "cca"), ("hilbert", "extended", "pop")
OWN_OPTIONS = {
    **dict.fromkeys(["other", "other_var", "other_box"], COUPLED),
    **{"n_pcs": ["cca"], "padding": ["hilbert"], "lags": ["extended"]},
}
"""Options of `eofs`, and the only methods that take them."""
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
@shared.combining
@shared.analysis
@shared.filling
@click.option(
    "--domain",
    is_flag=False,
    flag_value=EVERYWHERE,
    metavar="[all|NAME|FILE[#NAME]]",
    help="Fill these cells even if they are never observed: all, or those of a map as for --mask.",
)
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
@shared.delivering
@shared.running
def fill(paths: Sequence[str], **options: Any) -> None:
    """Fill the gaps in IN.

    OUT holds each variable, its standard error as <var>_error, and the flag <var>_was_filled.
    """
    if options["model"]:
        refuse(options, (*FITTING_OPTIONS, *FILLING_OPTIONS), "with --model, whose fit is fixed")
    run_fill(paths, options)


@main.command()
@shared.paths()
@shared.modes(
    "The number of modes, or a share of the variance such as 0.9. By default 10, or for dineof as "
    "many as help the fill.",
    shared.count_or_share,
)
@click.option(
    "--method",
    type=click.Choice(["pca", "dineof", "classic", "lseof", "rseof", *COUPLED, *WAVES]),
    help="By default pca for a complete field, and dineof for one with gaps.",
)
@shared.dynamics
@shared.reading
@shared.analysis
@shared.preparation
@shared.filling
@shared.running
def eofs(paths: Sequence[str], method: str | None, **options: Any) -> None:
    """Write the EOFs of IN to OUT.

    OUT opens with xeof.open_result, and serves as the --model of other commands.
    """
    if method in ("pca", "lseof", "rseof"):
        refuse(options, FILLING_OPTIONS, f"on {method}")
    if method in (*COUPLED, *WAVES):
        refuse(options, ["bounds", *["clouds"] * (method in COUPLED)], f"on {method}")
    for key, methods in OWN_OPTIONS.items():
        refuse(options, [key] * (method not in methods), f"without --method {' or '.join(methods)}")
    if method in COUPLED and not any(options[key] for key in ("other", "other_var", "other_box")):
        raise click.UsageError(f"{method} needs a second field, as in --other slp.nc.")
    if options["by"] and paths[-1].endswith(".zarr"):
        raise click.UsageError("--by writes NetCDF. Name OUT so, as in eofs.nc.")
    if options["season"] or options["by"]:
        refuse(options, ["clouds"], "with --season or --by")
    job = Job(paths, options)
    fields, given = job.pair() if method in COUPLED else ([job.source.data], job.keywords())
    given |= {} if method == "pca" else {"progress": job.progress}
    given |= {key: options[key] for key in ("n_pcs", "padding", "lags") if options[key]}
    given |= {"padding": None} if options["padding"] == "none" else {}
    fit: Any = (
        partial(xeof.dineof, classic=True)
        if method == "classic"
        else getattr(xeof, method or "eofs")
    )
    result = fit(*fields, options["n"], **given)
    job.summarize(result)
    if isinstance(result, xeof.Grouped):
        result.map(_without_field).to_netcdf(paths[-1])
        job.say(f"wrote {paths[-1]}")
    else:
        job.write(_without_field(result).to_dataset())
    job.plot(result.plot)


def _without_field(result: xeof.Result) -> xeof.Result:
    return result.without_field() if isinstance(result, xeof.FilledResult) else result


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
    source, given = job.source, job.keywords()
    truth = job.read(options["truth"], like=source, keep=()).data if options["truth"] else None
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
    pcs = job.model.project(job.source.visible, center=center)
    job.say(f"projected {pcs.size // job.model.n:,} samples on {job.model.heading}")
    job.write(xr.Dataset({"pcs": pcs}))
    job.plot(lambda: xeof.plots.pcs(pcs).figure)
