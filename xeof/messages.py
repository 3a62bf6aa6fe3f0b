"""Errors and warnings that know which parameter they are about, and what to try in its place.

A message is text and options. Python spells an option as `n=3`, and the command line as `-n 3`.
"""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any


@dataclass(frozen=True)
class Option:
    """A parameter with the value that it was given."""

    name: str
    value: Any
    python: str | None = None
    """How Python does it, where that is not `name=value`."""

    def __str__(self) -> str:
        return self.python or f"{self.name}={self.value!r:.80}"


class Advice(Option):
    """A parameter with a value that would work."""


class Message:
    """Text with options among it."""

    def __init__(self, *parts: str | Option) -> None:
        self.args = parts

    @property
    def parameter(self) -> str | None:
        """The name of the parameter that is at fault, or that would mend the fault."""
        return next((part.name for part in self.args if isinstance(part, Option)), None)

    @property
    def advice(self) -> list[Advice]:
        """What to try in its place. Each has a `name` and a `value`."""
        return [part for part in self.args if isinstance(part, Advice)]

    def spelled(self, spell: Callable[[Option], str]) -> str:
        """The text, with each option as `spell` writes it."""
        return "".join(part if isinstance(part, str) else spell(part) for part in self.args)

    def __str__(self) -> str:
        return self.spelled(str)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class InputError(Message, ValueError):
    """The data or a keyword cannot be used as they are."""


class ParameterError(InputError, TypeError):
    """A keyword has a type or a value that it never takes."""


class InputWarning(Message, UserWarning):
    """The data were used, but may not be what was meant."""


class ConvergenceWarning(Message, UserWarning):
    """An iteration reached its cap before its tolerance."""


def warn(warning: Warning) -> None:
    """Warn at the line that called xeof."""
    modules = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
    own = list(takewhile(lambda name: name.startswith(("xeof.", "contextlib")), modules))
    warnings.warn(warning, stacklevel=len(own) + 1)


def warn_unconverged(what: str, change: float, tol: float, *advice: str | Option) -> None:
    """Say how far from its tolerance a solver stopped."""
    text = f"{what} did not converge: it reached {change:.2g}, and the tolerance is {tol:.2g}. "
    warn(ConvergenceWarning(text, *advice))
