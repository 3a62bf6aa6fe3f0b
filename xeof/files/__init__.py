"""Files as their producers wrote them, read into labelled arrays."""

from xeof.files.fortran import read_clouds, read_gher, read_mask
from xeof.files.joining import open_files

__all__ = ["open_files", "read_clouds", "read_gher", "read_mask"]
