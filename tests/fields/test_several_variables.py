import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import cloudy, ocean, rmse
from tests.support.results import METHODS, reopened, suited

SST = ocean()
WIND = (ocean()[:, 2::2, 1::3] - 290).rename(lat="y", lon="x").assign_attrs(units="m/s")


def turned(currents, degrees):
    cos, sin = np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))
    u, v = currents["u"], currents["v"]
    return currents.assign(u=u.copy(data=cos * u - sin * v), v=v.copy(data=sin * u + cos * v))


@pytest.mark.parametrize("method", METHODS)
def test_units_order_and_chunks_do_not_decide_the_result(method, tmp_path):
    data, fit = xr.Dataset({"sst": suited(method, SST), "wind": WIND}), getattr(xeof, method)
    result = fit(data, 3, anomaly="month")
    scaled = data[["wind", "sst"]].assign(wind=WIND.copy(data=WIND * 100 + 5)).chunk(time=20)
    other = reopened(fit(scaled, 3, anomaly="month"), tmp_path)
    assert abs(other.pcs - result.pcs).max() < 1e-3
    assert abs(other.patterns["wind"] / 100 - result.patterns["wind"]).max() < 1e-3
    rebuilt = result.reconstruct()
    assert [rebuilt[name].attrs for name in data] == [data[name].attrs for name in data]
    assert result.patterns["wind"].units == "m/s"
    assert rmse(rebuilt["wind"], WIND) < 0.4
    rotated = result.rotate()
    xr.testing.assert_allclose(rotated.reconstruct(), rebuilt)
    pcs = rotated.project(getattr(result, "filled", data))
    xr.testing.assert_allclose(pcs, rotated.pcs)
    xr.testing.assert_allclose(rotated.reconstruct(pcs[3]), rebuilt.isel(time=3))
    assert result.correlation()["wind"].dims == ("mode", "y", "x")
    tests = reopened(result.significance(permutations=19, resamples=10), tmp_path)
    assert tests.significant[0]
    assert tests.pattern_interval["wind"].dims == ("quantile", "mode", "y", "x")
    with pytest.raises(ValueError, match="a Dataset with"):
        result.project(data["sst"])


def test_each_variable_brings_the_same_variance_however_many_cells_it_has():
    result = xr.Dataset({"sst": SST, "wind": WIND}).eof.pca(47)
    shares = (result.vectors**2 * result.variance_fraction).sum()
    np.testing.assert_allclose(shares.to_dataarray(), 0.5)


def test_only_data_along_the_samples_are_analysed():
    bounds = xr.concat([SST.time, SST.time], "nv").T
    data = xr.Dataset({"sst": SST, "time_bnds": bounds, "mask": SST[0].notnull().drop_vars("time")})
    result = data.assign(depth=SST.mean("time")).eof.pca(2)
    assert list(result.patterns) == ["sst"]
    xr.testing.assert_allclose(result.project(data), SST.eof.pca(2).pcs)


@pytest.mark.parametrize("standardize", [False, True])
def test_turning_the_axes_turns_the_modes(standardize):
    currents = xr.Dataset({"u": ocean() - 290, "v": 0.2 * (ocean(seed=1) - 290)})
    result, other = (
        c.eof.pca(3, standardize=standardize) for c in (currents, turned(currents, 30))
    )
    xr.testing.assert_allclose(other.reconstruct(), turned(result.reconstruct(), 30))


def test_a_gappy_variable_gains_from_a_complete_one():
    gappy = cloudy(SST, 0.8)
    alone = gappy.eof.dineof().filled
    helped = xr.Dataset({"sst": gappy, "wind": WIND}).eof.dineof().filled
    assert rmse(helped["sst"], SST) < 0.8 * rmse(alone, SST)
    xr.testing.assert_equal(helped["wind"], WIND)


def test_turning_radar_currents_turns_the_fill(shared):
    currents = xr.open_dataset(shared / "files" / "hfradar_monterey_hourly.nc")[["u", "v"]]
    result, other = currents.eof.dineof(), turned(currents, 30).eof.dineof()
    error = abs(other.filled - turned(result.filled, 30)).max().to_dataarray()
    assert error.max() < 0.01 * currents["u"].std()
    xr.testing.assert_equal(result.validation["mask_u"], result.validation["mask_v"])


def test_dates_counters_and_errors_are_not_fields():
    others = dict.fromkeys(("sses_bias", "number_of_observations", "spread"), SST * 0 + 1)
    others["spread"].attrs = {"standard_name": "sea_surface_temperature standard_error"}
    assert list(xr.Dataset({"sst": SST, **others}).eof.pca(1).patterns) == ["sst"]
    stations = {name: SST[:, 5, at].variable for at, name in enumerate("ab")}
    stamps = SST.time.dt.strftime("%Y%m").astype(int).variable
    table = xr.Dataset(stations | {"when": stamps, "row": ("time", np.arange(48))})
    assert list(table.eof.pca(1).patterns) == ["a", "b"]


def test_a_term_of_a_vertical_coordinate_is_a_field():
    layers = SST.expand_dims(lev=[0.2, 0.8], axis=1)
    layers["lev"].attrs["formula_terms"] = "sigma: lev ps: PS"
    assert list(xr.Dataset({"T": layers, "PS": SST}).eof.pca(1).patterns) == ["T", "PS"]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("u850 u200", None),
        ("u850 v200", None),
        ("u850 u200 v200 v850", "u200 and v200; u850 and v850"),
        ("ulow uhigh vlow vhigh", "ulow and vlow; uhigh and vhigh"),
        ("uwest vsouth", "uwest and vsouth"),
    ],
)
def test_only_different_components_of_one_vector_share_a_scale(names, pairs):
    standard = {"u": "eastward_wind", "v": "northward_wind"}
    fields = {
        name: (WIND * (1 + at)).assign_attrs(standard_name=standard[name[0]])
        for at, name in enumerate(names.split())
    }
    result = xr.Dataset(fields).eof.pca(1)
    scales = {float(result.to_dataset()[f"cell_scale_{name}"].max()) for name in fields}
    assert len(scales) == len(fields) // (2 if pairs else 1)
    assert pairs in repr(result) if pairs else "vectors" not in repr(result)
