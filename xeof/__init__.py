"""EOF analysis and gap filling for xarray. Importing the package registers `.eof`."""

from importlib.metadata import version

from xeof import accessor, datasets, plots
from xeof.core.convergence import ConvergenceWarning
from xeof.files import open_files, read_clouds, read_gher, read_mask
from xeof.labelled.curves_fanova import FANOVAResult
from xeof.labelled.curves_fpca import FPCAResult
from xeof.labelled.filled import FilledResult
from xeof.labelled.result import Result
from xeof.labelled.significance import Significance
from xeof.labelled.storage import open_result
from xeof.methods.compare import compare
from xeof.methods.dineof import dineof
from xeof.methods.fanova import fanova
from xeof.methods.fill import fill
from xeof.methods.fpca import fpca
from xeof.methods.lseof import lseof
from xeof.methods.pca import pca
from xeof.methods.propagate import propagate
from xeof.methods.rseof import rseof

__version__ = version("xeof")
__all__ = [
    "ConvergenceWarning",
    "FANOVAResult",
    "FPCAResult",
    "FilledResult",
    "Result",
    "Significance",
    "accessor",
    "compare",
    "datasets",
    "dineof",
    "fanova",
    "fill",
    "fpca",
    "lseof",
    "open_files",
    "open_result",
    "pca",
    "plots",
    "propagate",
    "read_clouds",
    "read_gher",
    "read_mask",
    "rseof",
]
