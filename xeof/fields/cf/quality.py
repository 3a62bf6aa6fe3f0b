"""Which values of a field its quality variables reject."""

import operator
import re
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.marks import attrs_of, matches, named_by, numbers_in
from xeof.messages import Advice, InputError, Option

TESTS = {
    **{">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{">": operator.gt, "<": operator.lt, "=": operator.eq},
}
FAILED = "failed_test"
"""The attribute that holds the text of a user's test, on the flags that it leads to."""


def graders(field: xr.DataArray, data: xr.DataArray | xr.Dataset) -> list[Hashable]:
    """The variables of `data` that may reject values of `field`."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    listed = named_by(field, ["ancillary_variables"])
    pattern = rules.QUALITY_NAMES.replace("{name}", re.escape(str(field.name)))
    pattern += "" if matches(rules.UNGRADED, field.name) else f"|{rules.GRADES_ALL}"
    status = re.escape(str(field.attrs.get("standard_name"))) + r"\s+(status|quality)_flag"
    return [
        name
        for name, own in variables.items()
        if name != field.name and own.dims and set(own.dims) <= set(field.dims)
        if name in listed
        or FAILED in own.attrs
        or matches(pattern, name)
        or matches(status, own.attrs.get("standard_name"))
        if any(_bad_flags(name, own))
    ]


def rejections(field: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """For each of its quality coordinates, True where that marks a value as bad or absent."""
    found = {}
    for name in graders(field, field):
        grades = field[name].variable
        chunks = {dim: own for dim, own in field.variable.chunksizes.items() if dim in grades.dims}
        found[name] = _rejected(name, grades.chunk(chunks) if chunks else grades.compute())
    return found


def _rejected(name: Hashable, grades: xr.Variable) -> xr.Variable:
    meanings, levels = _bad_flags(name, grades)
    if grades.dtype.kind not in "fiub":
        return is_among(grades.astype("S"), [b"%d" % level for level in levels])
    # Where a grade doubles as the fill value, decoding has put NaN in its place.
    fill = numbers_in(grades.encoding.get("_FillValue"))
    unknown = int(fill[0]) if fill.size and np.isfinite(fill[0]) else -1
    whole = grades.fillna(unknown).round() if grades.dtype.kind == "f" else grades
    flags = xr.DataArray(whole.data.astype(np.int32), dims=grades.dims)
    bad = flags.isin(levels)
    if meanings:
        bad = bad | flags.assign_attrs(_flag_attrs(grades)).cf.isin(meanings)
    # A fill value has bits too, which mean nothing.
    return (bad & grades.notnull() if "flag_masks" in grades.attrs else bad).variable


def is_among(variable: xr.Variable, values: Any) -> xr.Variable:
    return xr.Variable(variable.dims, np.isin(variable.data, values))


def parse_test(text: str) -> tuple[str, str, str]:
    """The variable, the sign and the value of a test such as "quality_level>=4"."""
    found = re.fullmatch(rf"\s*([^<>=!]+?)\s*({'|'.join(TESTS)})\s*([\w.+-]+)\s*", str(text))
    if found is None:
        fault = " must compare one variable with one value, as in "
        raise InputError(Option("keep", text), fault, Advice("keep", "quality_level>=4"), ".")
    return found[1], found[2], found[3]


def with_tests(dataset: xr.Dataset, tests: Sequence[str]) -> xr.Dataset:
    """Add a quality coordinate that rejects every value which fails one of the user's tests."""
    if not tests:
        return dataset
    passed = reduce(operator.and_, (_passes(dataset, text) for text in tests))
    attrs = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "failed passed"}
    attrs |= {FAILED: " and ".join(tests), **rules.DERIVED}
    flags = xr.Variable(passed.dims, passed.data.astype(np.int8), attrs)
    return dataset.assign_coords(passed_keep=flags)


def _passes(dataset: xr.Dataset, text: str) -> xr.Variable:
    name, sign, word = parse_test(text)
    variable = dataset.variables[name.rpartition("/")[2]]
    attrs = _flag_attrs(variable)
    known = dict(zip(attrs["flag_meanings"].split(), attrs.get("flag_values", ()), strict=False))
    try:
        value = known[word] if word in known else float(word)
    except ValueError:
        value = np.nan
    if np.isnan(value) or variable.dtype.kind not in "fiub" or not variable.dims:
        choices = "a number" + f" or one of {list(known)}" * bool(known)
        raise InputError(Option("keep", text), f" must compare an array of numbers with {choices}.")
    # 0.3 in float32 is not 0.3 in float64.
    value = variable.dtype.type(value) if variable.dtype.kind == "f" else value
    return TESTS[sign](variable, value) & variable.notnull()


def _flag_attrs(grades: xr.Variable) -> dict[str, Any]:
    """Those of CF in the form that cf-xarray takes. None at all, unless their lengths agree."""
    # ARM explains each flag at length, and says apart whether it is "Bad".
    given = grades.attrs.get("flag_assessments", grades.attrs.get("flag_meanings", ""))
    words = re.split(r"[\s,]+", " ".join(map(str, np.ravel(given))))
    words = [word for word in words if word]
    keys = [key for key in ("flag_values", "flag_masks") if key in grades.attrs]
    numbers = {key: numbers_in(grades.attrs[key]).astype(np.int32) for key in keys}
    if not keys or any(len(own) != len(words) for own in numbers.values()):
        return {"flag_meanings": ""}
    # cf-xarray keeps only one flag of each name, and files repeat such names as "bad".
    words = [word if words.index(word) == at else f"{at}_{word}" for at, word in enumerate(words)]
    return {"flag_meanings": " ".join(words), **numbers}


def _bad_flags(name: Hashable, grades: xr.Variable) -> tuple[list[str], list[int]]:
    """The meanings that reject a value, and the levels that do so on a scale of a known name."""
    attrs, flags = {**attrs_of(grades), "name": name}, _flag_attrs(grades)
    meanings = [word for word in flags["flag_meanings"].split() if matches(rules.BAD, word)]
    scales = (own for (key, text), own in rules.BAD_LEVELS.items() if matches(text, attrs.get(key)))
    levels, first = list(next(scales, ())), flags["flag_meanings"].partition(" ")[0]
    # A file that spells out another scale, on which 0 is not bad, is believed.
    other = 0 in levels and first and not matches(f"{rules.BAD}|.*no_?data.*", first)
    return meanings, [] if other else levels
