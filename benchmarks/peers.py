"""The other programs, called as their users would for a fair timing."""

import contextlib
import io

import numpy as np

# RMSE of Fortran DINEOF (aida-alvera/DINEOF at b702649) with no filter, and with the best of four
# filter settings, picked with hindsight. Then the best simple method, as a ratio to that best.
HOLDOUT = {
    "alboran_sst": (0.7401, 0.5117, 0.66),
    "gulf_of_maine_sst": (0.9016, 0.8973, 0.88),
    "oahu_log_chl": (0.2912, 0.1654, 1.03),
    "monterey_current": (0.1479, 0.1134, 0.81),
    "ostia_sst": (0.4106, 0.3525, 1.13),
    "buffalo_lst": (3.4890, 2.6587, 0.72),
    "uk_t2m": (0.6852, 0.3903, 1.18),
}


def pydineof(field, modes):
    """The fill by pyDINEOF's solver with no filter. Its public function would take logs."""
    from pydineof.main import _main

    matrix = field.values.reshape(len(field), -1).T
    sea = ~np.isnan(matrix).all(axis=1)
    mean, times = np.nanmean(matrix), np.arange(len(field), dtype="u2")
    # Its Krylov space must exceed the modes by more than 5, and be smaller than the record.
    modes = min(modes, len(field) - 7)
    with contextlib.redirect_stdout(io.StringIO()):
        solved = _main(
            matrix[sea] - mean, times, modes, modes + 6, 1e-8, 300, 1e-3, 0, 0, None, True, 0
        )
    filled = matrix.copy()
    filled[sea] = solved + mean
    return field.copy(data=filled.T.reshape(field.shape))
