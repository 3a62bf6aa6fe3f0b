"""Whether two spellings of units mean the same."""

import re
from typing import Any

import xarray as xr

from xeof.fields.cf.directions import turn_in
from xeof.fields.layout import Part
from xeof.fields.values import label

SPELLINGS = (
    (r"(deg(rees?)?[_ ]?|°)?(celsius|centigrade)|(deg(rees?)?[_ ]?|°)c|^c$", "degC"),
    (r"(deg(rees?)?[_ ]?)?kelvins?|(deg(rees?)?[_ ]?|°)k|^k$", "K"),
    (r"millibars?|\bmb(ar)?\b|\bhpa\b", "hPa"),
    (r"pascals?", "Pa"),
    (r"met(er|re)s?", "m"),
    (r"\bsec(ond)?s?\b", "s"),
    (r"\bdays?\b", "d"),
    (r"\*\*|\^", ""),
    (r"\s*/\s*([a-z]+)(\d)", r" \1-\2"),
    (r"\s*/\s*([a-z]+)", r" \1-1"),
    (r"[\s.*]+", " "),
)
"""Applied in turn, these bring the usual ways to write one unit to the same text."""


def plain(units: Any) -> str:
    text = str(units).strip()
    for pattern, spelling in SPELLINGS:
        text = re.sub(pattern, spelling, text, flags=re.I)
    return text


def check_units(part: Part, variable: xr.DataArray) -> None:
    """Raise if both state their units, and those are not the same."""
    wanted, have = part.attrs.get("units"), variable.attrs.get("units")
    if part.direction and have != wanted:
        same = part.direction.turn == turn_in(have)
        wanted = have if same else part.direction.units
    if wanted and have and plain(wanted) != plain(have):
        raise ValueError(
            f"{label(variable)} has units {have!r}, and the fit has {wanted!r}. Convert the values "
            f"if they differ, and then say so, as in other.assign_attrs(units={wanted!r})."
        )
