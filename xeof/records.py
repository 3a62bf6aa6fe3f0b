"""What a fit found, as frozen and typed records. Results are views of these, and files save them.

A record holds numbers, text, arrays, `xarray.Variable`s and other records. A tuple has an entry for
each variable that was analysed. Where a field may hold one of several classes, each has a `kind`.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.labels import Labels, Maps
from xeof.fields.layout import Layout

UNSAVED = {"saved": False}
"""The metadata of a field that files leave out."""


class Later[T]:
    """A costly part of a record, which `work` gives when it is first read or saved."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work

    @classmethod
    def known(cls, value: T) -> Later[T]:
        later = cls.__new__(cls)
        later.value = value
        return later

    @cached_property
    def value(self) -> T:
        return self._work()


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """The base of the record under every result."""

    kind: ClassVar[str]
    layout: Labels

    def extended[T](self, record: Callable[..., T], **more: Any) -> T:
        """A record of a wider class, with this one's fields and `more`."""
        return record(**{own.name: getattr(self, own.name) for own in fields(self)} | more)


@dataclass(frozen=True, eq=False)
class Rotation:
    method: str
    n: int
    """How many of the leading modes were turned."""
    power: float | None
    matrix: xr.Variable
    """(unrotated mode, mode)."""


@dataclass(frozen=True, eq=False)
class Eofs:
    """Modes, of a field or of curves. The members of `Result` with these names define them."""

    patterns: Maps
    vectors: Maps
    pcs: xr.Variable
    scores: xr.Variable
    variance: xr.Variable
    variance_fraction: xr.Variable
    total_variance: float
    rotation: Rotation | None = None

    @property
    def n(self) -> int:
        return self.variance.size


@dataclass(frozen=True, eq=False, kw_only=True)
class ModalFit(Fit):
    """A fit that has modes."""

    layout: Layout
    modes: Eofs


HEADROOM = 1e8
"""Leaves room for the small modes, and for sums and intervals of the large ones."""


def variance_dtype(variance: Array, dtype: np.dtype) -> np.dtype:
    """The data's type, unless their squares lie near or beyond the ends of its range."""
    limits = np.finfo(dtype)
    fits = float(limits.tiny) * HEADROOM < variance.max() < float(limits.max) / HEADROOM
    return dtype if fits else np.dtype(np.float64)
