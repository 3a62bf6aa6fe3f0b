"""What the names and attributes of a file mean. `rules` holds the conventions, as data."""

from xeof.fields.cf.axes import degrees, find, sample_candidates, sample_dims
from xeof.fields.cf.dates import dates_along, dates_of, holds_dates
from xeof.fields.cf.marks import is_a, marked_as, matches, named_by
from xeof.fields.cf.rules import BOUNDS_ATTRS, STALE_ATTRS, UNORDERED
from xeof.fields.cf.variables import companions, data_variables, vector_groups

__all__ = [
    "BOUNDS_ATTRS",
    "STALE_ATTRS",
    "UNORDERED",
    "companions",
    "data_variables",
    "dates_along",
    "dates_of",
    "degrees",
    "find",
    "holds_dates",
    "is_a",
    "marked_as",
    "matches",
    "named_by",
    "sample_candidates",
    "sample_dims",
    "vector_groups",
]
