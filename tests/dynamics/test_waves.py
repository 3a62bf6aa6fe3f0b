"""`hilbert`, `extended` and `pop`, against xeofs, identities and a known wave."""

import tracemalloc
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from xeofs.single import POP, ExtendedEOF, HilbertEOF

import xeof
from tests.support.coupling import assert_same_modes, congruence
from tests.support.fields import ocean
from xeof.dynamics import scores
from xeof.dynamics.waves import analytic, lagged

METHODS = ["hilbert", "extended", "pop"]
FIELD = ocean(40, 7, 9, noise=0.3)
EXACT = {"use_coslat": True, "solver": "full"}


@cache
def wave():
    return xeof.datasets.travelling_wave(1500, (6, 16), damping_time=15)


def area(field):
    """The mean weight that xeofs gives a cell, where xeof's is 1."""
    return float(np.cos(np.deg2rad(field["lat"])).where(field[0].notnull()).mean())


@pytest.mark.parametrize("padding", [None, "exp"])
@pytest.mark.parametrize("field", [FIELD, ocean(61, 3, 5, noise=0.3)], ids=["wide", "long"])
def test_hilbert_is_that_of_xeofs(field, padding):
    theirs = HilbertEOF(4, padding=padding, **EXACT).fit(field, "time")
    ours = field.eof.hilbert(4, padding=padding)
    np.testing.assert_allclose(ours.variance * area(field), theirs.explained_variance(), 1e-6)
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-6)
    assert_same_modes(ours.vectors, theirs.components())
    assert_same_modes(ours.pcs, theirs.scores())


@pytest.mark.parametrize(("lags", "tau"), [(5, 1), (range(0, 15, 3), 3)])
def test_extended_is_that_of_xeofs(lags, tau):
    theirs = ExtendedEOF(4, tau, 5, **EXACT).fit(FIELD, "time")
    ours = FIELD.eof.extended(4, lags=lags)
    np.testing.assert_allclose(ours.variance * area(FIELD), theirs.explained_variance(), 1e-6)
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-6)
    assert_same_modes(ours.vectors, theirs.components().rename(embedding="lag"))
    assert_same_modes(ours.pcs, theirs.scores().reindex(time=FIELD["time"]))


def test_pop_is_that_of_xeofs():
    field = ocean(200, 4, 5, noise=0.3, land=False)[:, :2, :3].assign_coords(time=np.arange(200.0))
    theirs, ours = POP(6, use_pca=False, **EXACT).fit(field, "time"), field.eof.pop(6)
    forwards = (theirs.eigenvalues().imag > 0).values
    modes = theirs.damping_times()[forwards].sortby(lambda own: -own)["mode"].values
    np.testing.assert_allclose(ours.period, theirs.periods().sel(mode=modes), 1e-6)
    np.testing.assert_allclose(ours.damping_time, theirs.damping_times().sel(mode=modes), 1e-6)
    patterns = theirs.components().sel(mode=modes).assign_coords(mode=ours.period["mode"])
    assert_same_modes(ours.vectors, patterns.conj())


@pytest.mark.parametrize(("method", "n"), [("hilbert", 39), ("extended", 30)])
def test_all_modes_rebuild_the_field(method, n):
    result = getattr(xeof, method)(FIELD, n, detrend=True, standardize=True)
    xr.testing.assert_allclose(result.reconstruct(), FIELD, rtol=1e-9)


def test_the_padded_transform_and_its_adjoint_agree():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((50, 3)).cumsum(axis=0), rng.standard_normal((50, 3, 2)) @ [1, 1j]
    operator = analytic.Analytic.of(x, [slice(0, 2), slice(2, 25), slice(25, 50)])
    assert np.vdot(operator(x), y) == pytest.approx(np.vdot(x, operator.adjoint(y)))


def test_the_default_padding_mends_the_ends():
    time, x = xr.DataArray(np.arange(90), dims="time"), xr.DataArray(np.arange(24), dims="x")
    field = np.cos(2 * np.pi * (x / 12 - time / 16.4))
    errors = {
        padding: float(abs(field.eof.hilbert(1, padding=padding).pc_amplitude - 1).max())
        for padding in ("predict", "exp", None)
    }
    assert errors["predict"] < 0.1 < min(errors["exp"], errors[None])


def test_a_wave_under_clouds_is_found():
    data = wave()
    truth = data["amplitude"] * np.exp(1j * data["phase"])
    found, model = data["observed"].eof.hilbert(2), data["observed"].eof.pop(4)
    for result in (found, model):
        assert congruence(result.patterns[0], truth) > 0.98
        assert result.period[0] == pytest.approx(20, rel=0.05)
    assert model.damping_time[0] == pytest.approx(15, rel=0.2)
    np.testing.assert_allclose(
        model.damping_time[0], data["noisy"].eof.pop(4).damping_time[0], 0.05
    )
    assert model.period.attrs["units"] == "days"
    assert xr.corr(model.reconstruct(1), data["truth"]) > 0.98
    assert model.variance[0] == pytest.approx(
        model.reconstruct(1).eof.pca(2).variance.sum().item(), rel=1e-6
    )


def test_a_pair_of_extended_modes_is_one_oscillation():
    data = wave().isel(time=slice(200))
    result = data["noisy"].eof.extended(2)
    assert result.pairs == ((1, 2),)
    np.testing.assert_allclose(result.period, 20, 0.1)
    assert xr.corr(result.reconstruct(modes=result.pairs[0], mean=False), data["truth"]) > 0.9


