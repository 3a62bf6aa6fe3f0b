"""Files of every format version keep opening, and keep giving the answers that they gave."""

import json

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import DATA
from tests.support.kinds import data_of
from tests.support.members import answers, arrays
from tests.support.schema import schema
from xeof.files.saved import VERSION
from xeof.significance import assessment

FOLDER = DATA / "format_1"
EXPECTED = {}
for path in sorted(DATA.glob("format_*/answers.npz")):
    with np.load(path) as archive:
        EXPECTED[int(path.parent.name.removeprefix("format_"))] = dict(archive)


def kinds(version):
    return [key.removesuffix(":repr") for key in EXPECTED[version] if key.endswith(":repr")]


def assert_answers_as_it_did(result, version, kind):
    with pytest.MonkeyPatch.context() as patch:
        if version == 1:
            # Bootstrap limits are computed afresh, and were plain percentiles, too narrow.
            patch.setattr(assessment, "widened", lambda alpha, *_: [alpha / 2, 1 - alpha / 2])
        found = dict(arrays(answers(result, *data_of(kind)), kind))
    expected = {k: values for k, values in EXPECTED[version].items() if k.startswith(f"{kind}/")}
    assert len(expected) > 10 or (kind == "image" and expected.keys() == found.keys())
    for key, values in expected.items():
        assert found[key].dtype == values.dtype, key
        size = np.nanstd(values) or 1
        # Resamples are refitted by a few sweeps in float32, which magnify rounding.
        share = 2e-2 if key.endswith("/significance") else 1e-3
        np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=share * size, err_msg=key)
    printed = str(EXPECTED[version][f"{kind}:repr"]).replace("  permutation  ", "  sign flips  ")
    assert repr(result).split() == printed.split()


def test_the_records_have_the_fields_of_their_format_version():
    assert schema() == json.loads((DATA / f"format_{VERSION}" / "schema.json").read_text()), (
        "The fields of a saved record have changed, so files of this version would not open. Raise "
        "saved.VERSION, add a step to migration.STEPS, and run tests/data/make_format.py."
    )


@pytest.mark.parametrize(("version", "kind"), [(v, kind) for v in EXPECTED for kind in kinds(v)])
def test_a_file_gives_the_answers_that_it_gave(version, kind):
    result = xeof.open_result(DATA / f"format_{version}" / f"{kind}.nc")
    assert_answers_as_it_did(result, version, kind)


@pytest.mark.parametrize("kind", kinds(1))
def test_version_1_loses_no_variable_when_it_is_saved_again(kind, tmp_path):
    xeof.open_result(FOLDER / f"{kind}.nc").to_netcdf(tmp_path / "again.nc")
    before, after = xr.load_dataset(FOLDER / f"{kind}.nc"), xr.load_dataset(tmp_path / "again.nc")
    for name in before.variables:
        xr.testing.assert_identical(after[name], before[name])
    assert_answers_as_it_did(xeof.open_result(tmp_path / "again.nc"), 1, kind)


def test_a_fill_of_version_1():
    result = xeof.open_result(FOLDER / "small_fill.nc")
    expected = xr.load_dataset(FOLDER / "small_fill_answers.nc")
    assert result.filled.sizes == {"time": 16, "lat": 8, "lon": 10}
    xr.testing.assert_allclose(result.patterns, result.filled.eof.pca(2).patterns, atol=1e-4)
    applied = result.apply(expected["new"])
    xr.testing.assert_allclose(applied, expected[list(applied)], rtol=0, atol=1e-3)
    np.testing.assert_allclose(result.propagate()["error"], expected["mean_error"], rtol=1e-3)
