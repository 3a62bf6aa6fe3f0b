"""Write this folder's files. Run it from the project's root, with xeof 0.1.0 installed."""

from pathlib import Path

import numpy as np
import xarray as xr

import xeof
from tests.support.fields import cloudy, eddies
from tests.support.members import QUICK, answers, arrays

FOLDER = Path(__file__).parent


def inputs():
    whole = eddies(38, 7, 9).astype("f4")
    mask = (whole.lat < 50) | (whole.time.dt.month > 3)
    fields = {"whole": whole, "sst": cloudy(whole), "chl": np.exp(cloudy(whole, seed=1) - 290)}
    fields["chl"].attrs = {"units": "mg m-3"}
    fields["cycle"] = fields["sst"][:12].rename(time="month").assign_coords(month=range(1, 13))
    return xr.Dataset(fields | {"mask": mask})


def results(fields):
    """By name: the result, and the variables that it is of."""
    whole, sst, cycle = (fields[name] for name in ("whole", "sst", "cycle"))
    both = fields[["sst", "chl"]]
    seasonal = {"anomaly": "month", "base_period": ("2000", "2001"), "detrend": True}
    limited = {"transform": {"chl": "log"}, "bounds": {"sst": (288, None)}, "min_coverage": 0.3}
    return {
        "pca": (whole.eof.pca(3, standardize=True, **seasonal), "whole"),
        "rotated": (whole.eof.pca(3).rotate("promax", n=2), "whole"),
        "lseof": (sst.eof.lseof(3, mask=fields["mask"]), "sst"),
        "rseof": (sst.eof.rseof(3), "sst"),
        "dineof": (sst.eof.dineof(3, anomaly="month", detrend=True), "sst"),
        "classic": (sst.eof.dineof(3, classic=True), "sst"),
        "fill": (sst.eof.fill(3), "sst"),
        "dataset": (both.eof.fill(3, mask=fields["mask"], **limited), "sst chl"),
        "model": (sst.eof.fill(3).without_field(), "sst"),
        "fpca": (cycle.eof.fpca(3, dim="month", basis="bspline", n_basis=7), "cycle"),
        "rotated_fpca": (cycle.eof.fpca(3, dim="month", period=12).rotate(), "cycle"),
        "fanova": (cycle.eof.fanova(cycle.lat > 20, dim="month", permutations=39), "cycle"),
        "significance": (both.eof.dineof(3).significance(**QUICK), "sst chl"),
    }


if __name__ == "__main__":
    assert xeof.__version__ == "0.1.0"
    inputs().to_netcdf(FOLDER / "inputs.nc")
    fields, expected = xr.load_dataset(FOLDER / "inputs.nc"), {}
    fitted, later = fields.isel(time=slice(36)), fields.isel(time=slice(36, None))
    for name, (result, variables) in results(fitted).items():
        result.to_netcdf(FOLDER / f"{name}.nc")
        result = xeof.open_result(FOLDER / f"{name}.nc")
        picked = variables.split() if " " in variables else variables
        found = answers(result, fitted[picked], later[picked])
        expected |= {key: array.values for key, array in arrays(found, name)}
        expected |= {f"{name}:variables": variables, f"{name}:repr": repr(result)}
    np.savez_compressed(FOLDER / "answers.npz", **expected)
