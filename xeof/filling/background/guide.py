"""What a model has learnt of its helpers, and the guess of a field that it makes from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, hold
from xeof.fields.grid import flatten
from xeof.fields.layout import Layout, Part
from xeof.filling.background.helper import POINT, SUM, Helper, Reading, listed
from xeof.filling.background.regridding import Target
from xeof.messages import Advice, InputError


@dataclass(frozen=True, eq=False)
class ByCell:
    """Each cell's own regression on the helpers' PCs, which are taken at some cells."""

    probes: Array
    """Those cells of the flattened space."""
    probe_mean: xr.Variable
    """(helper x probe,)."""
    projection: xr.Variable
    """(helper x probe, PC)."""
    pc_maps: xr.Variable
    """(PC, *space)."""


@dataclass(frozen=True, eq=False)
class Guide:
    """Of one variable: guess = slope x (sum of weights x views) + offset + PCs x maps."""

    readings: Sequence[Reading]
    weights: Sequence[Array]
    """Of the views of each helper. They are 0 for a static map, which is all in the offset."""
    slope: xr.Variable
    offset: xr.Variable
    by_cell: ByCell | None = None
    optimism: float = 1.0
    """The factor on rehearsed variances, since `by_cell` has seen the values that they hide."""

    @property
    def needs(self) -> list[int]:
        """The helpers that new images need."""
        pairs = enumerate(zip(self.readings, self.weights, strict=True))
        return [n for n, (own, weights) in pairs if own.steps and (self.by_cell or weights.any())]

    def guess(self, helpers: dict[int, Helper], layout: Layout, part: Part) -> xr.Variable:
        """In the units of the analysis, from the helpers that it `needs`."""
        found = self.offset.astype(np.float64)
        for number in self.needs:
            if self.weights[number].any():
                found = summed(helpers[number], self.weights[number], part) * self.slope + found
        if (own := self.by_cell) is not None:
            views = probed([helpers[n] for n in self.needs], own.probes.astype(np.intp), layout)
            pcs = layout.samples.unsort((views - own.probe_mean.values) @ own.projection.values)
            maps = own.pc_maps.transpose(*part.space, ...).values
            found = found + part.expand(layout.samples.dims, pcs, maps)
        return as_field(found, layout, part)


@dataclass(frozen=True, eq=False)
class Background:
    names: Sequence[str]
    guides: tuple[Guide | None, ...]
    """None for a variable that the helpers say nothing of."""
    gains: Sequence[Sequence[float]]
    """For each variable, how much they lowered the error under clouds and in outages."""
    dependent: Sequence[Sequence[int]] = ()
    """For each variable, the helpers that were made from its observations."""

    def guesses(self, background: Any, layout: Layout) -> list[xr.Variable | None]:
        """For new images, which have that `layout`."""
        needed = sorted({n for own in self.guides if own for n in own.needs})
        given = self._chosen(background, needed) if needed else {}
        found: list[xr.Variable | None] = []
        for part, guide in zip(layout.parts, self.guides, strict=True):
            helpers = {
                n: helper_for(given[n], layout, part, like=guide.readings[n])
                for n in (guide.needs if guide else ())
                if guide
            }
            found.append(guide.guess(helpers, layout, part) if guide else None)
        return found

    def describe(self, number: int) -> str:
        names = [name or "unnamed" for name in self.names]
        dependent = self.dependent[number] if self.dependent else ()
        others = [n for n in range(len(names)) if n not in dependent]
        texts = [self._use(number, others)] if others else []
        use = "its changes are not used" if self.guides[number] else "not used"
        texts += [f"{names[n]}: seems made from these observations, so {use}" for n in dependent]
        return "; ".join(texts)

    def _use(self, number: int, helpers: Sequence[int]) -> str:
        names, guide = ", ".join(self.names[n] or "unnamed" for n in helpers), self.guides[number]
        if guide is None:
            return f"{names}: no gain, so not used"
        if not guide.needs:
            return f"{names}: used as a map of the mean"
        gains = zip(self.gains[number], ("under clouds", "in an outage"), strict=False)
        text = " and ".join(
            f"{abs(gain):.0%} {'less' if gain >= 0 else 'more'} error {where}"
            for gain, where in gains
        )
        weights = ", ".join(f"{guide.weights[n].sum():.3g}" for n in helpers)
        pcs = f", and {len(guide.by_cell.pc_maps)} PCs at each cell" if guide.by_cell else ""
        return f"{names}: {text}; weight {weights}{pcs}"

    def _chosen(self, background: Any, needed: Sequence[int]) -> dict[int, xr.DataArray]:
        """By name if that tells them apart, and else in order."""
        fields = [] if background is None else listed(background)
        names, wanted = [str(own.name) for own in fields], [self.names[n] for n in needed]
        if all(names.count(name) == 1 == self.names.count(name) for name in wanted):
            return {n: fields[names.index(self.names[n])] for n in needed}
        if len(fields) == len(self.names):
            return dict(enumerate(fields))
        if len(fields) == len(needed):
            return dict(zip(needed, fields, strict=True))
        raise InputError(
            f"This model fills with the help of {len(needed)} background field(s), {wanted}, and "
            f"was given {len(fields)}. Give them for the new times, as in ",
            Advice("background", "helper.nc", "model.apply(new, background=helper)"),
            ".",
        )


def mixed(guides: Sequence[Guide | None], shares: Array) -> Guide | None:
    """The guide whose guess is that mixture of theirs. None of them is `by_cell`."""
    terms = [(share, own) for share, own in zip(shares, guides, strict=True) if own and share]
    if not terms:
        return None
    first = terms[0][1]
    weights: list[Any] = [
        sum(share * own.weights[n] for share, own in terms) for n in range(len(first.weights))
    ]
    offset = first.offset.copy(data=np.sum([share * own.offset.values for share, own in terms], 0))
    return replace(first, weights=weights, offset=offset)


def helper_for(
    given: xr.DataArray,
    layout: Layout,
    part: Part,
    unseen: xr.Variable | None = None,
    like: Reading | None = None,
) -> Helper:
    """It must cover the cells that are analysed, and the `unseen` ones that are filled too."""
    wanted = flatten(part.analysed if unseen is None else part.analysed | unseen, part.space)
    what = "The background" + ("" if given.name is None else f" {given.name!r}")
    grid = layout.grids[part.number].transpose(*part.space)
    return Helper.of(given, layout, part, Target(grid, wanted, what), like)


def summed(helper: Helper, weights: Array, part: Part, mean: bool = False) -> xr.Variable:
    """The weighted sum of a helper's views on the field's grid."""
    own = helper.at(slice(None), weights[:, None], mean).isel({SUM: 0})
    shape = (*own.shape[:-1], *part.space.values())
    return xr.Variable((*own.dims[:-1], *part.space), own.data.reshape(shape))


def sampled(helper: Helper, cells: Array, weights: Array, layout: Layout) -> Array:
    """(row, cell, sum) in memory."""
    own = helper.at(cells, weights).compute()
    sizes = layout.samples.sizes | {POINT: len(cells), SUM: weights.shape[1]}
    return layout.samples.sort(own.set_dims(sizes))


def probed(helpers: Sequence[Helper], probes: Array, layout: Layout) -> Array:
    """(row, helper x probe): each helper's first view."""
    firsts = (sampled(own, probes, np.eye(own.n_views, 1), layout)[..., 0] for own in helpers)
    return np.hstack(list(firsts))


def as_field(values: xr.Variable, layout: Layout, part: Part) -> xr.Variable:
    """With the dimensions, the type and the chunks of the variable, and computed."""
    own = values.astype(part.dtype)
    own = own.chunk() if part.chunks and not own.chunks else own
    own = own.set_dims(layout.samples.sizes | part.space).transpose(*part.dims)
    return own.copy(data=hold(own.chunk(part.chunks).data)) if part.chunks else own
