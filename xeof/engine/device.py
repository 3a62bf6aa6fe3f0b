"""A GPU as one more place for arrays, through CuPy.

NumPy's functions pass CuPy's arrays on to CuPy, so one kernel serves both. It must only not mix
the two kinds, and keep to what both have. One that does is marked `portable`. Any other is given
its arrays on the host.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache, wraps
from typing import Any

import numpy as np

MEMORY_PER_VALUE, MEMORY_PER_CELL = 2**9, 2**18
"""A slice has one value, and at most one cell, for so many bytes of the card."""
WORKING_SHARE = 1 / 6
"""What the temporary arrays of such a slice take of the card."""


def on_device(array: Any) -> bool:
    """Whether an array is CuPy's, which it cannot be unless that has been imported."""
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


@cache
def cupy() -> Any:
    """The module, once it is known to have a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "A GPU needs CuPy: pip install 'xeof[cuda]', or cupy-cuda12x for an older driver."
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(f"CuPy finds no GPU on this machine ({error}).") from error
    return cupy


def need_gpu() -> None:
    """Raise a RuntimeError, which says what is missing, unless CuPy has a GPU.

    >>> need_gpu()  # doctest: +SKIP
    """
    cupy()


def to_host(value: Any) -> Any:
    """An array as NumPy's if it was CuPy's, or any nest of such."""
    return _each(value, on_device, lambda array: array.get(order="A"))


def to_device(value: Any) -> Any:
    """The inverse of `to_host`."""
    return _each(value, lambda own: isinstance(own, np.ndarray), cupy().asarray)


def beside(values: Any, other: Any) -> Any:
    """`values` where the array `other` is."""
    return to_device(values) if on_device(other) else to_host(values)


def portable[Function: Callable[..., Any]](kernel: Function) -> Function:
    """Mark a kernel that runs on a GPU as it stands."""
    kernel.is_portable = True  # type: ignore[attr-defined]
    return kernel


def is_portable(kernel: Any) -> bool:
    return getattr(kernel, "is_portable", False)


def fused[Function: Callable[..., Any]](function: Function) -> Function:
    """On a GPU, make one pass of an elementwise function whose last argument is an array.

    It may use operators, also in place, but none of NumPy's functions.
    """
    compiled = cache(lambda: cupy().fuse(function))

    @wraps(function)
    def call(*args: Any) -> Any:
        return (compiled() if on_device(args[-1]) else function)(*args)

    return call  # type: ignore[return-value]


def column_dots(first: Any, second: Any) -> Any:
    """The sum over axis 0 of `first * second`. The other axes broadcast."""
    if not on_device(first):
        return np.einsum("i...,i...->...", first, second)
    # CuPy's einsum would make this a great many tiny matrix products.
    return (first * np.expand_dims(second, tuple(range(1, 1 + first.ndim - second.ndim)))).sum(0)


def column_extreme(which: np.ufunc, block: Any) -> Any:
    """`which.reduce(block)` for `fmin` or `fmax`, which CuPy has under other names."""
    if not on_device(block):
        return which.reduce(block, axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return (np.nanmin if which is np.fmin else np.nanmax)(block, axis=0)


def slice_values() -> int:
    """How many values a kernel takes at once. Few calls on large arrays keep a GPU busy."""
    return _total_bytes() // MEMORY_PER_VALUE


def count_device_slices(n_samples: int, n_cells: int) -> int:
    width = min(slice_values() // max(n_samples, 1), _total_bytes() // MEMORY_PER_CELL)
    return max(1, -(-n_cells // max(width, 1)))


def need_room(nbytes: int, copies: int) -> None:
    """Refuse a field if the GPU has no room for so many more arrays of its size."""
    pool = cupy().get_default_memory_pool()
    free = cupy().cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    free = min(free, _total_bytes() - pool.used_bytes())
    if (needed := nbytes * copies + WORKING_SHARE * _total_bytes()) > free:
        raise ValueError(
            f"A field of {nbytes / 1e9:.3g} GB needs {needed / 1e9:.3g} GB more on the GPU, which "
            f"has {free / 1e9:.3g} GB free. Take a part of it, or use the CPU, as in "
            "da.as_numpy().eof.fill()."
        )


def _total_bytes() -> int:
    """The card's memory, or the limit that CuPy was given."""
    return cupy().get_default_memory_pool().get_limit() or _card_bytes(cupy().cuda.Device().id)


@cache
def _card_bytes(number: int) -> int:
    return cupy().cuda.Device(number).mem_info[1]


def _each(value: Any, is_moved: Callable[[Any], bool], move: Callable[[Any], Any]) -> Any:
    if is_moved(value):
        return move(value)
    if isinstance(value, dict):
        return {key: _each(own, is_moved, move) for key, own in value.items()}
    if isinstance(value, tuple | list):
        build: Any = getattr(value, "_make", type(value))
        return build(_each(own, is_moved, move) for own in value)
    if is_dataclass(value) and not isinstance(value, type):
        moved = {own.name: _each(getattr(value, own.name), is_moved, move) for own in fields(value)}
        return replace(value, **moved)
    return value
