"""Turn whatever stops a command into one line and a status."""

import re
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import click

IN_SHELL_TERMS = (
    (r", or pool them with dim=.*", ", or repeat --dim to pool them."),
    (r"da\.attrs\['missing_value'\] = ([^ ,]+)", r"--missing-value \1"),
    (r"set da\.attrs\['valid_m..'\]", "give --valid-range"),
    (r"\w+\.where\(np\.isfinite\(\w+\)\)(\.eof\.dineof\(\))?", "--valid-range -1e30 1e30"),
    (r"\w+\.where\(\w+ > 0\)(\.eof\.dineof\(transform='log'\))?", "--valid-range 1e-30 1e30"),
    (r"da\.where\(\(da >= (\S+)\) & \(da <= (\S+)\)\)", r"--valid-range \1 \2"),
    (r"with xr\.open_mfdataset\(('.*?')\)", r"in xeof fill \1 filled.nc"),
    (r"da\.eof\.dineof\(n=3\)", "--method dineof"),
    (r"dineof\(max_iter=(\d+)\)", r"--max-iter \1"),
    (r"\b\w+\(n=(\d+)\)|\bn=(-?\d+)", lambda m: f"-n {m[1] or m[2]}"),
    (r"\bvariables=\[(.*?)\]", lambda m: " ".join(f"--var {n}" for n in m[1].split(", "))),
    (r"\b(dim|anomaly)=('.*?')", r"--\1 \2"),
    (r"dask\.config\.set\(temporary_directory='(.*?)'\)", r"DASK_TEMPORARY_DIRECTORY=\1"),
    (r"\bdetrend=True", "--detrend"),
    (r"\bmax_gap=", "--max-gap "),
    (r"\bdim=\(('.*?'),\)", r"--dim \1"),
    (
        r"\b(?:dineof\()?(box|bounds|(?:base_)?period)=\((.*?)\)",
        lambda m: f"--{m[1].replace('_', '-')} " + re.sub("[,']", "", m[2]).replace("None", "inf"),
    ),
    (r" Check da\.count\(\)\.", ""),
    (r"with result\.to_netcdf\(path\), and open .*", "with xeof eofs, or xeof fill --save-model."),
)
"""The library's advice, which is in Python, and the options that do the same."""


class Program(click.Group):
    """A group of commands that end without a traceback, unless `--traceback` asks for one."""

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:
        given = list(sys.argv[1:] if args is None else args)
        options |= {"standalone_mode": False, "obj": shlex.join(["xeof", *given])}
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                status = super().main(given, *rest, **options)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except click.ClickException as error:
            status = _report(error.format_message(), error.exit_code)
        except click.Abort:
            status = _report("Interrupted. No file was left half written.", 128 + signal.SIGINT)
        except (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError) as error:
            if "--traceback" in given:
                raise
            status = _report(in_shell_terms(_cause(error)), 1)
        sys.exit(status)

    def invoke(self, ctx: click.Context) -> Any:
        # A batch system asks before it kills, which leaves time to remove temporary files.
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, _terminate)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.Abort from None


def in_shell_terms(message: str) -> str:
    for pattern, replacement in IN_SHELL_TERMS:
        message = re.sub(pattern, replacement, message)
    return message


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Cut the record with --box or --period, or use --scheduler."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    if str(error).startswith("NetCDF: HDF error"):
        return f"An input is damaged, or an output could not be written ({error})."
    return str(error)


def _terminate(*_: Any) -> None:
    sys.exit(_report("Terminated. No file was left half written.", 128 + signal.SIGTERM))


def _report(message: str, status: int) -> int:
    click.echo("Error: " + " ".join(message.split()), err=True)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo("Warning: " + " ".join(in_shell_terms(str(message)).split()), err=True)
