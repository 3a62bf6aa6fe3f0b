"""The earlier images that help to fill one, laid out as a short record that ends with it."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Tile, expand

BLANK = -1


class Windows(NamedTuple):
    """(image, slot), oldest first. The last slot is the image itself."""

    lags: Array
    """How many rows before the image each slot's row is, or `BLANK`."""
    ages: Array
    """In steps of the fit."""

    @property
    def have_history(self) -> Array:
        return np.asarray((self.lags > 0).any(axis=1))


@dataclass(frozen=True)
class Memory:
    """Every window has the same size, so that a missing day and an empty one are alike."""

    length: int = 10
    """The slots before the image's own."""
    reach: int = 30
    """No image is used that is more rows or more steps back."""
    most_blanks: int = 3
    """A longer outage takes no more slots, and so leaves room for the days before it."""
    shortest_step: float = 0.05

    def windows(self, times: Array, shown: Array, rows: Array) -> Windows:
        """For the `rows` of a record. `shown` is True at those that have observations."""
        lags, ages = np.zeros((2, len(rows), self.length + 1))
        for number, row in enumerate(rows):
            back = np.arange(1, min(row, self.reach) + 1)
            elapsed = (times[row] - times[row - back]).round(4)
            used = shown[row - back] & (elapsed > 0) & (elapsed <= self.reach + 0.5)
            lags[number, ::-1], ages[number, ::-1] = self._slots(back[used], elapsed[used])
        return Windows(lags.astype(np.intp), ages)

    def _slots(self, back: Array, elapsed: Array) -> tuple[list[int], list[float]]:
        lags, ages = [0], [0.0]
        for lag, age in zip(back[: self.length], elapsed, strict=False):
            gap = max(age - ages[-1], self.shortest_step)
            count = min(max(round(gap), 1), self.most_blanks + 1)
            lags += [*[BLANK] * (count - 1), lag]
            ages += [ages[-1] + gap * (own + 1) / count for own in range(count)]
        lags += [BLANK] * self.length
        ages += [ages[-1] + own + 1 for own in range(self.length)]
        return lags[: self.length + 1], ages[: self.length + 1]


MEMORY = Memory()


@dataclass(frozen=True)
class LevelTile(Tile):
    """A tile that knows its level, for a stage that has saved something for each."""

    level: int = 0

    @classmethod
    def at(cls, tile: Tile, level: int) -> LevelTile:
        return cls(**{own.name: getattr(tile, own.name) for own in fields(Tile)}, level=level)


def in_slots(values: Array, rows: Array | int, lags: Array, blank: float | None) -> Array:
    """(row, ...) `values` in the slots. If `blank` is None, blanks repeat the next image."""
    following = np.where(lags == BLANK, 0, lags)[..., ::-1]
    taken = values[np.expand_dims(rows, -1) - np.maximum.accumulate(following, axis=-1)[..., ::-1]]
    if blank is not None:
        taken[lags == BLANK] = blank
    return taken


def window_of(record: Tile, row: int, lags: Array, ages: Array, modes: Array) -> Tile:
    """One image's window, about the (slot, mode) series `modes`. Those of the `record` are 0."""
    series, fixed = in_slots(record.series, row, lags, None), record.n_fixed
    series[:, fixed:] = modes
    residual = in_slots(record.residual, row, lags, np.nan)
    residual -= expand(series[:, fixed:], record.maps[..., fixed:])
    positions = ages[0] - ages, *record.positions[1:]
    levels = tuple(window_of(own, row, lags, ages, modes) for own in record.levels)
    return replace(record, residual=residual, series=series, positions=positions, levels=levels)
