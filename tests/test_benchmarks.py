"""Synthetic benchmarks run from a bare checkout, and the others fail without their records."""

import runpy
import sys

import pytest
import xarray as xr

from benchmarks import common, outliers, speed


@pytest.fixture
def run(monkeypatch, tmp_path):
    """`python -m benchmarks NAME`, with no real records."""
    monkeypatch.setenv("XEOF_TEST_DATA", str(tmp_path / "records"))

    def run(name):
        monkeypatch.setattr(sys, "argv", ["benchmarks", name])
        runpy.run_module("benchmarks", run_name="__main__")

    return run


def test_a_synthetic_benchmark_needs_no_records(run, monkeypatch, capsys):
    monkeypatch.setattr(outliers, "SHAPES", [(20, 12, 12)])
    run("outliers")
    assert "| 20 x 12 x 12 |" in capsys.readouterr().out


def test_speed_has_no_table_that_needs_records(run, monkeypatch, capsys):
    monkeypatch.setattr(speed, "FIELDS", [])
    monkeypatch.setattr(speed, "COMPLETE", [])
    run("speed")
    assert capsys.readouterr().out.count("###") == 2


@pytest.mark.parametrize("folder_exists", [False, True])
@pytest.mark.parametrize("name", ["accuracy", "gaps", "speed_records"])
def test_a_benchmark_fails_without_its_records(run, tmp_path, name, folder_exists):
    if folder_exists:
        (tmp_path / "records").mkdir()
    # Python prints a code that is a string, and exits with status 1.
    with pytest.raises(SystemExit, match=r"Set XEOF_TEST_DATA .*alboran_sst\.nc"):
        run(name)


def test_the_synthetic_field_follows_its_seed_and_is_half_hidden():
    field, same, other = (common.cloudy_field(30, 20, 24, seed) for seed in (1, 1, 2))
    xr.testing.assert_identical(field, same)
    assert not field["truth"].equals(other["truth"])
    assert float(field["observed"].isnull().mean()) == pytest.approx(0.5, abs=0.1)
    assert float((field["observed"] - field["truth"]).std()) == pytest.approx(0.1, rel=0.1)
