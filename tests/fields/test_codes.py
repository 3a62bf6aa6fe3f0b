"""Numbers that stand for no data, and quality that rejects it."""

import warnings

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import graded, truth, xeof_command
from tests.support.results import reopened

FULL = truth().astype("f8") - 280
GAPS = np.random.default_rng(0).random(FULL.shape) < 0.6


def coded(codes, gaps=GAPS):
    return FULL.where(~gaps, np.random.default_rng(1).choice(codes, FULL.shape)).where(FULL == FULL)


def observed(data, **options):
    """What xeof takes for observations."""
    result = xeof.dineof(data, 1, **options)
    return result.filled.where(~result.was_filled)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("codes", [[255], [-999.8, -999.5, 200], np.arange(200, 250), [-99]])
def test_codes_far_outside_the_valid_range_are_gaps_and_are_counted(codes, lazy):
    field = coded(codes).assign_attrs(valid_range=np.array([-10.0, 40]))
    result = (field.chunk(time=7) if lazy else field).eof.dineof(1)
    xr.testing.assert_equal(result.was_filled, FULL.notnull() & GAPS)
    assert f"{int(result.was_filled.sum()):,} values by its valid range" in repr(result)


def test_a_code_is_found_under_a_log_and_beyond_a_single_limit():
    field = coded([-9]).assign_attrs(valid_min=0.0)
    xr.testing.assert_equal(observed(field, transform="log"), FULL.where(~GAPS))


def test_codes_go_and_real_values_past_a_stale_limit_stay():
    limits = np.array([0, float(FULL.quantile(0.9))])
    with pytest.warns(xeof.InputWarning, match="They are kept"):
        found = observed(coded([255]).assign_attrs(valid_range=limits))
    xr.testing.assert_equal(found, FULL.where(~GAPS))


@pytest.mark.parametrize(
    "real",
    [
        np.exp(FULL - 10).assign_attrs(valid_range=np.array([0.0, 2])),
        FULL.round().assign_attrs(valid_range=np.array([0.0, 11])),
        coded([40.5]).assign_attrs(valid_range=np.array([-10.0, 40])),
        (FULL + 273).assign_attrs(valid_range=np.array([-10.0, 40])),
        (FULL - 10).clip(0) ** 3,
        (FULL / 14).clip(0.6, 0.9).where(FULL > 9, 0),
        (FULL > 10) * 100.0,
        (FULL / 5).round().where(FULL < 13, 25),
    ],
)
def test_long_tails_zeros_and_classes_are_data(real):
    with warnings.catch_warnings(action="ignore", category=xeof.InputWarning):
        xr.testing.assert_equal(observed(real), real)


@pytest.mark.parametrize("codes", [[-999, -998], [32767, 32766], [-327.68], [-777], [-500, 700]])
def test_undeclared_codes_are_refused_and_the_advice_works(codes):
    with pytest.raises(xeof.InputError, match="missing_value") as caught:
        coded(codes).eof.dineof(1)
    declared = coded(codes).assign_attrs(missing_value=caught.value.advice[0].value)
    xr.testing.assert_equal(observed(declared), FULL.where(~GAPS))


@pytest.mark.parametrize("signed", [False, True])
def test_flags_among_the_values_are_gaps(signed, tmp_path):
    raw = (FULL * 15).round().where(~GAPS, 251).fillna(254).astype("u1")
    flags = np.array([251, 252, 254], "u1")
    attrs = {"scale_factor": 0.004, "flag_values": flags, "flag_meanings": "hole coast land"}
    if signed:
        raw, attrs = (
            raw.astype("i1"),
            attrs | {"_Unsigned": "true", "flag_values": flags.view("i1")},
        )
    raw.assign_attrs(attrs).to_netcdf(tmp_path / "ice.nc")
    for options in ({}, {"mask_and_scale": False}):
        found = observed(xr.load_dataset(tmp_path / "ice.nc", **options))["sst"]
        xr.testing.assert_allclose(found, (FULL * 15).round().where(~GAPS) * 0.004)
        assert "flag_values" not in found.attrs


SCALES = {
    "GHRSST without meanings": ("quality_level", 5, 1, {}),
    "NASA": ("qual_sst", 0, 3, {}),
    "IMOS": (
        "sst_quality_control",
        1,
        4,
        {"flag_values": "0, 1, 4", "flag_meanings": "a Good Bad_data"},
    ),
    "ancillary": ("grade", 1, 4, {"flag_values": [1, 3, 4], "flag_meanings": "PASS SUSPECT FAIL"}),
    "bits": ("grade", 1, 5, {"flag_masks": [1, 4], "flag_meanings": "night invalid"}),
    "Argo": ("sst_QC", b"1", b"4", {"conventions": "Argo reference table 2"}),
    "reversed": ("quality_level", 0, 1, {"flag_values": [0, 1], "flag_meanings": "nominal bad"}),
}


