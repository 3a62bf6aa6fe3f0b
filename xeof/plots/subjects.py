"""What the plots need of a result. They know results by these members, and never import them."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np
import xarray as xr

from xeof.fields.layout import Layout, Part
from xeof.plots.text import plain_text
from xeof.records import ModalFit

ModeNumbers = int | Sequence[int] | None


class Modal(Protocol):
    """A `xeof.Result`."""

    @property
    def fit(self) -> ModalFit: ...
    @property
    def method(self) -> str: ...
    @property
    def north_error(self) -> xr.DataArray: ...


class Filled(Modal, Protocol):
    """A `xeof.FilledResult`."""

    @property
    def fit(self) -> Any: ...
    @property
    def validation(self) -> xr.Dataset: ...


def is_filled(result: Any) -> TypeGuard[Filled]:
    return hasattr(type(result), "was_filled")


def mode_numbers(known: Sequence[int], modes: ModeNumbers, leading: int = 3) -> list[int]:
    """`modes` as a list of the `known` numbers. By default the `leading` ones."""
    if modes is None:
        return list(known[:leading])
    numbers = np.ravel(modes).tolist()
    if not numbers or not all(number in known for number in numbers):
        raise ValueError(
            f"modes={modes!r} must be mode numbers from {min(known)} to {max(known)}, as in "
            f"modes={list(known[:2])}."
        )
    return list(map(int, numbers))


def parts_of(layout: Layout, var: Hashable) -> list[Part]:
    """The variable named `var`, or all of them."""
    parts = [part for part in layout.parts if var is None or part.name == var]
    if not parts:
        names = list(layout.names)
        raise ValueError(f"var={var!r} must be one of {names}, as in var={names[0]!r}.")
    return parts


def page_title(layout: Layout, parts: Sequence[Part], method: str) -> str:
    names = [p.name if layout.is_dataset else p.attrs.get("long_name", p.name) for p in parts]
    subject = ", ".join(str(name) for name in names if name is not None)
    return plain_text(": ".join(filter(None, [subject, method])))
