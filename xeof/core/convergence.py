"""The warning that iterative solvers give."""

import warnings


class ConvergenceWarning(UserWarning):
    """An iteration reached its cap before its tolerance."""


def warn_unconverged(what: str, change: float, tol: float, advice: str) -> None:
    """Say how far from its tolerance a solver stopped."""
    message = f"{what} did not converge: it reached {change:.2g}, and the tolerance is {tol:.2g}."
    warnings.warn(f"{message} {advice}", ConvergenceWarning, stacklevel=2)
