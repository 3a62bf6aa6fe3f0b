import numpy as np
import pytest
import xarray as xr

from tests.support.fields import ocean, westward
from tests.support.results import METHODS, fitted

FIELD, RESULT = fitted("pca")


def signs(oriented, result=RESULT):
    return np.sign((oriented.pcs * result.pcs).sum("time")).values.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_a_point_makes_the_patterns_positive_there(method):
    result = fitted(method)[1]
    oriented = result.orient({"lat": 38, "lon": -170})
    assert (oriented.patterns.sel(lat=38, lon=190, method="nearest") > 0).all()
    assert -1 in signs(oriented, result)
    xr.testing.assert_identical(oriented.reconstruct(), result.reconstruct())
    xr.testing.assert_allclose(oriented.scores, oriented.pcs * (result.scores / result.pcs))
    assert (oriented.vectors * oriented.patterns).min() >= 0
    assert oriented.patterns.attrs == result.patterns.attrs


def test_a_point_on_land_takes_the_nearest_sea_and_a_station_its_name():
    assert (RESULT.orient({"lat": -20, "lon": 160}).patterns.sel(lat=-20, lon=165) > 0).all()
    stations = FIELD[:, 5, :3].drop_vars("lat").rename(lon="station")
    result = stations.assign_coords(station=list("abc")).eof.pca(2)
    for name in "ac":
        assert (result.orient({"station": name}).patterns.sel(station=name) > 0).all()
    with pytest.raises(ValueError, match="far from any cell"):
        result.orient({"station": "z"})


def test_a_pattern_may_be_stored_otherwise_or_cover_a_region():
    upside_down = -RESULT.patterns
    assert signs(RESULT.orient(westward(upside_down).transpose())) == [-1, -1, -1]
    assert signs(RESULT.orient(upside_down.sel(mode=[2]))) == [1, -1, 1]
    assert signs(RESULT.orient(upside_down[0, 4:8], mode=1)) == [-1, 1, 1]
    assert signs(RESULT.orient(RESULT.orient(upside_down))) == [-1, -1, -1]


def test_an_index_may_cover_part_of_the_record():
    index = 1000 - RESULT.pcs.sel(mode=2)[10:40]
    assert signs(RESULT.orient(index, mode=2)) == [1, -1, 1]
    assert signs(RESULT.orient(RESULT.pcs * xr.DataArray([-1, 1, -1], dims="mode"))) == [-1, 1, -1]


def test_a_dataset_needs_to_be_told_the_variable():
    result = xr.Dataset({"a": FIELD, "b": -ocean()}).eof.pca(2)
    point = {"lat": 38, "lon": 190}
    assert (result.orient(point, var="b").patterns["b"].sel(point, method="nearest") > 0).all()
    assert signs(result.orient(-result.patterns), result) == [-1, -1]
    with pytest.raises(ValueError, match="var='a'"):
        result.orient(point)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"lat": 38, "lon": 20}, "far from any cell"),
        ({"depth": 1}, "must be given by"),
        (RESULT.patterns[0] * 0, "sets no sign"),
        (RESULT.patterns[0].assign_coords(lon=FIELD.lon + 1), "another grid"),
        (RESULT.pcs[:, 0].assign_coords(time=FIELD.time + np.timedelta64(14, "D")), "labels"),
        (FIELD, "must run along"),
    ],
)
def test_a_reference_that_says_nothing_is_refused(reference, message):
    with pytest.raises(ValueError, match=message):
        RESULT.orient(reference)
