"""One small field, written the ways that producers write it."""

from collections import Counter
from dataclasses import dataclass

import dask.array
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from click.testing import CliRunner

from tests.support.fields import cloudy, ocean
from xeof.cli import main

STEP = 2**-7
"""Values are multiples of this, so that packing loses nothing."""


def truth(**shape):
    """Across the date line, where the two longitude conventions differ."""
    field = ocean(**{"times": 24, "ny": 8, "nx": 10, **shape})
    field = field.assign_coords(lon=field.lon.copy(data=150 + 8.0 * np.arange(field.lon.size)))
    return field.copy(data=(np.round(field.values / STEP) * STEP).astype("f4"))


def gappy(**shape):
    return cloudy(truth(**shape), 0.3).assign_attrs(truth().attrs).rename("sst")


def xeof_command(*arguments, status=0):
    """Run the command in this process. A failure must be one line."""
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (run.exit_code == 0) == (status == 0), run.output
    if status:
        assert run.stderr.startswith("Error: ") and run.stderr.count("\n") == 1, run.stderr
    return run


def write_days(field, folder, encoding=None):
    folder.mkdir(exist_ok=True)
    for step in range(field.sizes["time"]):
        field.isel(time=[step]).to_netcdf(folder / f"day{step}.nc", encoding=encoding)
    return folder


def graded(good, bad, level):
    """As GHRSST does: the `bad` values stand in the gaps of the `good` ones, at a lower level."""
    meanings = "no_data bad_data worst_quality low_quality acceptable_quality best_quality"
    attrs = {"flag_values": np.arange(6, dtype="i1"), "flag_meanings": meanings}
    levels = np.where(good.notnull(), 5, level).astype("i1")
    sst = good.copy(data=good.fillna(bad).values)
    return xr.Dataset({"sst": sst, "quality_level": (good.dims, levels, attrs)})


def write_level3(field, folder, early="0h"):
    """As NASA maps them: no time axis, packed, with a palette and quality levels."""
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(field):
        start = pd.Timestamp(image.time.values) - pd.Timedelta(early)
        dataset = image.drop_vars("time").to_dataset()
        dataset[f"qual_{field.name}"] = dataset[field.name].isnull().astype("i1").drop_attrs()
        dataset["palette"] = ("rgb", "eightbitcolor"), np.zeros((3, 256), "u1")
        dataset.attrs = {
            "time_coverage_start": f"{start:%Y-%m-%dT%H:%M:%S}.000Z",
            "time_coverage_end": f"{start + pd.Timedelta('23h'):%Y-%m-%dT%H:%M:%S}.000Z",
            "product_name": f"A{number}",
            "instrument": "MODIS",
        }
        packing = {"dtype": "i2", "scale_factor": np.float32(STEP), "add_offset": np.float32(290)}
        encoding = {field.name: packing | {"_FillValue": -32767}}
        dataset.to_netcdf(folder / f"A{number}.L3m.{field.name}.nc", encoding=encoding)
    return folder


