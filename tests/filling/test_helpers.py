"""A helper is read at the right places and times, whatever its grid."""

import numpy as np
import pytest
import xarray as xr

from xeof.fields.loading import load_field
from xeof.filling.background.guide import helper_for, summed
from xeof.filling.background.helper import listed
from xeof.filling.sensors.estimates import biases, noise_variance

DAYS = xr.date_range("2020-01-25", periods=12)


def plane(time=DAYS, lat=(40, 41, 42, 43), lon=(-3, -1, 1, 3, 5)):
    """Linear in time and space, so that interpolation is exact."""
    at = xr.Dataset(coords={"time": time, "lat": np.array(lat), "lon": np.array(lon)})
    days = (at["time"] - DAYS[0].to_datetime64()) / np.timedelta64(1, "D")
    return (days + 2.0 * at["lat"] + 3 * ((at["lon"] + 180) % 360 - 180)).rename("model")


def read(helper, field, view=0):
    layout = load_field(field, {}).layout
    own = helper_for(listed(helper)[0], layout, layout.parts[0])
    found = summed(own, np.eye(own.n_views)[view], layout.parts[0])
    return found.set_dims(field.sizes).transpose(*field.dims).values


def curved(field):
    lat, lon = xr.broadcast(field["lat"], field["lon"])
    bare = field.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return bare.assign_coords(lat=(("y", "x"), lat.values), lon=(("y", "x"), lon.values))


def stations(field):
    return curved(field).stack(station=["y", "x"], create_index=False).isel(station=[7, 0, 13, 9])


WIDE = {"lat": np.arange(36, 48, 1.5), "lon": np.arange(-8, 10, 2.5)}
HELPERS = {
    "the same": plane(),
    "descending": plane(**WIDE).isel(lat=slice(None, None, -1), time=slice(None, None, -1)),
    "global": plane(lat=WIDE["lat"], lon=np.arange(0, 360, 2.5)),
    "across Greenwich": plane(lat=WIDE["lat"], lon=np.sort(WIDE["lon"] % 360)),
    "renamed": plane(**WIDE).rename(lat="latitude", lon="longitude", time="valid_time").T,
    "finer": plane(lat=np.arange(39, 44, 0.3), lon=np.arange(-4, 6, 0.3)),
    "short of the edges": plane(lat=[40.5, 42.5], lon=[-2, 1, 4]),
    "every fifth day": plane(xr.date_range("2020-01-22", periods=5, freq="5D")),
    "six-hourly": plane(xr.date_range("2020-01-24", periods=60, freq="6h")),
    "stamped at noon": plane().assign_coords(time=DAYS + np.timedelta64(12, "h")),
    "another calendar": plane().convert_calendar("noleap"),
    "with a depth": plane(**WIDE).expand_dims(depth=[0.5]),
    "in a Dataset": plane(**WIDE).to_dataset(),
    "lazy": plane(**WIDE).chunk(time=5, lat=2),
    "curved": curved(plane(**WIDE)),
}


@pytest.mark.parametrize("target", [xr.DataArray.copy, curved, stations])
@pytest.mark.parametrize("name", HELPERS)
def test_a_plane_is_read_exactly(name, target):
    field, tolerance = target(plane()), 0.2 if name == "curved" else 1e-6
    for view in (0, 1):
        np.testing.assert_allclose(read(HELPERS[name], field, view), field, atol=tolerance)


def test_the_field_may_be_stored_in_any_way():
    field = plane().isel(time=[3, 0, 2, 1], lon=[4, 0, 1, 3, 2]).T.chunk(time=2, lon=3)
    np.testing.assert_allclose(read(HELPERS["every fifth day"], field), field)


def test_a_finer_helper_also_gives_the_mean_of_each_day_or_month():
    for step, helper in (
        ("D", HELPERS["six-hourly"]),
        ("MS", plane(xr.date_range("2020", "2020-04-30"))),
    ):
        field = helper.resample(time=step).mean()
        np.testing.assert_allclose(read(helper, field, view=5), field)


def test_a_monthly_mean_stands_for_the_middle_of_its_month():
    daily = plane(xr.date_range("2020", "2020-04-30"))
    found = read(daily.resample(time="MS").mean(), daily)
    np.testing.assert_allclose(found[17:-17], daily[17:-17], atol=0.51)


def test_a_coarse_coast_takes_the_nearest_values():
    helper = plane(**WIDE)
    expected = plane(lon=[-3, -1, 1, 2, 2])
    np.testing.assert_allclose(read(helper.where(helper["lon"] < 4), plane()), expected)


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        (
            plane()[:9],
            "'model' runs from 2020-01-25 to 2020-02-02, and misses 2020-02-03 to 2020-02-05",
        ),
        (plane().drop_isel(time=[2, 7]), "misses 2020-01-27, 2020-02-01"),
        (plane().where(plane()["time"] != DAYS[2]), "has gaps at 2020-01-27"),
        (
            plane(lat=[38, 39, 40]),
            "covers lat 38 to 40, and misses 10 .* lat 42 to 43, lon -3 to 5",
        ),
        (plane(lon=[100, 110]), "covers lon 100 to 110"),
        (curved(plane(lon=[100, 101])), "covers lat 40 to 43, lon 100 to 101"),
        (HELPERS["finer"].where(HELPERS["finer"]["lat"] < 40.1), "has gaps .* lat 43 to 43"),
        (plane().expand_dims(level=[1, 2]), r"helper.isel\(level=0\)"),
        (plane().drop_vars("time"), "Label them alike"),
    ],
)
def test_what_a_helper_misses_is_named(helper, message):
    with pytest.raises(ValueError, match=message):
        read(helper, plane())


def test_a_bias_is_found_through_a_third_sensor():
    count = np.array([[0, 0, 50, 0], [0, 0, 80, 0], [50, 80, 0, 0], [0, 0, 0, 0]])
    levels = np.array([0, 0.7, -0.2, 5])
    found = biases(count, levels[:, None] - levels, np.ones((4, 4)))
    np.testing.assert_allclose(found, [0, 0.7, -0.2, np.nan])


def test_noise_is_told_from_a_rough_signal_and_may_be_correlated_in_space():
    rng = np.random.default_rng(0)
    signal = 0.3 * rng.standard_normal((60, 40, 40))
    blocks = np.kron(rng.standard_normal((2, 60, 20, 20)), np.ones((2, 2)))
    first, second = signal + blocks * np.reshape([0.2, 0.5], (2, 1, 1, 1))
    found = [noise_variance(*pair, range(3)) ** 0.5 for pair in ((first, second), (second, first))]
    np.testing.assert_allclose(found, [0.2, 0.5], rtol=0.1)
