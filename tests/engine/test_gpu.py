"""A GPU gives the CPU's answers, and keeps what is as large as the field."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support import kinds, weather
from tests.support.archives import gappy, xeof_command
from tests.support.fields import cloudy, eddies, ocean, seasonal
from tests.support.members import answers, arrays, assert_same_answers
from xeof.engine import device, on_device

FIELD_SIZED = ("filled", "was_filled", "error", "interval", "sample", "reconstruct", "apply")
SHARE = 0.01
"""Of the standard deviation."""


def why_no_gpu():
    try:
        device.cupy()
    except RuntimeError as error:
        return str(error)
    return ""


needs_gpu = pytest.mark.skipif(bool(why_no_gpu()), reason=f"no GPU: {why_no_gpu()}")
needs_none = pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")


def sent(data):
    """Every variable of a Dataset goes, and every coordinate that is not an index."""
    if isinstance(data, dict):
        return {name: sent(own) for name, own in data.items()}

    def moved(variables):
        return {
            name: own.copy(data=device.to_device(own.values))
            for name, own in variables.items()
            if name not in data.xindexes and own.dtype.kind in "fiub"
        }

    if isinstance(data, xr.Dataset):
        return data.assign(moved(data.data_vars.variables)).assign_coords(
            moved(data.coords.variables)
        )
    return data.copy(data=device.to_device(data.values)).assign_coords(moved(data.coords.variables))


def fetched(value):
    if isinstance(value, dict):
        return {name: fetched(own) for name, own in value.items()}
    if isinstance(value, tuple):
        return tuple(map(fetched, value))
    return value.as_numpy() if isinstance(value, xr.DataArray | xr.Dataset) else value


def assert_same_members(found, expected, *names):
    ours, theirs = ({name: getattr(own, name) for name in names} for own in (found, expected))
    for name in set(names) & set(FIELD_SIZED):
        assert all(on_device(array.data) for _, array in arrays(ours[name])), name
    assert_same_answers(dict(arrays(fetched(ours))), dict(arrays(theirs)), SHARE)


@needs_gpu
@pytest.mark.parametrize("kind", ["pca", "dineof", "classic", "fill", "dataset"])
def test_every_member_is_the_cpus_and_fields_stay_on_the_gpu(kind):
    data, new = map(sent, kinds.data_of(kind))
    found, expected = answers(kinds.fit(kind, data), data, new), kinds.answers_of(kind)
    for name in found.keys() & FIELD_SIZED:
        assert all(on_device(array.data) for _, array in arrays(found[name])), name
    assert isinstance(next(arrays(found["patterns"]))[1].data, np.ndarray)
    if "validation" in found:
        assert found["validation"].attrs == pytest.approx(expected["validation"].attrs, rel=SHARE)
        found["validation"].attrs = expected["validation"].attrs
    assert_same_answers(fetched(found), expected, SHARE)


@needs_gpu
@pytest.mark.parametrize("kind", ["lseof", "fpca", "mca", "hilbert", "pop"])
def test_other_methods_fetch_their_data(kind):
    data, new = kinds.data_of(kind)
    found = answers(kinds.fit(kind, sent(data)), sent(data), sent(new))
    assert_same_answers(fetched(found), kinds.answers_of(kind), SHARE)


@needs_gpu
def test_stacks_of_tiles_give_what_single_tiles_do():
    """Round the globe, on uneven latitudes, with two seas, a dry tile and two periods."""
    field = eddies(80, 120, 290).astype("f4")
    lat = np.cumsum(np.where(np.arange(120) < 90, 0.3, 0.6))
    field = field.assign_coords(lat=lat, lon=np.linspace(0, 360, 290, endpoint=False))
    field[:, :, 30:33] = field[:, 45:, 130:235] = np.nan
    field = cloudy(field)
    found, expected = xeof.fill(sent(field), 4), xeof.fill(field, 4)
    assert expected.fit.pipeline.stages[0][0].is_kept
    assert_same_members(found, expected, "filled", "error")


def with_code(field):
    return field.fillna(9.969209968386869e36)


def packed(field):
    attrs = {"scale_factor": 0.001, "add_offset": 290.0, "_FillValue": np.int16(-32768)}
    return ((field - 290) * 1000).round().fillna(-32768).astype("i2").assign_attrs(attrs)


def graded(field):
    level = xr.where(field.isnull(), 1, 5).astype("i1")
    level.attrs = {
        "flag_values": np.arange(6, dtype="i1"),
        "flag_meanings": "no_data bad_data worst_quality low_quality acceptable best_quality",
    }
    return xr.Dataset({"sst": field.fillna(270), "quality_level": level})


def levels(field):
    return xr.concat([field, 2 * field], "depth").assign_coords(depth=[0.0, 10.0])


def directions(field):
    return (40 * (field - 290) % 360).assign_attrs(
        standard_name="wind_from_direction", units="degree"
    )


def dry(field):
    field = (field - 290).clip(0)
    return field.where((field.lat > -10) | field.isnull(), 0).isel(time=slice(20))


FORMS = {
    "stored otherwise": (lambda f: f.T.isel(time=slice(None, None, -1), lat=[3, 1, 0, 2, 4]), {}),
    "with a fill value": (with_code, {}),
    "packed": (packed, {}),
    "graded": (graded, {}),
    "levels": (levels, {}),
    "directions": (directions, {}),
    "dry": (dry, {}),
    "thin cloud": (weather.with_thin_cloud, {}),
    "bins": (weather.as_bins, {}),
    "domain": (lambda f: f, {"domain": True}),
    "moving rain": (lambda f: cloudy(weather.showers((12, 32, 32))), {}),
    "a dict": (lambda f: {"a": f, "b": f.isel(lat=slice(5)) * 2}, {"detrend": {"a": True}}),
    "seasons": (lambda f: f, {"season": "DJF"}),
    "short gaps": (lambda f: f, {"max_gap": 2, "min_coverage": 0.5}),
    "filtered": (lambda f: f, {"band": (3, 20), "remove_global_mean": True}),
}


@needs_gpu
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_input(form):
    change, keywords = FORMS[form]
    data = change(cloudy(eddies(48, 12, 16)).rename("sst"))
    found, expected = (xeof.fill(own, 2, **keywords) for own in (sent(data), data))
    assert_same_members(found, expected, "filled", "was_filled", "error", "pcs", "patterns")


@needs_gpu
def test_one_image():
    image = cloudy(eddies())[:1]
    assert_same_members(xeof.fill(sent(image)), xeof.fill(image), "filled", "error")


@needs_gpu
def test_keywords_may_be_on_the_gpu_too():
    field = cloudy(ocean())
    given = {
        "mask": field.lat.broadcast_like(field[0]) > -10,
        "weights": 1 + 0 * field[0].fillna(0),
        "validation": xeof.datasets.clouds(field, 0.1, seed=3),
    }
    found = xeof.dineof(sent(field), 3, **sent(given))
    assert_same_members(found, xeof.dineof(field, 3, **given), "filled", "patterns")


@needs_gpu
@pytest.mark.parametrize(
    ("field", "n", "keywords"),
    [
        (seasonal(800, freq="D"), 3, {"anomaly": "harmonic"}),
        (seasonal(72).drop_isel(time=range(0, 72, 12)), 0.9, {"anomaly": "month"}),
        (ocean(1600, 40, 40).astype("f4"), 3, {}),
        (ocean(noise=0, modes=2), 4, {}),
    ],
    ids=["harmonic", "absent month", "Lanczos", "no variance"],
)
def test_every_path_of_pca(field, n, keywords):
    found, expected = (xeof.pca(own, n, **keywords) for own in (sent(field), field))
    np.testing.assert_allclose(found.variance, expected.variance, 1e-5, 1e-12)
    xr.testing.assert_allclose(found.patterns[:2], expected.patterns[:2], atol=1e-5)
    xr.testing.assert_allclose(found.correlation()[:2], expected.correlation()[:2], atol=1e-5)


@needs_gpu
def test_groups_and_chunks():
    field = levels(cloudy(ocean()))
    found = xeof.dineof(sent(field), 2, by="depth")[10.0]
    assert_same_members(found, xeof.dineof(field.sel(depth=10.0, drop=True), 2), "filled")
    found = xeof.dineof(sent(field).chunk(time=12), 2)
    assert_same_members(found, xeof.dineof(field, 2), "filled")


@needs_gpu
def test_a_result_is_saved_drawn_and_shown(tmp_path):
    result = xeof.fill(sent(gappy()), 3)
    result.to_netcdf(tmp_path / "fit.nc")
    assert_same_members(result, xeof.open_result(tmp_path / "fit.nc"), "filled", "error", "pcs")
    assert result.plot().axes and len(xeof.plots.snapshot(result)) > 1
    assert "RMSE" in repr(result)


@needs_gpu
@pytest.mark.parametrize("command", ["fill", "eofs"])
def test_the_command_line(command, tmp_path):
    gappy().to_netcdf(source := tmp_path / "sst.nc")
    for name in ("cpu", "cuda"):
        xeof_command(command, source, tmp_path / f"{name}.nc", "-n", 3, "--device", name)
    found, expected = (xr.load_dataset(tmp_path / f"{name}.nc") for name in ("cuda", "cpu"))
    for name in ["sst", "sst_error"] if command == "fill" else ["patterns", "pcs"]:
        xr.testing.assert_allclose(found[name], expected[name], atol=SHARE * float(gappy().std()))


@needs_gpu
def test_a_field_that_is_too_large_is_refused_with_the_sizes():
    field, pool = sent(cloudy(ocean(100, 50, 50))), device.cupy().get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + 2**23)
    try:
        with pytest.raises(ValueError, match=r"0.002 GB needs 0.0\d+ GB .* has 0.00839 GB free"):
            xeof.fill(field)
    finally:
        pool.set_limit(size=0)


@needs_none
def test_asking_for_a_gpu_without_one_is_a_clear_error(tmp_path):
    gappy().to_netcdf(tmp_path / "sst.nc")
    run = xeof_command(
        "fill", tmp_path / "sst.nc", tmp_path / "out.nc", "--device", "cuda", status=1
    )
    assert "GPU" in run.stderr and "CuPy" in run.stderr and not (tmp_path / "out.nc").exists()


@pytest.mark.parametrize("other", [("--method", "lseof"), ("--scheduler", "tcp://127.0.0.1:1")])
def test_what_cannot_use_a_gpu_says_so(other):
    run = xeof_command("eofs", "sst.nc", "out.nc", "--device", "cuda", *other, status=2)
    assert "--device has no effect" in run.stderr


@needs_none
def test_the_kernels_keep_to_cupys_rules():
    """This file again, with a stand-in for CuPy."""
    root = Path(__file__).parents[2]
    path = os.pathsep.join(map(str, [root / "tests" / "support" / "standin", root]))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", __file__, "-q", "-n0", "-p", "no:cacheprovider"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "no GPU" not in run.stdout, run.stdout[-5000:]
