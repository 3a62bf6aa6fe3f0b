"""A fill is a list of stages, and a saved one holds every number that they use."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.kinds import data_of, result_of
from tests.support.members import assert_same_answers, calls
from tests.support.results import reopened
from xeof.filling import fitting, methods
from xeof.filling.kriging.covariance import Scales
from xeof.filling.stages import Stage
from xeof.filling.tiles.geometry import Tiling


@dataclass(frozen=True, eq=False)
class Shift(Stage):
    """Adds a constant, which is too large to be missed."""

    kind: ClassVar[str] = "shift"
    amount: float

    @classmethod
    def fit(cls, cases, earlier):
        amount = 1 + float(np.concatenate([case.left for case in cases]).mean())
        return cls(amount), cls(amount).rehearse(cases)

    def predict(self, tile):
        return np.full_like(tile.residual, self.amount)

    @property
    def is_kept(self):
        return True

    def describe(self):
        return f"by {self.amount:.2f}"


def test_a_new_stage_is_fitted_saved_and_applied_with_no_other_change(monkeypatch, tmp_path):
    plain, (data, new) = result_of("fill"), data_of("fill")
    with monkeypatch.context() as patch:
        patch.setattr(methods, "FILL", replace(fitting.FILL, stages=[*fitting.FILL.stages, Shift]))
        result = data.eof.fill(3)
    back = reopened(result, tmp_path)
    (*_, shift), unit = back.fit.pipeline.stages[0], back.fit.pipeline.lowrank.units[0]
    assert shift.amount == result.fit.pipeline.stages[0][-1].amount != 1
    assert f"by {shift.amount:.2f}" in repr(back)
    added = shift.amount * unit * plain.was_filled
    xr.testing.assert_allclose(back.filled, plain.filled + added, rtol=0, atol=1e-3)
    assert back.validation.attrs["rmse"] > plain.validation.attrs["rmse"]

    applied, before = back.apply(new), plain.apply(new)
    xr.testing.assert_allclose(applied, result.apply(new))
    added = back.fit.single_images.value.stages[0][-1].amount * unit * before["was_filled"]
    xr.testing.assert_allclose(applied["filled"], before["filled"] + added, rtol=0, atol=1e-3)


CONSTANTS = {
    "kriging.covariance": {"SCALES": Scales((2, 5), (4,), (0, 3, 9)), "STRETCHES": (3,)},
    "kriging.stage": {"ITERATIONS": 1, "BACKGROUNDS": ("level",)},
    "stages": {"RIDGE": 3},
    "uncertainty.correlation_fit": {"LENGTHS": (5, 50), "MEMORIES": (2, 20), "LAGS": (0, 3)},
    "uncertainty.variance": {"UNTRIED": 0.5, "TERMS": {}, "LARGEST_RATIO": 2},
    "uncertainty.posterior": {"MOST_TERMS": 2},
    "new_images": {"IMAGE_NOISES": np.array([1.0])},
    "lowrank.cycles": {"HARMONICS": 1, "DECAY": 9},
    "lowrank.series": {"LEADING_MODES": 1},
    "calibration": {"DRIFT": 5, "FEW_IMAGES": 40},
    "lowrank.model": {"CELL_PENALTY": 20, "LONGEST_MEMORY": 0.1},
    "fitting": {"TILING": Tiling(side=4, span=9, longest_span=9, overlap=1)},
}


@pytest.mark.parametrize("field", [True, False])
def test_a_saved_model_depends_on_no_constant_in_the_code(field, monkeypatch, tmp_path):
    def answers():
        each = calls(xeof.open_result(tmp_path / "fit.nc"), *data_of("fill"))
        names = ["apply", "project", *["error", "propagate", "sample", "outliers"] * field]
        return {name: each[name]() for name in names}

    assert result_of("fill").fit.single_images.value.stages[0][0].is_kept
    result_of("fill").to_netcdf(tmp_path / "fit.nc", field=field)
    before = answers()
    for module, constants in CONSTANTS.items():
        for name, value in constants.items():
            monkeypatch.setattr(import_module(f"xeof.filling.{module}"), name, value)
    assert_same_answers(answers(), before)
