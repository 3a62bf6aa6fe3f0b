"""The options that several commands share."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import pandas as pd
from click import option

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


reading = _together(
    option(
        "--var",
        multiple=True,
        metavar="NAME",
        help="The variable. Repeat it to analyse several at once. Needed only if several fit.",
    ),
    option(
        "--dim",
        multiple=True,
        metavar="NAME",
        help="The sample dimension, if it does not look like time. Repeat it to pool several.",
    ),
    option(
        "--box",
        type=float,
        nargs=4,
        metavar="WEST EAST SOUTH NORTH",
        help="Read only this region, in degrees.",
    ),
    option(
        "--period",
        nargs=2,
        metavar="START END",
        help="Read only these dates, such as 2003 2010-06. Both ends are included.",
    ),
    option(
        "--mask",
        multiple=True,
        metavar="NAME|FILE[#NAME]",
        help="1 where the field is analysed: a variable of IN, or a NetCDF or GHER file. One for "
        "all variables, or one for each.",
    ),
    option(
        "--keep",
        multiple=True,
        metavar="TEST",
        help="Make gaps of the values that fail a test such as 'quality_level>=4'. Repeat it for "
        "several. Values that the files mark as bad are gaps in any case.",
    ),
    option("--grid", type=PATH, metavar="FILE", help="A model's file of positions and cell areas."),
    option(
        "--missing-value",
        type=float,
        multiple=True,
        metavar="VALUE",
        help="A fill value that the files do not declare.",
    ),
    option(
        "--valid-range",
        type=float,
        nargs=2,
        metavar="LOW HIGH",
        help="Treat values outside this range as gaps.",
    ),
)

analysis = _together(
    option("--log", is_flag=True, help="Analyse the natural log, as for chlorophyll."),
    option("--log-var", multiple=True, metavar="NAME", help="The same, for one of several --var."),
    option(
        "--anomaly",
        type=click.Choice(["month", "dayofyear", "harmonic"]),
        help="Remove this climatology before the fit.",
    ),
    option("--base-period", nargs=2, metavar="START END", help="The dates of the climatology."),
    option("--detrend", is_flag=True, help="Remove each cell's linear trend before the fit."),
    option("--standardize", is_flag=True, help="Divide each cell by its standard deviation."),
    option("--no-weights", is_flag=True, help="Do not weight cells by their area."),
)


def period(text: str) -> float | str | None:
    """A number of samples, a duration, or no limit."""
    try:
        return float(text) if 0 < float(text) < math.inf else None
    except ValueError:
        return text


preparation = _together(
    option("--season", metavar="MONTHS", help="Analyse the means of whole seasons, such as DJF."),
    option(
        "--band",
        type=period,
        nargs=2,
        metavar="SHORTEST LONGEST",
        help="Keep only these periods, such as 20D 100D, or in samples. 0 or inf is no limit.",
    ),
    option("--remove-global-mean", is_flag=True, help="Remove each image's mean anomaly."),
    option(
        "--region",
        type=float,
        nargs=4,
        metavar="WEST EAST SOUTH NORTH",
        help="Find the modes of this box. Unlike --box, the rest is read and gets patterns too.",
    ),
    option("--by", metavar="NAME", help="Fit each label of this dimension, such as model."),
)

holdout = _together(
    option(
        "--clouds",
        metavar="FILE[#NAME]",
        help="Validate on the points in this cloud-index file of Fortran DINEOF.",
    ),
    option("--seed", type=click.IntRange(min=0), help="Seeds the holdout. By default 0."),
)

filling = _together(
    holdout,
    option(
        "--bounds",
        type=float,
        nargs=2,
        metavar="LOW HIGH",
        help="Limits for filled values, such as 0 inf, or -inf inf for none. By default the valid "
        "range and the sign, if all observations keep to them.",
    ),
    option("--tol", type=float, help="Stop when the misfit changes by less than this share."),
    option("--max-iter", type=int, help="Warn, and stop, after this many iterations."),
)

dynamics = _together(
    option("--other", metavar="FILE", help="The second field of mca or cca. By default, in IN."),
    option("--other-var", multiple=True, metavar="NAME", help="As --var, for the second field."),
    option(
        "--other-box",
        type=float,
        nargs=4,
        metavar="WEST EAST SOUTH NORTH",
        help="As --box, for the second field.",
    ),
    option("--n-pcs", type=click.IntRange(min=1), help="The PCs of each field that cca uses."),
    option(
        "--padding",
        type=click.Choice(["predict", "exp", "none"]),
        help="How hilbert extends the ends. By default predict.",
    ),
    option("--lags", type=click.IntRange(min=1), help="The lags of extended. By default 10."),
)

combining = _together(
    option(
        "--every",
        metavar="STEP",
        help="Fill the steps that have no file too, such as 1D, 6h or 1M: all those of --period.",
    ),
    option(
        "--merge",
        is_flag=False,
        flag_value="sensor",
        metavar="[NAME]",
        help="Make one field of several sensors or passes. NAME is their dimension, a global "
        "attribute that tells their files apart, or 'variable'. Put a bare --merge after OUT.",
    ),
    option(
        "--bias",
        multiple=True,
        metavar="NAME",
        help="Subtract this variable of IN, such as sses_bias. One for all --var, or one for each.",
    ),
    option(
        "--noise",
        multiple=True,
        metavar="NAME|NUMBER",
        help="The standard error of the observations, such as sses_standard_deviation or 0.3.",
    ),
    option(
        "--background",
        multiple=True,
        metavar="FILES[#NAME]",
        help="A complete field on any grid, such as an analysis. Repeat it for several.",
    ),
    option(
        "--history",
        multiple=True,
        metavar="FILES",
        help="Earlier images, which help but are not written. Later ones among them are ignored.",
    ),
)

delivering = _together(
    option(
        "--attr",
        multiple=True,
        metavar="[VAR:]NAME=VALUE",
        help="Set an attribute of OUT, or with no VALUE delete it. Repeat it for several.",
    ),
    option("--carry", multiple=True, metavar="NAME", help="Copy this variable of IN to OUT."),
    option("--pack", is_flag=True, help="Store the fields and their errors as scaled integers."),
)

running = _together(
    option("--plot", type=PATH, metavar="FILE", help="Save a figure, such as a .png or .pdf."),
    option("--overwrite", is_flag=True, help="Replace outputs that exist. Never an input."),
    option("--for-cdo", is_flag=True, help="Store time first, even if IN does not, as cdo needs."),
    option("--scheduler", metavar="ADDRESS", help="Compute on this dask cluster."),
    option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    option("--traceback", is_flag=True, expose_value=False, help="Show where an error arose."),
)


def gap(text: str) -> int | pd.Timedelta:
    """A number of samples, or a duration."""
    try:
        return int(text) if text.isdigit() else pd.Timedelta(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not like 5 or 10D.") from None


def paths(metavar: str = "IN... OUT") -> Decorator:
    return click.argument("paths", nargs=-1, required=True, metavar=metavar)


def modes(help: str, type: Any = None) -> Decorator:
    return option("-n", "--modes", "n", type=type or click.IntRange(min=1), metavar="N", help=help)


def count_or_share(text: str) -> float:
    """A number of modes, or a share of the variance."""
    with suppress(ValueError):
        if 0 < float(text) < 1 or int(text) > 0:
            return float(text) if float(text) < 1 else int(text)
    raise click.BadParameter(f"{text!r} is not like 5 or 0.9.")
