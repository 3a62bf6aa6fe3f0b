"""`fill` of one MODIS image beside GPBoost's Vecchia kriging, which takes minutes."""

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

import xeof
from benchmarks.common import rmse, shared, table, timed

NEIGHBOURS = 20


def by_gpboost(image):
    """An exponential covariance about a plane, by maximum likelihood."""
    from gpboost import GPModel

    seen, filled = image.notnull().values[0], image.values[0].astype(float)
    places = np.stack(np.meshgrid(image["lon"].values, image["lat"].values), -1).astype(float)
    plane = np.dstack([np.ones(seen.shape), places - places[seen].mean(axis=0)])
    model = GPModel(
        gp_coords=places[seen],
        cov_function="exponential",
        gp_approx="vecchia",
        num_neighbors=NEIGHBOURS,
        num_parallel_threads=1,
    )
    model.fit(y=filled[seen], X=plane[seen])
    filled[~seen] = model.predict(gp_coords_pred=places[~seen], X_pred=plane[~seen])["mu"]
    return image.copy(data=filled[None])


def main():
    case = xr.load_dataset(shared("wider", "heaton_lst.nc"))
    with threadpool_limits(1):
        ours, filled = timed(lambda: xeof.fill(case["observed"]).filled)
        theirs, kriged = timed(lambda: by_gpboost(case["observed"]), 1)
    rows = [("GPBoost", theirs, kriged), ("`fill`", ours, filled)]
    rows = [(name, taken, theirs / taken, rmse(own, case["withheld"])) for name, taken, own in rows]
    table("One image of 300 x 500", ["", "Seconds", "Times faster", "RMSE"], rows)
