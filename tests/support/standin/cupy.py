"""NumPy under CuPy's rules, so that a machine with no GPU can tell when a kernel breaks them.

It refuses what CuPy refuses: arrays of the host among its own, implicit copies to the host, and
functions that are not listed. It says nothing of speed or of rounding.
"""

import operator
from functools import partial
from types import SimpleNamespace

import numpy as np

__version__ = "14.2.0"
CARD_BYTES = 2**27
"""So small that the tests' fields take several slices and stacks."""
FUNCTIONS = """
    hsplit diag inv pad sign
    abs all any broadcast_to clip concatenate count_nonzero empty_like
    expand_dims flatnonzero full_like hstack isin isnan logical_not max mean min moveaxis
    nan_to_num nanmax nanmin ones_like reshape result_type searchsorted solve squeeze stack sum svd
    tensordot tile transpose unique vdot vstack where zeros_like
""".split()  # noqa: SIM905
"""Before adding one, check that CuPy has it with the arguments used."""
METHODS = """
    all any argmin astype clip compress copy max mean min ravel reshape squeeze sum transpose view
""".split()  # noqa: SIM905
OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"pow": np.power, "mod": np.mod, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
bool_ = np.bool_


def _inner(value, strict=True):
    if isinstance(value, tuple | list):
        return type(value)(_inner(own, strict) for own in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, ndarray) else value


def _outer(value):
    if isinstance(value, tuple | list):
        return tuple(map(_outer, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic | int) else value


def _call(function, *args, **kwargs):
    with np.errstate(all="ignore"):
        return _outer(function(*_inner(args), **{k: _inner(v) for k, v in kwargs.items()}))


class ndarray:
    __hash__ = None

    def __init__(self, values):
        self._values = np.asarray(values)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"):
            return getattr(self._values, name)
        if name in ("T", "real", "imag"):
            return ndarray(getattr(self._values, name))
        if name in METHODS:
            return partial(_call, getattr(self._values, name))
        raise AttributeError(name)

    def get(self, order="C"):
        return self._values.copy(order)

    def item(self):
        return self._values.item()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if method != "__call__" or kwargs.keys() - {"out", "dtype"}:
            raise NotImplementedError(f"{ufunc.__name__}.{method} with {list(kwargs)}")
        if not all(isinstance(own, ndarray | np.ndarray) or np.isscalar(own) for own in inputs):
            return NotImplemented
        return _call(ufunc, *inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if function is np.asarray:
            return asarray(*args, **kwargs)
        return (
            _call(function, *args, **kwargs) if function.__name__ in FUNCTIONS else NotImplemented
        )

    def __getitem__(self, key):
        return ndarray(self._values[_inner(key, strict=False)])

    def __setitem__(self, key, value):
        self._values[_inner(key, strict=False)] = _inner(value)

    def __iter__(self):
        return map(ndarray, self._values)


def _in_place(ufunc, self, other):
    ufunc(self, other, out=self)
    return self


for _name, _ufunc in OPERATORS.items():
    setattr(ndarray, f"__{_name}__", lambda a, b, ufunc=_ufunc: ufunc(a, b))
    setattr(ndarray, f"__r{_name}__", lambda a, b, ufunc=_ufunc: ufunc(b, a))
    setattr(ndarray, f"__i{_name}__", lambda a, b, ufunc=_ufunc: _in_place(ufunc, a, b))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", lambda *own, name=_name: _call(getattr(operator, name), *own))
for _kind in (len, bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self._values))


def asarray(values, dtype=None):
    return ndarray(
        np.asarray(values._values, dtype) if type(values) is ndarray else np.array(values, dtype)
    )


def fuse(function):
    return function


def get_default_memory_pool():
    return _POOL


def __getattr__(name):
    if name in ("empty", "zeros", *FUNCTIONS):
        return np.result_type if name == "result_type" else partial(_call, getattr(np, name))
    raise AttributeError(name)


class _Pool:
    limit = 0

    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def free_bytes(self):
        return 0

    used_bytes = free_bytes


_POOL = _Pool()
cuda = SimpleNamespace(
    Device=lambda number=0: SimpleNamespace(id=number, mem_info=(CARD_BYTES, CARD_BYTES)),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (CARD_BYTES, CARD_BYTES)),
)
