"""The warning that iterative solvers give."""

import inspect
import warnings
from itertools import takewhile


class ConvergenceWarning(UserWarning):
    """An iteration reached its cap before its tolerance."""


def warn_unconverged(what: str, change: float, tol: float, advice: str) -> None:
    """Say how far from its tolerance a solver stopped."""
    message = f"{what} did not converge: it reached {change:.2g}, and the tolerance is {tol:.2g}."
    modules = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
    own_frames = len(
        list(takewhile(lambda name: name.startswith(("xeof.", "contextlib")), modules))
    )
    warnings.warn(f"{message} {advice}", ConvergenceWarning, stacklevel=own_frames + 1)
