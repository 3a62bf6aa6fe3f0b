"""Blend tiles on a GPU. One tile would leave it idle, so those that are alike go as one stack.

A portable kernel then gets fields as (time, tile, y, x) and maps as (tile, y, x, ...), with the
windows of the first tile. Its `likeness(windows)` says which tiles those can stand for.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from xeof.engine.device import cupy, slice_values, to_device
from xeof.engine.kernels import Operands, PerCell, PerSample, PerValue, even_ranges, marked
from xeof.engine.tiles import Key, Tiles, Window

SLICES_PER_STACK = 1 / 2
"""A tile's kernel holds more temporary arrays than a block's."""


def blend_stacks(tiles: Tiles, kernel: Any, operands: Operands) -> Any:
    """`blend`, with the result on the GPU."""
    out = cupy().zeros(tiles.shape, np.float32)
    small = {k: v for k, v in operands.items() if type(v) not in (PerCell, PerValue, PerSample)}
    fields, maps, series = (
        {name: to_device(values) for name, values in marked(operands, mark).items()}
        for mark in (PerValue, PerCell, PerSample)
    )
    for keys in _stacks(tiles, kernel):
        stack = [tiles.windows(key) for key in keys]
        time = stack[0][1]
        own = {name: values[time.index] for name, values in series.items()}
        own |= {name: _gather(field, stack) for name, field in fields.items()}
        own |= {name: _gather(values[:, None], stack, True)[0] for name, values in maps.items()}
        plane = np.stack([np.outer(y.taper, x.taper) for *_, y, x in stack])
        taper = to_device(time.taper)[:, None, None, None] * to_device(plane)
        result = kernel(stack[0], **small, **own) * taper
        for number, key in enumerate(keys):
            for (_, *in_window), (layer, *on_axes) in tiles.runs(key):
                target = out[layer.start, *on_axes]
                target += result[:, number][*in_window]
    return out


def _stacks(tiles: Tiles, kernel: Any) -> Iterator[list[Key]]:
    """Tiles of one period, one shape and one likeness."""
    groups = defaultdict(list)
    for key in (key for key in tiles.keys if key[1] == 0):
        windows = tiles.windows(key)
        groups[*(len(own.taper) for own in windows), kernel.likeness(windows)].append(key)
    for (_, _, ny, nx, _), keys in groups.items():
        for period, time in enumerate(tiles.cuts[1].windows):
            most = max(1, int(SLICES_PER_STACK * slice_values()) // (len(time.taper) * ny * nx))
            for own in even_ranges(len(keys), -(-len(keys) // most)):
                yield [(layer, period, y, x) for layer, _, y, x in keys[own]]


def _gather(source: Any, stack: Sequence[Sequence[Window]], timeless: bool = False) -> Any:
    """The (time, tile, y, x, ...) values of a (layer, time, y, x, ...) array."""
    times, ny, nx = (len(window.taper) for window in stack[0][1:])
    shape = (1 if timeless else times, len(stack), ny, nx, *source.shape[4:])
    out = cupy().empty(shape, source.dtype)
    for number, (layer, time, y, x) in enumerate(stack):
        periods = [(slice(1), slice(1))] if timeless else time.runs
        for run in product(periods, y.runs, x.runs):
            in_window, on_axes = zip(*run, strict=True)
            out[:, number][in_window] = source[layer.start][on_axes]
    return out