def test_amplitudes_and_phases_give_the_mode():
    own = FIELD.eof.hilbert(2)
    mode = own.pc_amplitude * own.amplitude * np.cos(own.pc_phase - own.phase)
    expected = mode.sel(mode=2, drop=True).transpose(*FIELD.dims)
    xr.testing.assert_allclose(own.reconstruct(modes=2, mean=False), expected)


def test_pop_projects_its_own_field_and_skips_empty_images():
    field = wave()["noisy"][:200].copy()
    field[5::7] = np.nan
    result = field.eof.pop(4)
    xr.testing.assert_allclose(result.project(field), result.pcs)
    xr.testing.assert_allclose(result.period, field.dropna("time", how="all").eof.pop(4).period)


def test_hilbert_fills_an_empty_image_from_its_neighbours():
    field = wave()["noisy"][:100].copy()
    field[[0, 50]] = np.nan
    pc = field.eof.hilbert(1).pcs[:, 0]
    assert pc[0].isnull()
    assert abs(pc[50] - pc[[49, 51]].mean()) < 0.2 * abs(pc[50])


@pytest.mark.parametrize("method", METHODS)
def test_nothing_reaches_across_members(method):
    """Were they joined, a mirror image would change the modes."""
    one = FIELD - FIELD.mean("time")
    pooled = xr.concat([one, -one], "member")
    found = getattr(xeof, method)(pooled, 4, dim=("member", "time"))
    alone = getattr(xeof, method)(one, 4)
    xr.testing.assert_allclose(found.pcs[0], -found.pcs[1])
    if method != "extended":  # Its windows are centred on all members.
        xr.testing.assert_allclose(found.vectors, alone.vectors)
    np.testing.assert_array_equal(found.pcs[0].isnull(), alone.pcs.isnull())


@pytest.mark.parametrize("method", METHODS)
def test_storage_does_not_matter(method):
    data = xr.Dataset({"a": FIELD, "b": FIELD[:, ::2].rename(lat="y") ** 2})
    other = data.isel(time=slice(None, None, -1)).transpose("lon", ...).chunk(time=9, lon=4)
    expected, found = (getattr(xeof, method)(own, 4) for own in (data, other))
    xr.testing.assert_allclose(found.patterns, expected.patterns, check_dim_order=False)
    assert found.reconstruct()["a"].chunks


@pytest.mark.parametrize("method", ["hilbert", "extended"])
def test_the_solvers_for_long_records_agree(method, monkeypatch):
    field = ocean(100, 10, 12, noise=0.0)
    expected = getattr(xeof, method)(field + 0.1 * ocean(100, 10, 12, 60, 0, 1), 2)
    monkeypatch.setattr(analytic, "DENSE_SIZE", 10)
    monkeypatch.setattr(lagged, "DENSE_SIZE", 10)
    monkeypatch.setattr(scores, "EXACT_SIZE", 10)
    monkeypatch.setattr(scores, "SKETCH_SIZE", 70)
    found = getattr(xeof, method)(field + 0.1 * ocean(100, 10, 12, 60, 0, 1), 2)
    xr.testing.assert_allclose(found.patterns, expected.patterns, atol=1e-6)
    xr.testing.assert_allclose(found.variance_fraction, expected.variance_fraction)


def test_extended_holds_no_lagged_copy():
    field = xr.DataArray(np.random.default_rng(0).random((200, 8000)), dims=("time", "x"))
    tracemalloc.start()
    field.eof.extended(2, lags=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * field.nbytes


@pytest.mark.parametrize(
    ("time", "step", "units"),
    [
        (xr.date_range("2000", periods=40, freq="MS", calendar="360_day"), 30, "days"),
        (np.arange(40) * np.timedelta64(6, "h"), 0.25, "days"),
        (xr.Variable("time", np.arange(40) * 0.5, {"units": "s"}), 0.5, "s"),
    ],
)
def test_periods_are_in_units_of_time(time, step, units):
    period = FIELD.assign_coords(time=time).eof.pop(4).period
    np.testing.assert_allclose(period, step * FIELD.drop_vars("time").eof.pop(4).period)
    assert period.attrs["units"] == units


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: FIELD.assign_coords(time=np.arange(40) ** 1.5).eof.pop(4), "resample"),
        (lambda: FIELD[np.arange(40) % 4 > 0].eof.hilbert(), "needs even time steps"),
        (lambda: FIELD.drop_vars("time").rename(time="member").eof.pop(dim="member"), "no order"),
        (lambda: FIELD.eof.extended(lags=40), "as in lags=10"),
        (lambda: FIELD.eof.extended(lags=[1, 2]), "rise from 0"),
        (lambda: FIELD.eof.extended(35), r"extended\(n=3\)"),
        (lambda: FIELD.eof.hilbert(padding="mirror"), "'exp' or None"),
        (lambda: (FIELD[0] * FIELD[:, 3, 3]).eof.pop(2), "no oscillation"),
        (lambda: FIELD.eof.hilbert(2).reconstruct(1, modes=1), "not both"),
    ],
)
def test_bad_input_is_refused_with_advice(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_a_phase_diagram_draws_the_pcs():
    pcs, signal = FIELD.eof.pca(3).pcs, FIELD.eof.hilbert(1)
    ax, other = xeof.plots.phase_diagram(pcs, [3, 1]), xeof.plots.phase_diagram(signal)
    plt.close("all")
    np.testing.assert_allclose(ax.collections[0].get_offsets(), pcs.sel(mode=[3, 1]))
    np.testing.assert_allclose(other.collections[0].get_offsets() @ [1, 1j], signal.pcs[:, 0])
