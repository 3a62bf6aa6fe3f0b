"""EOF analysis and gap filling for xarray. Importing the package registers `.eof`."""

from importlib.metadata import version

from xeof import accessor, datasets, files, plots
from xeof.comparison import compare
from xeof.curves.fanova import fanova
from xeof.curves.fanova_result import FANOVAResult
from xeof.curves.fpca import fpca
from xeof.curves.fpca_result import FPCAResult
from xeof.dynamics.coupled.methods import cca, mca
from xeof.dynamics.coupled.result import CoupledField, CoupledResult
from xeof.dynamics.waves.methods import extended, hilbert, pop
from xeof.dynamics.waves.result import ComplexResult, ExtendedResult, POPResult
from xeof.files import open_files, read_clouds, read_gher, read_mask
from xeof.filling.methods import dineof, eofs, fill
from xeof.filling.result import FilledResult
from xeof.filling.unseen.image import FilledImage
from xeof.grouping import Grouped
from xeof.messages import ConvergenceWarning, InputError, InputWarning
from xeof.modes.pairwise.methods import lseof, rseof
from xeof.modes.pca import pca
from xeof.modes.result import Result
from xeof.propagation import Propagated, propagate
from xeof.results import open_result
from xeof.significance.result import Significance

__version__ = version("xeof")
__all__ = [
    "ComplexResult",
    "ConvergenceWarning",
    "CoupledField",
    "CoupledResult",
    "ExtendedResult",
    "FANOVAResult",
    "FPCAResult",
    "FilledImage",
    "FilledResult",
    "Grouped",
    "InputError",
    "InputWarning",
    "POPResult",
    "Propagated",
    "Result",
    "Significance",
    "accessor",
    "cca",
    "compare",
    "datasets",
    "dineof",
    "eofs",
    "extended",
    "fanova",
    "files",
    "fill",
    "fpca",
    "hilbert",
    "lseof",
    "mca",
    "open_files",
    "open_result",
    "pca",
    "plots",
    "pop",
    "propagate",
    "read_clouds",
    "read_gher",
    "read_mask",
    "rseof",
]
