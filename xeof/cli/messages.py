"""Turn whatever stops a command into one line and a status."""

import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click
import numpy as np

import xeof

FLAGS = {"n": "-n", "variables": "--var"}
REPEATED = ("--var", "--dim", "--mask", "--missing-value", "--keep", "--bias", "--noise")
"""Options that are given again for each value."""
ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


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
            status = _report(_cause(error), 1)
        sys.exit(status)

    def invoke(self, ctx: click.Context) -> Any:
        # A batch system or a closing terminal gives notice, so temporary files can be removed.
        for own in ENDINGS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(own) is not signal.SIG_IGN:  # As under nohup.
                ctx.call_on_close(partial(signal.signal, own, signal.signal(own, _terminate)))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.Abort from None


def flag(name: str) -> str:
    """The option for a keyword."""
    return FLAGS.get(name, "--" + name.replace("_", "-"))


def spell(option: Any) -> str:
    """An option of a message, as it is typed in a shell."""
    name, value = flag(option.name), option.value
    if value is True:
        return name
    words = list(map(_word, value if isinstance(value, tuple | list) else [value]))
    return " ".join([f"{name} {word}" for word in words] if name in REPEATED else [name, *words])


def _word(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.7g}".replace("e+", "e")
    return "inf" if value is None else shlex.quote(str(value))


def _text(message: Any) -> str:
    known = xeof.InputError, xeof.InputWarning, xeof.ConvergenceWarning
    return message.spelled(spell) if isinstance(message, known) else str(message)


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Cut the record with --box or --period, or use --scheduler."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    if str(error).startswith("NetCDF: HDF error"):
        return f"An input is damaged, or an output could not be written ({error})."
    return _text(error)


def _terminate(number: int, _: Any) -> None:
    with suppress(OSError):  # The terminal may be gone.
        _report("Terminated. No file was left half written.", 0)
    sys.exit(128 + number)


def _report(message: str, status: int) -> int:
    click.echo("Error: " + " ".join(message.split()), err=True)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo("Warning: " + " ".join(_text(message).split()), err=True)
