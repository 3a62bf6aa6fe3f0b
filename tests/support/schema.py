"""The fields of every record that a saved file can hold."""

from dataclasses import is_dataclass
from types import UnionType
from typing import Union, get_args, get_origin

from xeof.fields.labels import Labels
from xeof.files.saved import SAVED_OF_PART, kinds_of, saved_fields
from xeof.records import Fit


def schema():
    """By class, the type of each field. Modules are left out, since files do not name them."""
    found = {"Part": list(SAVED_OF_PART)}

    def spell(hint):
        origin, inner = get_origin(hint) or hint, get_args(hint)
        if origin in (Union, UnionType):
            return " | ".join(map(spell, inner))
        if is_dataclass(origin) and not issubclass(origin, Labels):
            for record in list(kinds_of(origin)) or [origin]:
                if record.__module__.startswith("xeof.") and record.__name__ not in found:
                    own = found[record.__name__] = {}
                    own |= {"kind": record.kind} if hasattr(record, "kind") else {}
                    own |= {name: spell(field) for name, field in saved_fields(record).items()}
        name = getattr(origin, "__name__", "...")
        return f"{name}[{', '.join(map(spell, inner))}]" if inner and name != "ndarray" else name

    spell(Fit)
    return found
