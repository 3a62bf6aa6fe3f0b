"""Rotation and significance on synthetic fields: tables of docs/analysis.md."""

import contextlib
import io
import warnings

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, table, timed
from benchmarks.synthetic import clouds, smooth_noise
from tests.support.noise import SIZES, planted, red_noise, sized, thinned
from xeof.significance.spectrum import exact

SURROGATES = 19
"""The fewest that give a test at exactly the 5% level."""
RESAMPLES = 20


def beside_xeofs(field):
    header = ["task", "xeof (s)", "xeofs (s)", "times faster", "largest difference"]
    table("Ten modes beside xeofs", header, rotations_and_resamples(field))


def rotations_and_resamples(field):
    warnings.filterwarnings("ignore", module="xeofs")
    from xeofs.single import EOF, EOFRotator
    from xeofs.validation import EOFBootstrapper

    size = " x ".join(map(str, field.shape))
    result, model = field.eof.pca(10, weights=None), EOF(10, random_state=0).fit(field, "time")
    same = field.astype(np.float64)
    ours, theirs = same.eof.pca(10, weights=None), EOF(10, solver="full").fit(same, "time")
    for method, power in (("varimax", 1), ("promax", 4)):
        converged = EOFRotator(10, power, max_iter=10**5, rtol=1e-15).fit(theirs).components()
        vectors = ours.rotate(method).vectors
        signs = np.sign((vectors * converged).sum(vectors.dims[1:]))
        yield speeds(
            f"{method}, {size}",
            lambda method=method: result.rotate(method),
            lambda power=power: EOFRotator(10, power).fit(model),
            f"{float(abs(vectors * signs - converged).max()):.0e}",
        )
    yield speeds(
        f"{RESAMPLES} resamples, {size}",
        lambda: result.significance(permutations=0, resamples=RESAMPLES),
        lambda: EOFBootstrapper(RESAMPLES, seed=0).fit(model),
        "",
        repeats=1,
    )


def speeds(name, ours, theirs, difference, repeats=3):
    with contextlib.redirect_stderr(io.StringIO()):
        own, peer = timed(ours)[0], timed(theirs, repeats)[0]
    return name, own, peer, f"{peer / own:.1f}", difference


def default_calls():
    data = cloudy_field(365, 100, 100)
    for method, field in (("pca", data["truth"]), ("dineof", data["observed"])):
        for storage, stored in (("memory", field), ("dask", field.chunk(time=73))):
            result = getattr(xeof, method)(stored, 10)
            calls = (
                lambda r=result, f=stored: r.project(f),
                result.correlation,
                result.significance,
            )
            yield method, storage, *(timed(call, 1)[0] for call in calls)


def passes(result, seed):
    tests = result.significance(n=1, permutations=SURROGATES, resamples=0, seed=seed)
    return tests.n_significant


def passes_shifts(field, seed):
    """The usual test: each cell's series is shifted round a circle."""
    rng, values = np.random.default_rng(seed), (field - field.mean("time")).values
    times, area = np.arange(len(values))[:, None], np.ones(values.shape[1])
    shifts = [0 * area.astype(int), *rng.integers(len(times), size=(SURROGATES, len(area)))]
    shifted = (np.take_along_axis(values, (times + s) % len(times), axis=0) for s in shifts)
    observed, *null = (exact(own, area, None, 1).variance[0] for own in shifted)
    return observed > max(null)


def false_positives():
    def own(method, gaps, **options):
        fit = getattr(xeof, method)
        return lambda field, seed: passes(fit(thinned(field, gaps, seed), 2, **options), seed)

    def as_if_observed(field, seed):
        return passes(thinned(field, 0.5, seed).eof.dineof(2).filled.eof.pca(1), seed)

    small, wide = (100, 50, 0.7), (60, 600, 0.9)
    monthly = own("lseof", 0.5, anomaly="month")
    for name, test, noise, trials in (
        ("`pca`, complete", own("pca", 0), small, 300),
        ("`pca`, complete", own("pca", 0), wide, 300),
        ("`lseof`, half missing", own("lseof", 0.5), small, 300),
        ('`lseof`, half missing, `anomaly="month"`', monthly, small, 200),
        ("`dineof`, half missing", own("dineof", 0.5), small, 200),
        ("not xeof's way: circular shifts", passes_shifts, wide, 50),
        ("not xeof's way: a fill tested as if observed", as_if_observed, small, 20),
    ):
        rates = (
            np.mean([test(sized(red_noise(*noise, seed), kind), seed) for seed in range(trials)])
            for kind in SIZES
        )
        yield name, "{} x {}, {}".format(*noise), trials, *(f"{rate:.1%}" for rate in rates)


