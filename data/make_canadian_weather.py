"""Convert CanadianWeather from an installed copy of R's fda. See canadian_weather.md."""

import sys
import zlib
from pathlib import Path

import numpy as np
import rdata
import xarray as xr

package = Path(sys.argv[1])
start, length = rdata.read_rds(package / "data/Rdata.rdx")["variables"]["CanadianWeather"]
# Each entry of R's lazy-load database is a 4-byte length and then a zlib stream.
entry = zlib.decompress((package / "data/Rdata.rdb").read_bytes()[start + 4 : start + length])
weather = rdata.conversion.convert(rdata.parser.parse_data(entry, extension=".rds"))

daily, position = np.asarray(weather["dailyAv"]).T, np.asarray(weather["coordinates"])
dims = ("station", "day")
xr.Dataset(
    {
        "temperature": (dims, daily[0], {"long_name": "mean daily temperature", "units": "degC"}),
        "precipitation": (dims, daily[1], {"long_name": "mean daily precipitation", "units": "mm"}),
    },
    {
        "station": np.asarray(weather["place"], str),
        "day": ("day", np.arange(365) + 0.5, {"long_name": "day of the year"}),
        "region": ("station", np.asarray(weather["region"], str)),
        "province": ("station", np.asarray(weather["province"], str)),
        "lat": ("station", position[:, 0], {"units": "degrees_north"}),
        "lon": ("station", -position[:, 1], {"units": "degrees_east"}),
    },
    {
        "title": "Average annual cycles at 35 Canadian weather stations, 1960 to 1994",
        "source": "CanadianWeather in the R package fda 6.3.0 (Ramsay, Hooker and Graves)",
        "references": "Ramsay and Silverman (2005), Functional Data Analysis, 2nd edition",
        "license": "GPL-2.0-or-later",
    },
).to_netcdf(
    Path(__file__).with_name("canadian_weather.nc"),
    encoding={name: {"zlib": True, "shuffle": False} for name in ("temperature", "precipitation")},
)