@pytest.mark.parametrize("scale", SCALES)
def test_values_of_bad_quality_are_gaps(scale):
    name, good, bad, attrs = SCALES[scale]
    spoilt = (FULL - 3 * GAPS).assign_attrs(ancillary_variables="grade")
    data = xr.Dataset({"sst": spoilt, name: (FULL.dims, np.where(GAPS, bad, good), attrs)})
    xr.testing.assert_equal(observed(data)["sst"], FULL.where(~GAPS))


def test_flags_that_do_not_say_bad_drop_nothing():
    attrs = {"flag_values": [0, 1], "flag_meanings": "no_data_inconsistency_detected snow"}
    data = xr.Dataset({"sst": FULL, "sst_flag": (FULL.dims, GAPS.astype("i1"), attrs)})
    xr.testing.assert_equal(observed(data)["sst"], FULL)


@pytest.mark.parametrize("lazy", [False, True])
def test_quality_counts_in_a_fit_in_its_file_and_in_new_data(lazy, tmp_path):
    data = graded(FULL.where(~GAPS), FULL - 3, level=1)
    result = (data.chunk(time=5) if lazy else data).eof.dineof(2)
    clean = FULL.where(~GAPS).to_dataset().eof.dineof(2)
    xr.testing.assert_allclose(result.filled, clean.filled, atol=1e-4)
    count = f"{int((FULL.notnull() & GAPS).sum()):,} values by quality_level"
    assert count in repr(reopened(result, tmp_path))
    xr.testing.assert_allclose(result.project(data), clean.project(FULL.where(~GAPS)), atol=1e-3)
    xr.testing.assert_equal(result.apply(data)["sst_was_filled"], clean.was_filled["sst"])


def test_keep_is_a_stricter_test_in_open_files_and_on_the_command_line(tmp_path):
    data = graded(FULL.where(~GAPS), FULL - 3, level=3).assign(wind_speed=FULL * 0 + 5)
    data["wind_speed"][5] = 20
    data.to_netcdf(path := tmp_path / "in.nc")
    tests = ["quality_level>=acceptable_quality", "wind_speed < 15"]
    wanted = FULL.where(~GAPS).where(FULL.time != FULL.time[5])
    xr.testing.assert_equal(xeof.open_files(path, "sst", keep=tests)["sst"], wanted)
    assert xeof.open_files(path)["sst"].count() == FULL.count()
    options = "--var", "sst", "--keep", tests[0], "--keep", tests[1], "-n", 1
    run = xeof_command("fill", path, tmp_path / "out.nc", *options)
    output = xr.load_dataset(tmp_path / "out.nc")
    xr.testing.assert_equal(output["sst"].where(output["sst_was_filled"] == 0), wanted)
    assert f"{int(FULL.count() - wanted.count()):,} values by quality_level>=" in run.stdout


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("quality_level", "must compare one variable"),
        ("quality_level>=len('a')", "must compare one variable"),
        ("quality_level>=great", "or one of .*best_quality"),
        ("other>=4", "No file has a variable 'other'"),
    ],
)
def test_a_test_that_makes_no_sense_is_refused(test, message, tmp_path):
    graded(FULL, FULL, level=3).to_netcdf(tmp_path / "in.nc")
    with pytest.raises(ValueError, match=message):
        xeof.open_files(tmp_path, "sst", keep=test)


def test_a_mask_that_leaves_no_gap_is_taken_for_one_of_quality():
    with pytest.warns(xeof.InputWarning, match=r"no gap to fill.*da\.where\(mask\)"):
        FULL.eof.dineof(1, mask=FULL.copy(data=~GAPS))
    with warnings.catch_warnings(action="error"):
        FULL.where(~GAPS).eof.dineof(1, mask=FULL > 8)


def test_limits_in_packed_units_may_be_floats_and_the_ends_of_a_type_vouch_for_nothing():
    packed = (FULL * 100).round().where(~GAPS, 30000).fillna(30000).astype("i2")
    attrs = {"scale_factor": 0.01, "add_offset": 273.0, "valid_range": np.array([-300.0, 4500])}
    assert observed(packed.assign_attrs(attrs)).count() == FULL.where(~GAPS).count()
    with pytest.raises(ValueError, match="undeclared"):
        coded([-999]).assign_attrs(valid_range=np.array([-32767.0, 32767])).eof.dineof(1)


def test_a_variable_that_is_named_is_a_field(tmp_path):
    xr.Dataset({"sst": FULL, "sses_bias": FULL / 9}).to_netcdf(tmp_path / "in.nc")
    xeof_command("eofs", tmp_path / "in.nc", tmp_path / "out.nc", "--var", "sst,sses_bias")
    assert list(xeof.open_result(tmp_path / "out.nc").patterns) == ["sst", "sses_bias"]
