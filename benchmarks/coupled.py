"""Coupled and propagating modes: beside xeofs, under clouds, and on unrelated fields."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, peak_bytes, table, timed
from tests.support.coupling import congruence, red_field, under_the_same_clouds

SHAPE, SEEDS, TRIALS = (500, 100, 150), 10, 300


def noisy(shape, seed=0):
    field = cloudy_field(*shape, seed)["truth"].astype(np.float64)
    return field + 0.1 * np.random.default_rng(seed).standard_normal(shape)


def contests(a, b, n=10, **solver):
    """For each method, xeofs's fit and ours."""
    from xeofs.cross import MCA
    from xeofs.single import ExtendedEOF, HilbertEOF

    options = {"use_coslat": True, "random_state": 0, **solver}
    whole = {"use_pca": False} if solver else {}
    return {
        "`mca`": (lambda: MCA(n, **whole, **options).fit(a, b, "time"), partial(xeof.mca, a, b, n)),
        "`hilbert`": (
            lambda: HilbertEOF(n, **options).fit(a, "time"),
            partial(xeof.hilbert, a, n, **({"padding": "exp"} if solver else {})),
        ),
        "`hilbert(padding=None)`": (
            lambda: HilbertEOF(n, padding=None, **options).fit(a, "time"),
            partial(xeof.hilbert, a, n, padding=None),
        ),
        "`extended(lags=10)`": (
            lambda: ExtendedEOF(n, tau=1, embedding=10, **options).fit(a, "time"),
            partial(xeof.extended, a, n, lags=10),
        ),
    }


def speeds():
    """The best of two runs of xeofs and of three of ours, after both have run on a small field."""
    a, b = noisy(SHAPE), noisy(SHAPE, 1)

    def rows():
        small = contests(a[:60, :10, :10], b[:60, :10, :10])
        for name, (theirs, ours) in contests(a, b).items():
            with warnings.catch_warnings(action="ignore"):
                for warm in small[name]:
                    warm()
                slow, fast = timed(theirs, 2)[0], timed(ours, 3)[0]
            yield name, slow, fast, slow / fast, peak_bytes(ours) / a.nbytes

    header = ["Ten modes", "xeofs (s)", "xeof (s)", "Times faster", "Memory over one field's size"]
    table(f"Complete fields of {' x '.join(map(str, SHAPE))}", header, rows())


def agreement():
    from xeofs.cross import CCA
    from xeofs.single import POP

    def difference(ours, theirs):
        return float(abs(ours.values / theirs.values - 1).max())

    def angle(ours, theirs):
        """The greatest distance between two unit vectors, once their phases agree."""
        theirs = theirs.rename({"embedding": "lag"} if "lag" in ours.dims else {})
        one, other = (
            np.nan_to_num(own.transpose(*ours.dims).values.reshape(len(ours), -1))
            for own in (ours, theirs)
        )
        one, other = (own / np.linalg.norm(own, axis=1, keepdims=True) for own in (one, other))
        turn = np.sign((one * other.conj()).sum(axis=1, keepdims=True))
        return float(np.linalg.norm(one - other * turn, axis=1).max())

    def rows():
        a, b = noisy((120, 20, 24)), noisy((120, 16, 18), 1)
        for name, calls in contests(a, b, solver="full").items():
            theirs, ours = (call() for call in calls)
            if name == "`mca`":
                shares = ours.squared_covariance_fraction, theirs.squared_covariance_fraction()
                maps = ours.left.vectors, theirs.components()[0]
            else:
                shares = ours.variance_fraction, theirs.explained_variance_ratio()
                maps = ours.vectors, theirs.components()
            yield (
                name.replace("`hilbert`", '`hilbert(padding="exp")`'),
                difference(*shares),
                angle(*maps),
            )
        a, b = (own[:, 8:11, 8:12].drop_vars("time") for own in (a, b))
        a, b = (own.assign_coords(time=range(120)) for own in (a, b))
        theirs = CCA(10, use_pca=False, solver="full").fit(a, b, "time")
        ours = xeof.cca(a, b, 10, n_pcs=12)
        errors = difference(ours.pc_correlation, xr.corr(*theirs.scores(), "time"))
        yield "`cca(n_pcs=12)`", errors, angle(ours.left.patterns, theirs.components()[0])
        theirs, ours = POP(12, use_pca=False).fit(a, "time"), xeof.pop(a, 12)
        times = theirs.damping_times()[theirs.eigenvalues().imag > 0].sortby(lambda own: -own)
        patterns = theirs.components().sel(mode=times["mode"]).conj()
        yield "`pop(12)`", difference(ours.damping_time, times), angle(ours.patterns, patterns)

    header = ["Call", "Shares, correlations or damping times", "Unit patterns"]
    table("The greatest relative difference from xeofs", header, rows())


def clouds():
    def scores(seed):
        wave = xeof.datasets.travelling_wave(2000, (16, 24), damping_time=30, noise=0.5, seed=seed)
        truth, observed = wave["amplitude"] * np.exp(1j * wave["phase"]), wave["observed"]
        model, complete = observed.eof.pop(4), wave["noisy"].eof.pop(4)
        coupled = [xeof.mca(f[:, :8], f[:, 8:], 1) for f in (observed, wave["noisy"])]
        return {
            "First Hilbert pattern: congruence": congruence(
                observed.eof.hilbert(1).patterns[0], truth
            ),
            "POP period over the true one": model.period[0] / 20,
            "POP damping time over the true one": model.damping_time[0] / 30,
            "The same with no clouds": complete.damping_time[0] / 30,
            "POP damping time over that with no clouds": (
                model.damping_time[0] / complete.damping_time[0]
            ),
            "MCA singular value over that with no clouds": (
                coupled[0].singular_values[0] / coupled[1].singular_values[0]
            ),
        }

    runs = [scores(seed) for seed in range(SEEDS)]
    columns = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    rows = (
        (name, *(f"{of(own):.3f}" for of in (np.min, np.median, np.max)))
        for name, own in columns.items()
    )
    table(f"A wave half under clouds, {SEEDS} seeds", ["", "Least", "Median", "Greatest"], rows)


def false_alarms():
    def rate(method, gappy, memory, **keywords):
        alarms = 0
        for seed in range(TRIALS):
            fields = [red_field(96, (8, 10), memory, [seed, side]) for side in (0, 1)]
            fields = under_the_same_clouds(fields, seed=seed) if gappy else fields
            alarms += bool(method(*fields, 1, seed=seed, **keywords).significant[0])
        return f"{alarms / TRIALS:.1%}"

    cases = [
        ("`mca`", xeof.mca, 0.7, {}),
        ('`mca(anomaly="month")`', xeof.mca, 0.9, {"anomaly": "month"}),
        ("`cca`", xeof.cca, 0.7, {}),
    ]
    rows = (
        (name, memory, *(rate(method, gappy, memory, **keywords) for gappy in (False, True)))
        for name, method, memory, keywords in cases
    )
    header = ["Call", "Lag-one correlation", "Complete", "The same clouds over half of both"]
    table(f"Unrelated fields called coupled at the 5% level, in {TRIALS} trials", header, rows)


def main():
    speeds()
    with warnings.catch_warnings(action="ignore"):
        agreement()
    clouds()
    false_alarms()
