"""How many spikes `outliers` finds at the cloud edges of synthetic fields, and its false alarms."""

import numpy as np

import xeof
from benchmarks.common import cloudy_field, table

SHAPES = ((120, 80, 80), (365, 60, 60), (365, 200, 200))


def outlier_rows():
    for shape in SHAPES:
        field = cloudy_field(*shape)
        clean = field["observed"]
        spread = float((clean - field["truth"]).std())
        gaps = clean.isnull().rolling(lat=3, lon=3, center=True, min_periods=1).max() > 0
        rng = np.random.default_rng(0)
        spikes = clean.notnull() & gaps & (rng.random(shape) < 0.01)
        mask = xeof.dineof(clean - 5 * spread * spikes).outliers()["mask"]
        shares = (float(mask.where(kind).mean()) for kind in (spikes, clean.notnull() & ~spikes))
        yield " x ".join(map(str, shape)), *shares


def main():
    table("Outliers", ["Field", "Spikes flagged", "Clean values flagged"], outlier_rows())
