"""A saved file that has been damaged is refused by name, and never gives other answers."""

import json
import re

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import DATA

SAVED = DATA / "format_2" / "dataset.nc"


def assert_refused(path, words=""):
    with pytest.raises((ValueError, OSError), match=f"{re.escape(str(path))}.*{words}"):
        xeof.open_result(path)


def with_record(saved, **fields):
    manifest = json.loads(saved.attrs["xeof_result"])
    manifest["record"] |= fields
    return saved.assign_attrs(xeof_result=json.dumps(manifest))


EDITS = {
    "bad JSON": lambda saved: saved.assign_attrs(xeof_result=saved.xeof_result[:-9]),
    "other JSON": lambda saved: saved.assign_attrs(xeof_result="[1]"),
    "an unknown kind": lambda saved: with_record(saved, kind="other"),
    "text for a number": lambda saved: with_record(saved, min_coverage=["0", "0"]),
    "a lost record": lambda saved: with_record(saved, pipeline={}),
    "a lost variable": lambda saved: saved.drop_vars("patterns_chl"),
    "a lost coordinate": lambda saved: saved.drop_vars("lat"),
    "fewer times": lambda saved: saved.isel(time=slice(5)),
    "fewer modes": lambda saved: saved.isel(mode=[0]),
    "a renamed dimension": lambda saved: saved.rename(lon="x"),
}


@pytest.fixture(scope="module")
def saved():
    return xr.load_dataset(SAVED)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_named(edit, saved, tmp_path):
    EDITS[edit](saved).to_netcdf(tmp_path / "fit.nc")
    assert_refused(tmp_path / "fit.nc", "is damaged")


def test_a_later_version_asks_for_an_upgrade(saved, tmp_path):
    saved.assign_attrs(xeof_format_version=99).to_netcdf(tmp_path / "fit.nc")
    assert_refused(tmp_path / "fit.nc", "Upgrade xeof")


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_named(share, tmp_path):
    content = SAVED.read_bytes()
    (tmp_path / "fit.nc").write_bytes(content[: int(share * len(content))])
    assert_refused(tmp_path / "fit.nc")


@pytest.mark.parametrize("target", ["a value", "the manifest"])
def test_a_flipped_bit_is_noticed(target, tmp_path):
    result = xeof.open_result(SAVED)
    result.to_netcdf(tmp_path / "fit.nc")
    content = bytearray((tmp_path / "fit.nc").read_bytes())
    marks = {"a value": np.asarray(result.pcs).tobytes()[:16], "the manifest": b'"total_variance"'}
    start = content.index(marks[target])
    content[start + 18] ^= 1
    (tmp_path / "fit.nc").write_bytes(content)
    assert_refused(tmp_path / "fit.nc")
