"""What the records of coupled and propagating modes have in common."""

from dataclasses import dataclass
from typing import ClassVar, Self

from xeof.engine import Array, Blocks
from xeof.fields.labels import Maps, unused
from xeof.fields.layout import Layout
from xeof.modes.fit import Method, ModesFit


@dataclass(frozen=True)
class Analysis(Method):
    """One of these methods, and what it had to fill."""

    kind: ClassVar[str] = "dynamics"
    call: str
    filled: float
    """The share of the values that were gaps."""

    @property
    def name(self) -> str:
        return self.call


@dataclass(frozen=True, eq=False)
class Basis:
    """The leading EOFs, for a method whose series are combinations of their PCs."""

    vectors: Maps
    variance: Array
    matrix: Array
    """(PC, mode)."""

    @classmethod
    def of(cls, layout: Layout, vectors: Array, variance: Array, matrix: Array) -> Self:
        maps = layout.maps(vectors, [unused("pc", layout.taken)], "unit eigenvector of {}", "1")
        return cls(maps, variance, matrix)


@dataclass(frozen=True, eq=False, kw_only=True)
class CompletedFit(ModesFit):
    """Modes of a field whose gaps were filled first."""

    method: Analysis
    basis: Basis | None = None

    def project(self, anomalies: Blocks) -> Array:
        if (basis := self.basis) is None:
            return super().project(anomalies)
        vectors, total = self.layout.columns(basis.vectors), self.modes.total_variance
        pcs = self.method.project(anomalies, self.area, vectors, basis.variance, total)
        return pcs @ basis.matrix
