"""Put estimates into the gaps of images, and label them like new data."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from xeof.fields.cf.directions import Direction
from xeof.fields.labels import Maps, applied_name, refuse_taken, side_by_side
from xeof.fields.loading import Images
from xeof.fields.matching import Matched, match
from xeof.modes.fit import ModesFit
from xeof.modes.projection import expand


def apply_modes(fit: ModesFit, new: Any, mask: Any) -> xr.Dataset:
    """`Result.apply`: each gap gets the reconstruction from its image's projected PCs."""
    if any(own != own.unfiltered for own in fit.removed.removals):
        raise ValueError(
            "These modes lack what `band` or `remove_global_mean` took out, so they cannot fill "
            "gaps. Use a gap filler, as in da.eof.dineof().apply(new)."
        )
    matched = match(fit.layout, new, mask, hidden=fit.analysis_mask, fills=True)
    guesses = expand(fit, matched.layout, fit.project(fit.anomalies(matched)), slice(None), True)
    guesses, kept = keep_possible(matched, guesses), []
    for part, source, guess in zip(fit.layout.parts, matched.sources, guesses, strict=True):
        given = source.data.variable
        kept.append(keep_unfilled(given.fillna(guess), given, part.attrs, [source.mask]))
    filled, flags = zip(*kept, strict=True)
    return applied(matched, filled=filled, was_filled=flags)


def keep_possible(images: Images, estimates: Maps) -> Maps:
    """The estimates of new images, within the limits of the fit."""
    return tuple(
        part.possible.imposed(own, source.observed, part.space) if part.possible else own
        for part, source, own in zip(images.layout.parts, images.sources, estimates, strict=True)
    )


def keep_unfilled(
    complete: xr.Variable, given: xr.Variable, attrs: Any, conditions: Sequence[xr.Variable | None]
) -> tuple[xr.Variable, xr.Variable]:
    """`complete` where all conditions hold and `given` elsewhere, and flags for the estimates."""
    filled = complete
    for condition in conditions:
        filled = filled if condition is None else filled.where(condition, given)
    filled = xr.Variable(filled.dims, filled.data, attrs).transpose(*given.dims)
    flags = (filled == filled) & (given != given)
    flags.attrs = {"long_name": "whether the value was filled"}
    return filled, flags


def as_angles(
    direction: Direction, filled: xr.Variable, vectors: Mapping[str, xr.Variable]
) -> dict[str, xr.Variable]:
    """The members of a fill of unit `vectors`, as those of the `filled` angles."""
    own = {"filled": filled, "was_filled": direction.components(vectors["was_filled"])[0]}
    own |= {"error": direction.error(vectors["error"])} if "error" in vectors else {}
    return {member: own[member] for member in vectors}


def applied(matched: Matched, **members: Maps) -> xr.Dataset:
    """The members on the new data's own grid. For a Dataset, names begin with the variable's."""
    variables, coords = dict[Any, xr.Variable](), xr.Dataset()
    for part in matched.layout.parts:
        arrays = {member: own[part.number] for member, own in members.items()}
        if part.direction and (angles := matched.sources[part.number].angles) is not None:
            given = part.direction.components(angles)[0]
            arrays = as_angles(
                part.direction, part.direction.filled(arrays["filled"], given), arrays
            )
        for member, own in arrays.items():
            name = applied_name(part.name, member) if matched.layout.is_dataset else member
            refuse_taken([name], variables)
            array = matched.restore(part.number, own)
            variables[name], coords = array.variable, coords.assign_coords(array.coords)
    return side_by_side(variables, coords)[0]
