"""Helper fields and several sensors, each beside the route that one would take by hand."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xeof
from benchmarks.common import cloudy_field, rmse, shared, table
from benchmarks.synthetic import smooth_noise


def middle(folder, name, *shape):
    """A box of that shape from the middle of a real record."""
    case = xr.load_dataset(shared(folder, f"{name}.nc"))
    sizes = zip(case["observed"].sizes.items(), shape, strict=False)
    return case.isel({dim: slice((n - own) // 2, (n + own) // 2) for (dim, n), own in sizes})


def complete(*box):
    """A real field that was complete before it was hidden under synthetic clouds."""
    case = middle(*box)
    return case["observed"].fillna(case["withheld"])


def turbulence(seed=0):
    """Eddies of three sizes, which no few modes hold."""
    like, rng = cloudy_field(60, 32, 32)["truth"], np.random.default_rng(seed)
    scales = {(8, 10, 10): 1, (3, 4, 4): 0.5, (1.5, 1.5, 1.5): 0.2}
    eddies = sum(size * smooth_noise(rng, like.shape, own) for own, size in scales.items())
    return like.mean("time") + like.copy(data=eddies)


FIELDS = {
    "40 modes": lambda: cloudy_field(70, 32, 32)["truth"],
    "eddies": turbulence,
    "`uk_t2m`": lambda: complete("holdout", "uk_t2m", 70, 32, 32),
    "`agulhas_current`": lambda: complete("wider", "agulhas_current", 70, 32, 32),
}
KINDS = {
    "40 modes": ["exact", "lasting errors"],
    "eddies": ["lasting errors", "daily errors"],
    "`uk_t2m`": ["exact", "lasting errors", "pure noise"],
    "`agulhas_current`": ["exact", "daily errors", "pure noise"],
}
COMPANIONS = {"europe_slp": (), "argentina_lst": (172, 32, 32)}


def spread_of(truth):
    return float((truth - truth.mean("time")).std())


def coarse_helper(truth, kind, rng):
    """Four times coarser: as it is, with errors that last for days, or with new ones each day."""
    helper = truth.coarsen(dict.fromkeys(truth.dims[1:], 4), boundary="trim").mean()
    scales = {"exact": None, "lasting errors": (6, 2, 2), "daily errors": (0, 1, 1)}[kind]
    if scales is not None:
        helper = helper + 0.3 * spread_of(truth) * smooth_noise(rng, helper.shape, scales) + 0.5
    return helper


def by_hand(helper, like):
    """Linear interpolation, with the nearest values on land and beyond the edges."""
    for dim in like.dims[1:]:
        helper = helper.sortby(dim).interpolate_na(dim, "nearest", fill_value="extrapolate")
    places = {dim: like[dim] for dim in like.dims[1:]}
    return helper.interp(places, kwargs={"fill_value": None}).astype(like.dtype)


def with_outage(truth, rng):
    """Noisy observations under clouds with a tenth of the record missing, and where those are."""
    truth = truth.transpose("time", ...)
    step, size = xr.DataArray(np.arange(len(truth)), dims="time"), len(truth)
    outage = (step >= size // 2) & (step < size // 2 + size // 10)
    clouds = xeof.datasets.clouds(truth, 0.5, seed=rng.integers(1000)) & ~outage
    noisy = truth + 0.05 * spread_of(truth) * rng.standard_normal(truth.shape, "f4")
    return noisy, noisy.where(~clouds & ~outage), (clouds, outage)


def covered(result, truth, where=True):
    miss = abs(result.filled - truth).where(where)
    return float((miss <= 1.96 * result.error).sum() / miss.count())


def helper_rows(name, seed=0):
    rng = np.random.default_rng(seed)
    truth = FIELDS[name]().transpose("time", ...)
    noisy, observed, gaps = with_outage(truth, rng)
    plain = observed.eof.fill().filled
    for kind in KINDS[name]:
        helper = coarse_helper(truth, "exact" if kind == "pure noise" else kind, rng)
        if kind == "pure noise":
            helper = helper.copy(data=spread_of(truth) * smooth_noise(rng, helper.shape, (3, 1, 1)))
        fine, result = by_hand(helper, truth), observed.eof.fill(background=helper)
        fills = plain, (observed - fine).eof.fill().filled + fine, result.filled
        errors = [rmse(own.where(where), noisy) for where in gaps for own in fills]
        yield name, kind, *errors, *(covered(result, noisy, where) for where in gaps)


def analyses(observed, filled):
    """An earlier fill, a Gaussian smoother in space and time, and a daily update of yesterday."""
    mean, seen = observed.mean("time"), observed.notnull().values.astype(float)
    values, days = (observed - mean).fillna(0).values, [0]
    total, weight = (gaussian_filter(own, (1, 1.5, 1.5)) for own in (values, seen))
    for image, shown in zip(values, seen, strict=True):
        news, share = (gaussian_filter(own, 1.5) for own in ((image - days[-1]) * shown, shown))
        days.append(days[-1] + news / (share + 0.1))
    each = {"Smoother": total / (weight + 1e-3), "Daily update": days[1:]}
    return {"Earlier fill": filled} | {k: observed.copy(data=own) + mean for k, own in each.items()}


def analysis_rows(name, seed=0):
    truth = FIELDS[name]().transpose("time", ...)[:40, :16, :20]
    noisy, observed, _ = with_outage(truth, np.random.default_rng(seed))
    plain, gaps = observed.eof.fill(), observed.isnull()
    yield name, "None", "", "", rmse(plain.filled.where(gaps), noisy), covered(plain, noisy, gaps)
    for kind, analysis in analyses(observed, plain.filled).items():
        for size in (1, 2, 4):
            helper = analysis.coarsen(dict.fromkeys(truth.dims[1:], size)).mean()
            result = observed.eof.fill(background=helper)
            found, error = "seems made" in repr(result), rmse(result.filled.where(gaps), noisy)
            yield name, kind, size, str(found), error, covered(result, noisy, gaps)


def companion_row(name):
    case = middle("wider", name, *COMPANIONS[name])
    observed, helper, withheld = case["observed"], case["companion"], case["withheld"]
    anomalies = [own - own.where(observed.notnull()).mean("time") for own in (observed, helper)]
    guess = helper * float((anomalies[0] * anomalies[1]).mean() / (anomalies[1] ** 2).mean())
    result = observed.eof.fill(background=helper)
    fills = observed.eof.fill().filled, (observed - guess).eof.fill().filled + guess, result.filled
    return name, *(rmse(own, withheld) for own in fills), covered(result, withheld)


def sensor_row(name, seed=0):
    """The second sensor is biased and eight times as noisy. Each has clouds of its own."""
    truth, rng = FIELDS[name](), np.random.default_rng(seed)
    size = spread_of(truth)
    bias, noises = 0.4 * size, np.array([0.05, 0.4]) * size
    first, second = (
        (truth + shift + noise * rng.standard_normal(truth.shape))
        .astype("f4")
        .where(~xeof.datasets.clouds(truth, 0.5, seed=rng.integers(1000)))
        for shift, noise in zip((0, bias), noises, strict=True)
    )
    result = xr.concat([first, second], "sensor").eof.fill(merge="sensor")
    fills = (
        first.eof.fill().filled,
        first.fillna(second - (second - first).mean()).eof.fill().filled,
        result.filled,
    )
    gaps, found = first.isnull() & second.isnull(), result.sensors
    ratios = [float(found["bias"][1] / bias), *map(float, found["noise"] / noises)]
    errors = [rmse(own.where(where), truth) for where in (True, gaps) for own in fills]
    return name, *errors, *ratios, covered(result, truth, ~gaps), covered(result, truth, gaps)


def main():
    routes = ["alone", "by hand", "`background`"]
    header = [f"{where}: {route}" for where in ("Clouds", "Outage") for route in routes]
    rows = (row for name in FIELDS for row in helper_rows(name))
    table("A coarse helper", ["Field", "Helper", *header, "Covered", "In the outage"], rows)
    rows = map(companion_row, COMPANIONS)
    table("Real helpers", ["Record", *routes, "Covered"], rows)
    rows = (row for name in FIELDS for row in analysis_rows(name))
    header = ["Field", "Helper", "Coarser by", "Found", "Error", "Covered"]
    table("Helpers made from the observations", header, rows)
    routes = ["first alone", "by hand", "`merge`"]
    header = [f"{where}: {route}" for where in ("All", "Gaps") for route in routes]
    header += ["Bias", "Noise 1", "Noise 2", "Covered: seen", "Covered: gaps"]
    table("Two sensors", ["Field", *header], map(sensor_row, FIELDS))
