"""Check where outputs will go, before anything is computed."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from xeof.files.fortran import split_name
from xeof.files.raw import PathLike, find_files, opened
from xeof.files.writing import check_target
from xeof.messages import Advice, InputError


def check_outputs(
    outputs: Sequence[Path],
    inputs: Sequence[PathLike],
    others: Sequence[PathLike] = (),
    overwrite: bool = False,
) -> None:
    """Raise unless every output can be written without harm.

    `inputs` are files, patterns or folders. `others` are whatever else will be read, such as
    "mask.nc#sea". Neither is ever replaced, and another file only with `overwrite`.

    >>> with tempfile.NamedTemporaryFile() as file:
    ...     check_outputs([Path(file.name)], [file.name])  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ValueError: in.nc is an input, which is never replaced. Name another.
    """
    files = _existing(inputs) or find_files(inputs)
    read = files + _existing([path for path, _ in map(split_name, others)])
    for one, other in combinations(outputs, 2):
        if _overlap(one, other):
            raise ValueError(f"{one} is named for two outputs. Give each its own file.")
    for path in outputs:
        # Resolving a thousand inputs takes a while, and only a Zarr store can hold a new file.
        if any(_overlap(path, own) for own in read if path.exists() or own.is_dir()):
            raise ValueError(f"{path} is an input, which is never replaced. Name another.")
        check_target(path)
        # With the output forgotten, a shell turns `*.nc` into inputs of which the last is replaced.
        if len(inputs) > 1 and path is outputs[0] and _is_like(path, [files[0], files[-1]]):
            raise ValueError(
                f"{path} looks like one more input, which is never replaced. Name an output last, "
                "and quote any pattern after an option."
            )
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Replace it with ", Advice("overwrite", True), ".")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}.") from None


def _is_like(path: Path, files: Sequence[Path]) -> bool:
    """Whether it holds the same variables as one of the files."""
    for own in files if path.exists() else ():
        with suppress(OSError), opened(path) as one, opened(own) as other:
            if one.variables.keys() == other.variables.keys():
                return True
    return False


def _existing(paths: Sequence[PathLike]) -> list[Path]:
    """Whether one may be absent, as a sensor may, is for its reader to say."""
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            found += find_files(path)
    return found


def _overlap(one: Path, other: Path) -> bool:
    """Whether they are one file under any names, or one lies within the other."""
    one, other = one.resolve(), other.resolve()
    linked = one.exists() and other.exists() and one.samefile(other)
    return linked or one.is_relative_to(other) or other.is_relative_to(one)
