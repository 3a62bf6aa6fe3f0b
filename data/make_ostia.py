"""Make ostia_complete.nc and ostia_cloudy.nc. Needs the package iris-sample-data."""

from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr

import xeof

COVER = 0.4
ATTRS = {
    "Conventions": "CF-1.8",
    "title": "Monthly sea surface temperature of the equatorial Pacific",
    "institution": "Met Office",
    "source": "OSTIA, as ostia_monthly.nc in iris-sample-data 2.5.2",
    "license": "British Crown copyright. Contains public sector information licensed under the "
    "Open Government Licence.",
    "history": "Cut to 120E-75W and rounded to 0.01 K by data/make_ostia.py of xeof",
}
CLOUDS = (
    f"The gaps are GENERATED, not observed: xeof.datasets.clouds(sst, cover={COVER}, seed=0). "
    "ostia_complete.nc holds the values under them."
)
ENCODING = {
    "sst": {
        "dtype": "int16",
        "scale_factor": np.float32(0.01),
        "_FillValue": -32768,
        "zlib": True,
        "complevel": 9,
    },
    "time": {"units": "hours since 1970-01-01", "calendar": "standard", "dtype": "int32"},
    "lat": {"_FillValue": None},
    "lon": {"_FillValue": None},
}


def pacific():
    with xr.open_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc") as source:
        kelvin = source["surface_temperature"].reset_coords(drop=True).load().drop_encoding()
    sst = kelvin.rename(latitude="lat", longitude="lon").sel(lon=slice(120, 285)) - 273.15
    del sst["time"].attrs["bounds"]
    sst.attrs = {
        "standard_name": "sea_surface_temperature",
        "long_name": "sea surface temperature",
        "units": "degC",
    }
    return sst


def main():
    sst, folder = pacific(), Path(__file__).parent
    cloudy = sst.where(~xeof.datasets.clouds(sst, COVER, seed=0)).assign_attrs(sst.attrs)
    xr.Dataset({"sst": sst}, attrs=ATTRS).to_netcdf(folder / "ostia_complete.nc", encoding=ENCODING)
    attrs = ATTRS | {"title": ATTRS["title"] + ", under generated clouds", "comment": CLOUDS}
    cloudy = cloudy.assign_attrs(comment="The clouds are generated, not observed.")
    xr.Dataset({"sst": cloudy}, attrs=attrs).to_netcdf(
        folder / "ostia_cloudy.nc", encoding=ENCODING
    )


if __name__ == "__main__":
    main()
