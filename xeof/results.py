"""What all results share: how they show themselves, and how they are saved and opened."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from html import escape
from typing import Any, ClassVar

import xarray as xr

from xeof.engine.scratch import portable
from xeof.fields.cf.variables import vector_pairs
from xeof.fields.layout import Layout
from xeof.files.raw import PathLike
from xeof.files.saved import load, save, to_dataset
from xeof.grouping import is_grouped, open_grouped
from xeof.messages import Message, Option
from xeof.parameters import Data, whole
from xeof.records import Fit, ModalFit

Facts = dict[str, str | Message]


class BaseResult(ABC):
    """A view of the record of a fit. Each read of a member gives a copy, which is yours to edit."""

    _views: ClassVar[dict[type[Fit], type[BaseResult]]] = {}

    def __init_subclass__(cls, of: type[Fit] | None = None) -> None:
        super().__init_subclass__()
        if of is not None:
            cls._views[of] = cls

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    @property
    @abstractmethod
    def heading(self) -> str:
        """What the result is, in a few words."""

    @abstractmethod
    def _facts(self) -> Facts:
        """The rows of the table that the result shows as."""

    def describe(self, spell: Callable[[Option], str] = str) -> str:
        """The printed summary. `spell` writes any keyword that it suggests."""
        facts = {k: v if isinstance(v, str) else v.spelled(spell) for k, v in self._facts().items()}
        width = max(map(len, facts))
        return "\n".join([f"<{self.heading}>", *(f"  {k:{width}}  {v}" for k, v in facts.items())])

    def to_dataset(self) -> xr.Dataset:
        """Everything in the result as one flat Dataset, ready to be written."""
        return to_dataset(self.fit).copy(deep=True)

    def to_netcdf(self, path: PathLike) -> None:
        """Save the result for `xeof.open_result`. The file appears whole or not at all."""
        save(self.fit, path)

    def __getstate__(self) -> Any:
        lazy = any(part.chunks for part in getattr(self.fit.layout, "parts", ()))
        return portable(vars(self)) if lazy else vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(pickle.loads(state) if isinstance(state, bytes) else state)

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(fact))}</td></tr>"
            for name, fact in self._facts().items()
        )
        # These classes keep MathJax from reading a "$" in a name as the start of a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><strong>{escape(self.heading)}</strong>'
            f"<table>{rows}</table></div>"
        )


class ModalResult[Data: (xr.DataArray, xr.Dataset)](BaseResult):
    """Modes of any kind. Members that are maps, curves or fields are Datasets if the input was."""

    fit: ModalFit

    @property
    def n(self) -> int:
        """The number of modes."""
        return self.fit.modes.n

    @property
    def patterns(self) -> Data:
        """Each mode in data units: the departure from `mean` that goes with a PC of 1."""
        return self.fit.layout.wrap(self.fit.modes.patterns, "patterns")

    @property
    def vectors(self) -> Data:
        """Unit eigenvectors of the weighted anomalies, each with its largest entry positive."""
        return self.fit.layout.wrap(self.fit.modes.vectors, "vectors")

    @property
    def scores(self) -> xr.DataArray:
        """The projections of the weighted anomalies on `vectors`, with `mode` last."""
        return self.fit.layout.array(self.fit.modes.scores, "scores")

    @property
    def pcs(self) -> xr.DataArray:
        """`scores` over the root of their variance, which is `variance` if nothing was filled."""
        return self.fit.layout.array(self.fit.modes.pcs, "pcs")

    @property
    def variance(self) -> xr.DataArray:
        """The eigenvalues, with divisor N - 1. A gap filler estimates the complete field's."""
        return self.fit.layout.array(self.fit.modes.variance, "variance")

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the total variance."""
        return self.fit.layout.array(self.fit.modes.variance_fraction, "variance_fraction")

    def _shares(self) -> str:
        shares = self.fit.modes.variance_fraction.values
        leading = ", ".join(f"{share:.1%}" for share in shares[:6]) + ", ..." * (self.n > 6)
        return f"{leading} ({shares.sum():.1%} in all)"

    def _chosen_pcs(self, n: Any, pcs: Any) -> tuple[xr.DataArray, int]:
        """The arguments of `reconstruct`, checked: PCs along `mode`, and the last mode to use."""
        if isinstance(n, xr.DataArray):
            n, pcs = None, n
        pcs = self.pcs if pcs is None else pcs
        if not isinstance(pcs, xr.DataArray):
            raise TypeError("pcs must be a DataArray, as in reconstruct(result.project(other)).")
        if "mode" in pcs.coords and "mode" not in pcs.dims:
            pcs = pcs.expand_dims("mode")
        numbers = pcs.indexes.get("mode")
        if numbers is None or not numbers.is_unique or not numbers.isin(range(1, self.n + 1)).all():
            raise ValueError(
                f"pcs needs a 'mode' coordinate with distinct numbers from 1 to {self.n}, as in "
                "reconstruct(pcs=result.pcs.sel(mode=[1, 3]))."
            )
        if pcs.name == "scores":
            scores = self.scores.sel(mode=numbers.values)
            if pcs.sizes == scores.sizes and pcs.broadcast_equals(scores):
                raise ValueError(
                    "These are scores, and reconstruct takes PCs, which are scores / "
                    "sqrt(variance). Give those, as in reconstruct(result.pcs)."
                )
        n = self.n if n is None else n
        whole(0, self.n, example=1).check("n", n, "reconstruct")
        return pcs, int(n)


def reading_facts(layout: Layout) -> Facts:
    """What was made of the input without being asked: values dropped, and variables paired."""
    facts, parts = Facts(), layout.parts
    for part in (part for part in parts if part.dropped):
        counts = (f"{count:,} values by {reason}" for reason, count in part.dropped.items())
        facts["dropped" + f" from {part.name}" * layout.is_dataset] = "; ".join(counts)
    if pairs := vector_pairs(parts):
        names = "; ".join(f"{parts[east].name} and {parts[north].name}" for east, north in pairs)
        facts["vectors"] = f"{names}, with one scale for both components"
    return facts


def open_result(path: PathLike, chunks: Any = None) -> Any:
    """Open a result that `to_netcdf` saved, in this version of xeof or an earlier one.

    The file is read and closed. With `chunks`, as in `xarray.open_dataset`, arrays stay on disk.

    >>> import tempfile, xeof
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xeof.datasets.beckers_rixen()["truth"].eof.pca(3).to_netcdf(f"{folder}/fit.nc")
    ...     xeof.open_result(f"{folder}/fit.nc").n
    3
    """

    def view(group: str | None = None) -> BaseResult:
        fit = load(path, chunks, group)
        return BaseResult._views[type(fit)](fit)

    return open_grouped(path, view) if is_grouped(path) else view()
