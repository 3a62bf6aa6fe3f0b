import numpy as np
import pytest
import xarray as xr

from tests.support.fields import VARIANTS, cloudy, ocean
from xeof.fields.matching import match

FIELD = ocean()
FIT = FIELD.eof.pca(3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_new_data_go_to_the_grid_of_the_fit_and_back(variant):
    gappy = cloudy(FIELD)
    other = VARIANTS[variant](gappy)
    matched = match(FIT.fit.layout, other)
    xr.testing.assert_identical(matched.restore(0, matched.sources[0].data.variable), other)
    valid = FIT.fit.layout.parts[0].valid
    rows = matched.values.take(np.arange(len(valid)))
    expected = gappy.values.reshape(48, -1)[:, valid]
    np.testing.assert_array_equal(rows[:48], expected[3:4] if "image" in variant else expected)
    assert (matched.values.threads is not None) == (variant == "dask")


@pytest.mark.parametrize(
    "other",
    [
        FIELD.isel(lon=slice(1, None)),
        FIELD.assign_coords(lon=FIELD.lon + 0.01),
        FIELD.isel(lat=0),
        FIELD.reindex(lat=[*FIELD.lat.values, 70]),
    ],
)
def test_another_grid_is_an_error(other):
    with pytest.raises(ValueError, match="another grid"):
        match(FIT.fit.layout, other)


def test_a_curvilinear_grid_is_told_by_its_latitudes():
    lat, lon = (c.variable.to_base_variable() for c in xr.broadcast(FIELD.lat, FIELD.lon))
    field = FIELD.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    field = field.assign_coords(lat=(("y", "x"), lat.values), lon=(("y", "x"), lon.values))
    fit = field.eof.pca(2)
    match(fit.fit.layout, field.assign_coords(lon=field.lon - 360).transpose())
    with pytest.raises(ValueError, match="another grid"):
        match(fit.fit.layout, field.assign_coords(lat=field.lat + 1))


@pytest.mark.parametrize(
    ("fitted", "same", "different"),
    [
        ("K", "kelvin", "degC"),
        ("degree_Celsius", "degC", "degK"),
        ("m/s", "m s**-1", "cm/s"),
        ("mb", "hPa", "Pa"),
        ("mg/m^3", "mg m-3", "Mg m-3"),
    ],
)
def test_units_may_differ_only_in_spelling(fitted, same, different):
    fit = FIELD.assign_attrs(units=fitted).eof.pca(1)
    match(fit.fit.layout, FIELD.assign_attrs(units=same))
    with pytest.raises(ValueError, match="has units"):
        match(fit.fit.layout, FIELD.assign_attrs(units=different))


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (-999, "fill value")])
def test_values_that_are_not_data_are_refused(value, message):
    with pytest.raises(ValueError, match=message):
        match(FIT.fit.layout, FIELD.where(FIELD.time != FIELD.time[0], value))
