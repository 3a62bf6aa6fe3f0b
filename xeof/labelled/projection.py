"""The PCs of new data."""

from xeof.labelled.matching import Matched, match

__all__ = ["Matched", "match"]
