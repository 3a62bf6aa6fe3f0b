"""What the results of coupled and propagating modes have in common."""

from collections.abc import Sequence

import numpy as np

from xeof.dynamics.fit import CompletedFit
from xeof.engine import Array
from xeof.modes.result import Result
from xeof.parameters import Data, whole
from xeof.plots.subjects import mode_numbers
from xeof.results import Facts, ModalResult


class CompletedResult(ModalResult[Data]):
    """Modes of one field, whose gaps were filled first."""

    fit: CompletedFit

    @property
    def method(self) -> str:
        """The name of the method that was fitted, such as "mca" or "pop"."""
        return self.fit.method.name

    @property
    def weights(self) -> Data:
        """Each cell's area, scaled to mean 1."""
        return Result[Data](self.fit).weights

    @property
    def mean(self) -> Data:
        """All that was removed before the fit. With `anomaly` or `detrend` it varies in time."""
        return Result[Data](self.fit).mean

    @property
    def heading(self) -> str:
        """What the result is, in a few words."""
        return Result(self.fit).heading

    def reconstruct(
        self, n: int | None = None, *, modes: int | Sequence[int] | None = None, mean: bool = True
    ) -> Data:
        """The real field from the leading `n` modes, by default all, or from the given `modes`.

        With `mean=False` it is an anomaly, in the units of the analysis.
        """
        if n is not None and modes is not None:
            raise ValueError("Give n or modes but not both, as in reconstruct(modes=[1, 2]).")
        n = self.n if n is None else n
        whole(0, self.n, example=1).check("n", n, "reconstruct")
        chosen = np.unique(mode_numbers(range(1, self.n + 1), modes, n)).astype(int) - 1
        layout, (series, maps) = self.fit.layout, self._terms(chosen)
        samples, fields = layout.samples, []
        if mean:
            baseline = self.fit.removed.baseline(layout, samples)
            series = np.hstack([baseline.design, series])
            maps = np.hstack([baseline.coefficients, maps])
        for part in layout.parts:
            own = samples.unsort(series).astype(part.dtype)
            fields.append(part.expand(samples.dims, own, part.scatter(maps), mean))
            fields[-1].attrs = dict(part.attrs) if mean else part.described("anomaly of {}")
        return layout.wrap(tuple(fields), fresh=True)

    def _terms(self, chosen: Array) -> tuple[Array, Array]:
        """The (row, term) series and (cell, term) maps whose product is the `chosen` modes."""
        return self.fit.pcs[:, chosen], self.fit.layout.columns(self.fit.modes.patterns)[:, chosen]

    def _facts(self) -> Facts:
        filled = self.fit.method.filled
        gaps: Facts = {"gaps": f"{filled:.1%} of the values, filled by dineof"} if filled else {}
        return Result(self.fit)._facts() | gaps


def listed(values: Array, form: str = ".3g") -> str:
    """The first few values, for a repr."""
    return ", ".join(format(value, form) for value in values[:6]) + ", ..." * (len(values) > 6)
