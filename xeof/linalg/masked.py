"""Many small least-squares problems at once, one for each pattern of gaps."""

from functools import cache
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell


def split_gaps(values: Array) -> tuple[Array, Array]:
    """The values with 0 for NaN, and a matrix of the same type that is 1 where they are seen."""
    # Unlike `where`, a product of the bits does not branch, so ragged gaps do not slow it.
    seen = values == values
    zeroed = values.view(f"i{values.itemsize}") * seen
    return zeroed.view(values.dtype), seen.astype(values.dtype)


def fill_nan(values: Array, guess: Array) -> Array:
    """`where(isnan(values), guess, values)`, exactly, but several times faster on ragged gaps."""
    values = values.astype(guess.dtype, copy=False)
    bits = f"i{guess.itemsize}"
    filled = np.bitwise_xor(values.view(bits), guess.view(bits))
    filled *= values != values
    filled ^= values.view(bits)
    return filled.view(guess.dtype)


@cache
def triangle(size: int) -> tuple[Array, Array]:
    """The index pairs i <= j, in the order in which symmetric matrices are packed."""
    return np.triu_indices(size)


def pair_products(rows: Array) -> Array:
    """Products of each pair of rows: (k, m) gives (k (k + 1) / 2, m).

    `pair_products(A.T) @ seen` then packs the normal matrix A' diag(seen[:, j]) A of every
    column j, by one matrix product.
    """
    size = len(rows)
    rows = np.ascontiguousarray(rows)
    products = np.empty((size * (size + 1) // 2, rows.shape[1]), rows.dtype)
    start = 0
    for index, row in enumerate(rows):
        np.multiply(row, rows[index:], out=products[start : start + size - index])
        start += size - index
    return products


def unpack(packed: Array, size: int) -> Array:
    """Packed symmetric matrices (k (k + 1) / 2, m) as an array (m, k, k)."""
    first, second = triangle(size)
    position = np.empty((size, size), dtype=np.intp)
    position[first, second] = position[second, first] = np.arange(len(first))
    return packed.T[:, position]


def times_packed(packed: Array, vectors: Array) -> Array:
    """G_j vectors[:, j] for packed symmetric G_j, without unpacking them."""
    size, start, product = len(vectors), 0, np.zeros_like(vectors)
    for index, own in enumerate(vectors):
        row = packed[start : start + size - index]
        product[index] += np.einsum("im,im->m", row, vectors[index:])
        product[index + 1 :] += row[1:] * own
        start += size - index
    return product


def solve_ridge(packed: Array, ridge: Array, rhs: Array) -> Array:
    """Solve (G_j + diag(ridge)) x_j = rhs[:, j] for packed positive semi-definite G_j.

    Cholesky's method without roots (L D L'), with the systems along the last axis, so that each
    step is one vector operation on them all. The right-hand side rides along as an extra column,
    which does the forward substitution. Cost: k^3 / 6 multiply-adds per system, in 6 k calls:
    threads take turns at each call, so fewer of them matter as much.
    """
    size, count = rhs.shape
    ridge = ridge.astype(rhs.dtype).reshape(size, -1)
    entries = np.empty((size * (size + 1), count), rhs.dtype)
    upper, pivots = entries.reshape(size, size + 1, count), entries[:: size + 2]
    first, second = triangle(size)
    entries[first * (size + 1) + second], upper[:, size] = packed, rhs
    pivots += ridge
    for j in range(size):
        row = upper[j, j:]
        if j:
            row -= np.einsum("pin,pn->in", upper[:j, j:], upper[:j, j] / pivots[:j])
        # In exact arithmetic the pivot is at least the ridge.
        np.maximum(row[0], ridge[j], out=row[0])
    solution, divisors = np.full((size + 1, count), -1, rhs.dtype), -pivots
    for j in reversed(range(size)):
        left = np.einsum("in,in->n", upper[j, j + 1 :], solution[j + 1 :])
        np.divide(left, divisors[j], out=solution[j])
    return solution[:size]


class Equations(NamedTuple):
    """For each sample t, the normal equations of a fit of maps to its observed cells."""

    seen: Array
    """(sample,): the weight of the observed cells."""
    rhs: Array
    """(k, sample): B' W_t x_t."""
    normal: Array
    """(pair, sample): A' M_t A, packed. Or only its diagonal, (k, sample)."""


def sample_equations(
    values: Blocks, rooted: Array, weight: Array, diagonal: bool = False
) -> Equations:
    """Weighted least squares of each sample on k maps B, with M_t the mask of its observed cells.

    `rooted` is A = sqrt(W) B, as (cell, k). Cost: one pass, at k^2 / 2 multiply-adds per value, or
    2 k for the `diagonal` alone.
    """
    operands = {"rooted": PerCell(rooted), "weight": PerCell(weight), "diagonal": diagonal}
    return Equations(*values.map(_equations, **operands).sums)


def _equations(block: Array, rooted: Array, weight: Array, diagonal: bool) -> Partial:
    values, seen = split_gaps(block)
    products = rooted.T**2 if diagonal else pair_products(rooted.T)
    if seen.all():
        normal = np.repeat(products.sum(axis=1, keepdims=True), len(block), axis=1)
    else:
        normal = products @ seen.T
    return Partial((seen @ weight, (rooted.T * np.sqrt(weight)) @ values.T, normal))
