"""Files as their producers wrote them, read into labelled arrays, and outputs that match them."""

from xeof.files.context import is_filled, read_background, read_history, with_history
from xeof.files.fortran import read_clouds, read_gher, read_mask
from xeof.files.inputs import Input, read_input
from xeof.files.joining import open_files
from xeof.files.targets import check_outputs
from xeof.files.writing import replacing

__all__ = [
    "Input",
    "check_outputs",
    "is_filled",
    "open_files",
    "read_background",
    "read_clouds",
    "read_gher",
    "read_history",
    "read_input",
    "read_mask",
    "replacing",
    "with_history",
]