@dataclass(frozen=True)
class Form:
    packed: bool
    format: str
    gaps: str
    north_first: bool
    west_first: bool
    time_last: bool
    shuffled: bool
    names: tuple[str, str, str]
    pieces: int
    dates: str
    grouped: bool
    radians: bool

    def write(self, field, folder):
        """With netCDF4 itself, since xarray cannot leave gaps at the default fill."""
        if self.north_first:
            field = field.sortby("lat", ascending=False)
        if self.west_first:
            field = field.assign_coords(lon=(field.lon + 180) % 360 - 180).sortby("lon")
        if self.shuffled:
            field = field.isel(time=np.random.default_rng(0).permutation(field.time.size))
        field = field.transpose(..., "time") if self.time_last else field
        paths = [folder / f"part{number}.nc" for number in range(self.pieces)]
        for path, steps in zip(
            paths, np.array_split(range(field.time.size), self.pieces), strict=True
        ):
            self._write_one(field.isel(time=steps), path, offset=290 + int(steps[0]))
        return paths

    def undo(self, array):
        """An output in the names, labels and order of the original."""
        array = array.rename(dict(zip(self.names, ("time", "lat", "lon"), strict=True)))
        if self.radians:
            array = array.assign_coords({n: np.rad2deg(array[n]) for n in ("lat", "lon")})
        array = array.assign_coords(lon=array.lon % 360).sortby(["time", "lat", "lon"])
        return array.transpose("time", "lat", "lon")

    def _write_one(self, field, path, offset):
        names = dict(zip(("time", "lat", "lon"), self.names, strict=True))
        axes = {
            "time": self._times(field.time),
            "lat": (field.lat.values, {"units": "degrees_north"}),
            "lon": (field.lon.values, {"units": "degrees_east"}),
        }
        for dim, name in (("lat", "latitude"), ("lon", "longitude")) * self.radians:
            axes[dim] = np.deg2rad(axes[dim][0]), {"units": "radian", "standard_name": name}
        with netCDF4.Dataset(path, "w", format=self.format) as root:
            file = root.createGroup("data") if self.in_a_group else root
            for dim, (labels, attrs) in axes.items():
                file.createDimension(names[dim], len(labels))
                axis = file.createVariable(names[dim], "f8", names[dim])
                axis[:] = labels
                axis.setncatts(attrs)
            dims = [names[dim] for dim in field.dims]
            self._write_values(file, field, dims, offset)

    @property
    def in_a_group(self):
        return self.grouped and self.format == "NETCDF4"

    def _times(self, time):
        if self.dates == "digits":
            return time.dt.strftime("%Y%m%d").values.astype(float), {}
        origin = time.values[0].astype("M8[D]")
        hours = (time.values - origin) / np.timedelta64(1, "h")
        return hours, {"units": f"hours since {origin}", "calendar": self.dates}

    def _write_values(self, file, field, dims, offset):
        kind = "i2" if self.packed else "f4"
        gap = netCDF4.default_fillvals[kind] if self.gaps == "default" else -4321
        variable = file.createVariable(
            "sst", kind, dims, fill_value=gap if self.gaps == "_FillValue" else None
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts(field.attrs)
        values = field.values
        if self.packed:
            variable.scale_factor, variable.add_offset = np.float32([STEP, offset])
            values = (values - offset) / STEP
        if self.gaps in ("missing_value", "flag_values"):
            variable.setncattr(self.gaps, np.array(gap, kind))
        if self.gaps == "valid_range":
            variable.valid_range = np.array([-3000, 3000] if self.packed else [260, 320], kind)
        if self.gaps == "quality":
            file.createVariable("quality_level", "i1", dims)[:] = np.where(np.isnan(values), 1, 5)
            gap = 100 if self.packed else 290
        variable[:] = np.where(np.isnan(values), gap, values).astype(kind)


def write_gher(path, values, order=">", width=4, per_record=None):
    """`values` is (time, y, x). Fortran records have their length in bytes at both ends."""

    def record(content):
        length = np.array(len(content), f"{order}i4").tobytes()
        return length + content + length

    flat = np.nan_to_num(values, nan=9999).astype(f"{order}f{width}").ravel()
    per_record = per_record or flat.size
    header = np.array([*values.shape[::-1], width, per_record], f"{order}i4").tobytes()
    records = [b""] * 10 + [header + np.array(9999, f"{order}f4").tobytes()]
    records += [flat[at : at + per_record].tobytes() for at in range(0, flat.size + 1, per_record)]
    path.write_bytes(b"".join(map(record, records)))
    return path


def with_metadata(field):
    """A Dataset with all that CF lets a grid say about itself."""
    dataset = field.to_dataset().convert_calendar("noleap")
    dataset["time"].encoding = {
        "units": "days since 2000-01-01",
        "calendar": "noleap",
        "dtype": "f8",
    }
    dataset["time"].attrs = {"standard_name": "time", "axis": "T", "bounds": "time_bnds"}
    days = dataset.time.values
    dataset["time_bnds"] = ("time", "nv"), np.stack([days, days + (days[1] - days[0]) / 2], 1)
    for dim, name, axis in (("lat", "latitude", "Y"), ("lon", "longitude", "X")):
        dataset[dim].attrs |= {"standard_name": name, "axis": axis, "bounds": f"{dim}_bnds"}
        dataset[f"{dim}_bnds"] = (dim, "nv"), dataset[dim].values[:, None] + [-4, 4]
    dataset["crs"] = xr.Variable((), np.int32(0), {"grid_mapping_name": "latitude_longitude"})
    dataset["sst"].attrs |= {"standard_name": "sea_surface_temperature", "grid_mapping": "crs"}
    dataset["sst"].attrs |= {"valid_max": np.float32(400), "ancillary_variables": "count"}
    dataset["count"] = dataset["sst"].notnull().astype("i2").drop_attrs(deep=False)
    attrs = {"title": "A test", "history": "made", "Conventions": "CF-1.6, ACDD-1.3", "a-b": "c"}
    return dataset.assign_attrs(attrs)


class Archive:
    """Hands out one time step at a time, and counts how often each was read."""

    def __init__(self, field):
        self.field, self.reads = field, Counter()

    def open(self):
        steps = [dask.delayed(self.read)(step) for step in range(len(self.field))]
        arrays = [dask.array.from_delayed(step, self.field.shape[1:], float) for step in steps]
        return self.field.copy(data=dask.array.stack(arrays))

    def read(self, step):
        self.reads[step] += 1
        return self.field.values[step]
