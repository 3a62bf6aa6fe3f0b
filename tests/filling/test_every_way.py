"""Each stage works on a Dataset on dask, is saved whole, and acts on new images."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support import weather
from tests.support.fields import cloudy, eddies, rmse
from xeof.filling.kriging.stage import Kriging
from xeof.records import Later

NEW = 6
FIELDS = {
    "flow": lambda: weather.drifting((20, 32, 36)),
    "regions": lambda: weather.two_regimes((20, 30, 76)),
    "coasts": lambda: weather.peninsula((26, 40, 40)),
    "levels": lambda: weather.deep_eddies((20, 16, 20)),
    "lagged": lambda: weather.relays((400 + NEW, 3, 4)),
    "square roots": lambda: np.exp(
        1.2 * weather.labelled(weather.smooth(np.random.default_rng(0), (24, 24, 28), (1, 2, 2)))
    ),
    "without outliers": lambda: eddies(24, 24, 28),
    "local patterns": lambda: weather.valleys((100, 20, 22)),
    "scales": lambda: weather.noisy_maps((60, 20, 24)),
}
NEED_A_HISTORY = ("flow", "lagged")


def observed_of(kind, truth):
    """With a second variable, on another grid. Each level has gaps of its own."""
    seen = weather.with_thin_cloud(truth) if kind == "without outliers" else truth
    if "depth" in seen.dims:
        seen = xr.concat([cloudy(own, seed=n) for n, own in enumerate(seen)], "depth")
    else:
        seen = cloudy(seen)
    buoys = np.random.default_rng(0).standard_normal((seen.sizes["time"], 3))
    return xr.Dataset({"field": seen, "buoys": (("time", "buoy"), buoys)}).chunk(time=7)


def without(kind, stages):
    """The stages of the first variable, less that one or with its kriging made plain."""
    plain = {"square roots": {"power": 1.0}, "without outliers": {"cap": None}}.get(kind, {})
    first = [
        replace(own, terms=[replace(term, **plain) for term in own.terms])
        if isinstance(own, Kriging)
        else own
        for own in stages[0]
        if kind not in own.kind
    ]
    return first, *stages[1:]


def lacking(kind, model):
    alone = model.fit.single_images.value
    history = replace(alone.history.value, stages=without(kind, alone.history.value.stages))
    alone = replace(alone, stages=without(kind, alone.stages), history=Later.known(history))
    return type(model)(replace(model.fit, single_images=Later.known(alone)))


@pytest.mark.parametrize("kind", FIELDS)
def test_a_stage_lowers_the_error_of_new_images(kind, tmp_path):
    truth = FIELDS[kind]()
    observed = observed_of(kind, truth)
    new, gaps = observed.isel(time=slice(-NEW, None)), truth.where(observed["field"].isnull())
    result = xeof.fill(observed.isel(time=slice(-NEW)))
    assert result.filled["field"].chunks
    kept = [own for own in result.fit.pipeline.stages[0] if own.is_kept]
    assert any(kind in own.kind + own.describe() for own in kept)

    result.to_netcdf(tmp_path / "model.nc", field=False)
    model = xeof.open_result(tmp_path / "model.nc")
    assert repr(model) == repr(result)
    for history in [observed] + [None] * (kind not in NEED_A_HISTORY):
        found, other = (
            own.apply(new, history=history)["field"] for own in (model, lacking(kind, model))
        )
        assert found.chunks and rmse(found, gaps) < 0.98 * rmse(other, gaps)
        xr.testing.assert_allclose(
            found, result.apply(new.compute(), history=history)["field"], atol=1e-4
        )
