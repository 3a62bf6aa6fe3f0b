"""The periods of a rehearsal joined again, for stages that one period is too short to teach."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from xeof.engine import Array
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile


def records_of(cases: Sequence[HeldTile]) -> list[list[HeldTile]]:
    """The periods of each place, in order of time. Unrelated images are a record as they are."""
    records = defaultdict(list)
    for case in cases:
        records[case if case.tile.positions[0] is None else case.record].append(case)
    return [sorted(own, key=lambda case: case.rows[0]) for own in records.values()]


def joined(periods: Sequence[HeldTile]) -> HeldTile:
    return HeldTile.joined(periods) if len(periods) > 1 else periods[0]


def on_records(work: Callable[[Tile], Array], cases: Sequence[HeldTile]) -> list[Array]:
    """The `work` on each whole record, cut back into the cases."""
    found: dict[HeldTile, Array] = {}
    for periods in records_of(cases):
        ends = np.cumsum([len(case.rows) for case in periods])
        found.update(zip(periods, np.split(work(joined(periods).tile), ends[:-1]), strict=True))
    return [found[case] for case in cases]


def some_boxes(
    boxes: Sequence[tuple[HeldTile, tuple[slice, ...]]], wanted: Callable[[tuple[int, ...]], int]
) -> list[HeldTile]:
    """As many as are `wanted` for their shape, spread through those that hide the most values."""
    counts = np.array([record.held[box].sum() for record, box in boxes])
    full = [boxes[n] for n in np.flatnonzero(counts >= max(np.median(counts), 1)).tolist()]
    count = min(len(full), wanted(full[0][0].held[full[0][1]].shape))
    chosen = (full[(2 * n + 1) * len(full) // (2 * count)] for n in range(count))
    return [record.part(box) for record, box in chosen]
