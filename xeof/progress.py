"""The progress bar of a long computation."""

import sys
from typing import Any


def progress_bar(progress: bool | None, name: str) -> Any:
    """A count of steps. By default it shows after a second, on a terminal or in a notebook."""
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    automatic = progress is None
    return tqdm(
        desc=name,
        unit=" steps",
        disable=not (watched if automatic else progress),
        delay=1 if automatic else 0,
        leave=not automatic,
    )
