"""Gather what describes a field from a file's groups, and from a file of its grid."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xarray as xr

from xeof.fields import cf
from xeof.fields.cf import rules
from xeof.fields.cf.dates import calendar_of
from xeof.fields.cf.layouts import RAGGED_ATTRS, unragged
from xeof.fields.interpreting import located
from xeof.files.raw import PathLike, Raw, opened
from xeof.messages import Advice, InputError


def bare(name: Hashable) -> Hashable:
    """A variable's name without its group."""
    return name.rpartition("/")[2] if isinstance(name, str) else name


@contextmanager
def gathered(path: Path, wanted: Sequence[Hashable], grid: xr.Dataset | None) -> Iterator[Raw]:
    """`opened`, as one flat file that is not ragged, with calendars as CF spells them."""
    with ExitStack() as stack:
        raw = stack.enter_context(opened(path))
        flat = any(own.ndim > 1 for own in raw.variables.values())
        if raw.groups and not (flat and set(wanted) <= set(raw.variables)):
            raw = _flattened(path, raw, dict(_groups(path, raw, "", stack)), wanted)
        for own in raw.variables.values():
            if "calendar" in own.attrs or "calendar_type" in own.attrs:
                calendar = calendar_of(own.attrs)
                if calendar != own.attrs.get("calendar"):
                    own.attrs["calendar"] = calendar
        if any(key in own.attrs for own in raw.variables.values() for key in RAGGED_ATTRS):
            raw = Raw(dict(unragged(raw.header().reset_coords()).variables), raw.attrs)
        yield raw if grid is None else _with_grid(path, raw, grid)


def read_grid(path: PathLike | None) -> xr.Dataset | None:
    """The positions, areas and thicknesses in a model's file of its grid."""
    if path is None:
        return None
    with gathered(Path(path).expanduser(), (), None) as raw:
        header = raw.header().squeeze(drop=True)
        coords = located(header, cf.sample_candidates(header)).coords
        kinds = (*rules.GEOMETRY, "vertical")
        sizes = [name for name, own in coords.items() if rules.DERIVED.items() <= own.attrs.items()]
        names = [name for name, own in coords.items() if any(cf.is_a(k, own) for k in kinds)]
        return xr.Dataset({name: coords.variables[name].compute() for name in [*names, *sizes]})


def _groups(path: Path, raw: Raw, at: str, stack: ExitStack) -> Iterator[tuple[str, Raw]]:
    for name in (f"{at}/{group}".lstrip("/") for group in raw.groups):
        yield name, (inner := stack.enter_context(opened(path, name)))
        yield from _groups(path, inner, name, stack)


def _flattened(path: Path, root: Raw, groups: dict[str, Raw], wanted: Sequence[Hashable]) -> Raw:
    """Where names clash, the wanted groups come first, then those above them, as in CF."""
    counts = Counter(name for raw in groups.values() for name in raw.variables)
    held = {f"{group}/{name}": group for group, raw in groups.items() for name in raw.variables}
    chosen = []
    for name in (str(own).lstrip("/") for own in wanted if own not in root.variables):
        paths = [own for own in held if name in (own, bare(own))]
        if len(paths) > 1 or Counter(map(bare, wanted))[bare(name)] > 1:
            fault = f"{path} has {bare(name)!r} in several groups. Choose one, as in "
            raise InputError(fault, Advice("variables", paths[:1]), ".")
        chosen += [held[own] for own in paths]
    near = [own for own in groups if any(f"{group}/".startswith(f"{own}/") for group in chosen)]
    order = [*(groups[own] for own in sorted(near, key=len, reverse=True)), root]
    candidates = [item for raw in order for item in raw.variables.items()]
    candidates += [
        (k, v) for raw in groups.values() for k, v in raw.variables.items() if counts[k] == 1
    ]
    variables, sizes = dict[Hashable, xr.Variable](), dict[Hashable, int]()
    for key, variable in candidates:
        if key not in variables and all(sizes.get(d, n) == n for d, n in variable.sizes.items()):
            variables[key] = variable
            sizes |= variable.sizes
    if not any(own.ndim > 1 for own in variables.values()) and not chosen:
        fields = [own for own, group in held.items() if groups[group].variables[bare(own)].ndim > 1]
        if fields:
            fault = f"{path} holds {fields} in groups. Choose one, as in "
            raise InputError(fault, Advice("variables", fields[:1]), ".")
    attrs = dict(root.attrs)
    for raw in order if chosen else groups.values():
        attrs = {key: raw.attrs[key] for key in rules.COVERAGE if key in raw.attrs} | attrs
    return Raw(variables, attrs)


def _with_grid(path: Path, raw: Raw, grid: xr.Dataset) -> Raw:
    """A grid's dimension is the file's of its name, or else the only other one of its size."""
    sizes = {dim: size for own in raw.variables.values() for dim, size in own.sizes.items()}
    images = {own.dims[-2:] for own in raw.variables.values() if own.ndim > 2}
    added = {}
    for name, variable in grid.variables.items():
        alike = [own for own in images if tuple(map(sizes.get, own)) == variable.shape]
        free = [[d for d, n in sizes.items() if n == size] for size in variable.shape]
        if variable.sizes.items() <= sizes.items():
            added[name] = variable
        elif name not in grid.dims and (len(alike) == 1 or all(len(own) == 1 for own in free)):
            dims = alike[0] if len(alike) == 1 else [own[0] for own in free]
            added[name] = xr.Variable(dims, variable.data, variable.attrs)
    if not any(own.dims for own in added.values()):
        raise ValueError(
            f"The grid file, with {dict(grid.sizes)}, has no position or area that fits {path}, "
            f"with {sizes}. Give the grid of the same run."
        )
    labels = {name: own for name, own in raw.variables.items() if name in sizes}
    added = {name: own.drop_encoding() for name, own in added.items()}
    return Raw(raw.variables | added | labels, raw.attrs)
