"""Daily level-3 files, as GHRSST's GDS 2 lays them out."""

import numpy as np
import pandas as pd
import xarray as xr

from tests.support.archives import graded
from tests.support.fields import cloudy, ocean

SST = "sea_surface_temperature"
PACKED = {"dtype": "i2", "_FillValue": -32768}
PACKED |= {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}
BYTES = {"dtype": "i1", "_FillValue": -128, "scale_factor": np.float32(0.02)}


def sea(days=16):
    field = ocean(days, 8, 10, noise=0).astype("f4")
    return field.assign_coords(time=xr.date_range("2024-06-01", periods=days))


def write_sensor(truth, folder, platform="A", hour=12, bias=0.0, noise=0.05, seed=0, absent=()):
    """Under clouds, values are cold and of quality 1. `sses_bias` is 0.2, and is not in `bias`."""
    folder.mkdir(exist_ok=True)
    measured = truth + 0.2 + bias + np.random.default_rng(seed).normal(0, noise, truth.shape)
    seen = cloudy(measured, 0.3, seed).assign_attrs(units="kelvin")
    record = graded(seen, truth - 8, 1).rename(sst=SST)
    for name, value in (("sses_bias", 0.2), ("sses_standard_deviation", 0.1)):
        record[name] = (0 * seen + value).assign_attrs(units="kelvin")
    record["wind_speed"] = (0 * truth + 7).assign_attrs(units="m s-1")
    encoding = dict.fromkeys(["sses_bias", "sses_standard_deviation"], BYTES) | {SST: PACKED}
    encoding["time"] = {"units": "seconds since 1981-01-01", "dtype": "i4"}
    for day in (day for day in range(len(truth)) if day not in absent):
        image, start = record.isel(time=[day]), pd.Timestamp(truth.time.values[day])
        stamp = start + pd.Timedelta(hours=hour)
        image = image.assign_coords(time=[stamp])
        image.attrs = {
            **{"Conventions": "CF-1.7, ACDD-1.3", "title": "L3C SST", "license": "free"},
            **{"id": f"{platform}-L3C", "uuid": f"{platform}-{day}", "processing_level": "L3C"},
            **{"date_created": "20240701T000000Z", "creator_name": "Agency", "platform": platform},
            **{"gds_version_id": "2.0", "file_quality_level": 3, "geospatial_lat_min": -20.0},
            "time_coverage_start": f"{start:%Y%m%dT000000Z}",
            "time_coverage_end": f"{start:%Y%m%dT235959Z}",
        }
        image.to_netcdf(folder / f"{stamp:%Y%m%d%H%M%S}-{platform}.nc", encoding=encoding)
    return folder