def coverage():
    def clouded(field, seed):
        return field.where(~xeof.datasets.clouds(field, 0.5, seed=seed))

    for method, gaps, hide, trials in (
        ("pca", "complete", lambda field, seed: field, 100),
        ("dineof", "half missing at random", thinned, 50),
        ("dineof", "half under clouds", clouded, 50),
        ("fill", "half under clouds", clouded, 50),
    ):
        inside = []
        for seed in range(trials):
            field, variance, patterns = planted(200, 30, seed=seed)
            result = getattr(xeof, method)(hide(field, seed=seed), 2)
            result = result.orient(xr.DataArray(patterns, dims=("mode", "x")))
            tests = result.significance(permutations=0, resamples=100, seed=seed)
            # Each cell's noise has variance 1, and `variance` holds it once for each mode.
            shares = variance / (variance.sum() + field.sizes["x"] - len(variance))
            limits = tests.variance_interval, tests.fraction_interval, tests.pattern_interval
            pairs = zip(limits, (variance, shares, patterns), strict=True)
            inside.append([((ends[0] < true) & (true < ends[1])).mean() for ends, true in pairs])
        yield f"`{method}`, {gaps}", trials, *(f"{s:.0%}" for s in np.mean(inside, 0))


def complete_variances(*cases):
    """Each case is a name, a complete field and the keywords of its fit."""
    members = ["variance 1", "share 1", "variances 2 and 3", "share 1 of `filled`"]
    header = ["field", "cloud", *members]
    table("A gap filler's variances over those of `pca`", header, variance_ratios(cases))


def variance_ratios(cases):
    for name, field, options in cases:
        true = field.eof.pca(3, **options)
        for cover in (0.3, 0.6, 0.8):
            ratios = []
            for seed, (fit, n) in enumerate(
                [(xeof.dineof, 3), (xeof.dineof, 0.99), (xeof.fill, 10)]
            ):
                hidden = clouds(np.random.default_rng(seed), *field.shape, cover)
                result = fit(field.where(~hidden), n, **options)
                variance = result.variance.values[:3] / true.variance.values
                shares = (
                    own.variance_fraction.values[0] / true.variance_fraction.values[0]
                    for own in (result, result.filled.eof.pca(1, **options))
                )
                ratios.append((variance[0], next(shares), variance[1:], next(shares)))
            spans = (f"{np.min(own):.2f} to {np.max(own):.2f}" for own in zip(*ratios, strict=True))
            yield name, f"{cover:.0%}", *spans


def synthetic_cases():
    rng = np.random.default_rng(10)
    for name, shape, widths, noise in (
        ("smooth", (150, 30, 30), (0, 4, 4), 0),
        ("noisy", (300, 10, 10), (0, 2, 2), 0.7),
        ("red", (120, 30, 30), (2, 4, 4), 0.4),
        ("many small eddies", (100, 40, 40), (0.7, 2, 2), 0.1),
        ("white noise", (100, 15, 15), 0, 0),
    ):
        values = smooth_noise(rng, shape, widths) + noise * rng.standard_normal(shape)
        field = xr.DataArray(values, {"time": np.arange(len(values))}, ("time", "y", "x"))
        yield "{}, {} x {} x {}".format(name, *shape), field, {}


def main():
    complete_variances(*synthetic_cases())
    table(
        "Red noise whose first mode is called significant at 5%",
        ["test", "times x cells, lag-one correlation", "trials", *SIZES],
        false_positives(),
    )
    table(
        "True values inside the 95% intervals, for two modes in red noise",
        ["fit", "trials", "variances", "shares", "pattern values"],
        coverage(),
    )
    truth = cloudy_field(365, 100, 100)["truth"]
    noise = np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    beside_xeofs(truth + 0.1 * float(truth.std()) * noise)
    table(
        "Default calls on ten modes of 365 x 100 x 100, in seconds",
        ["fit", "data in", "`project`", "`correlation`", "`significance`"],
        default_calls(),
    )
