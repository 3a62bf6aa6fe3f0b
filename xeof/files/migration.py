"""Bring the manifest of an earlier format up to date. The variables stay as they are.

Format 1 left many numbers of a model to constants in the code. Here they are written out as they
then were, so nothing in this file may be imported from elsewhere, or changed.
"""

from collections.abc import Mapping
from typing import Any

import xarray as xr

Json = dict[str, Any]

TILING_1 = dict(
    side=112,
    unrelated_cells=1024,
    span=72,
    longest_span=256,
    overlap=24,
    even_within=0.1,
    fewest_places=2**62,
    most_nodes=4,
)
SCALES_1 = {
    "memories": [1e-3, 1, 3, 10, 30, 300],
    "durations": [1.2, 3, 8],
    "lengths": [0, 0.7, 1.2, 2, 3.5, 6, 11, 20, 40, 80],
}
SCHEDULE_1 = dict(first_noise=0.01, last_noise=2.0, pace=0.75, momentum=0.5, level_gain=0.02)
SCHEDULE_1 |= dict(safe_momentum=0.5, bold_iterations=1, first_power=1, last_power=0)
KRIGING_1 = dict(
    reach_steps=6, reach_cells=12, least_density=0.005, basin_share=0.1, basin_cells=16
)
MIXTURE_1 = {"memories": [1e-3, 1, 3, 10, 1e12], "lengths": [1e-3, 1, 2, 4, 8, 16, 1e12]}
WIDTHS_1 = dict(near=1, wide=3, far=9, recent=1, lately=2, long_ago=4)
PRIORS_1 = dict(cell_prior=0.02, local_prior=0.03, clear_image=200.0)
FEATURES_1 = (
    *("void near", "void wide", "void far", "void recently", "void wide and recently"),
    *("void far and long", "void always", "residuals of the cell", "residuals nearby"),
    *("residuals lately", "unknown modes", "modes"),
)
"""The order in which format 1 kept the slopes of the error model."""


class _Format1:
    """One flat dictionary of settings. A member's variable ended in a suffix, or was absent."""

    def __init__(self, settings: Json, dataset: xr.Dataset) -> None:
        self.settings, self.held, self.dataset = settings, set(dataset.data_vars), dataset
        listed = settings["variables"]
        pairs = [(v["name"], v["suffix"]) if isinstance(v, dict) else v for v in listed]
        self.names, self.suffixes = zip(*pairs, strict=True)

    def each(self, name: str) -> list[str]:
        return [name + suffix for suffix in self.suffixes]

    def some(self, name: str) -> list[str | None]:
        return [own if own in self.held else None for own in self.each(name)]

    def take(self, settings: str = "", shared: str = "", each: str = "") -> Json:
        """Fields that keep their names: settings, variables, and variables with a suffix."""
        kept = {name: self.settings[name] for name in settings.split()}
        return kept | {n: n for n in shared.split()} | {n: self.each(n) for n in each.split()}

    def layout(self, dims: Any = None, weights: Any = None) -> Json:
        labels = {"names": self.names, "is_dataset": bool(self.suffixes[0])}
        if dims is None:
            return labels
        keys = ("dims", "attrs", "dtype", "log")
        parts: list[Json] = [
            {key: own[key] for key in keys} | {"dropped": {}} for own in self.settings["variables"]
        ]
        return labels | {
            "sample_dims": dims,
            "infers_dates": False,
            "parts": parts,
            "weights": weights,
        }

    def modes(self, vectors: str, rotation: Json | None) -> Json:
        modes = self.take("total_variance", "pcs scores variance variance_fraction", "patterns")
        rotation = rotation and {"power": None, "matrix": "rotation", **rotation}
        return modes | {"vectors": self.each(vectors), "rotation": rotation}

    def removals(self, **changed: Any) -> list[Json]:
        removal = self.take("center standardize anomaly base_period trend_origin") | changed
        return [removal | {"global_mean": False, "band": None}] * len(self.names)

    def eofs(self) -> Json:
        old = self.settings
        kept = {
            "mean": not old["anomaly"] or (old["base_period"] and old["center"]),
            "climatology": old["anomaly"],
            "trend": old["trend_origin"] is not None,
        }
        terms: Json = {
            name: self.each(name) if on else self.some(name) for name, on in kept.items()
        }
        terms["global_weight"] = None
        return {
            "layout": self.layout(self.settings["sample_dims"], self.each("cell_weight")),
            "modes": self.modes("vectors", self.settings.get("rotation")),
            "method": {"kind": self.settings["method"]},
            "removed": terms | self.take(each="cell_scale") | {"removals": self.removals()},
            "analysis_mask": self.some("analysis_mask"),
        }

    def filled(self) -> Json:
        old = self.settings
        chosen, lessons = old["validation"], old["calibration"]
        smoothing = None if chosen["time_filter"] < 0 else chosen["time_filter"]
        method = {"kind": "filling", "recipe": old["method"], "rank": chosen["n"], "gains": []}
        lowrank = self.take("n_fixed units") | {
            "series": "fill_series",
            "cycles": {"annual": 0, "daily": 0, "covariance": []},
            "variances": [1.0] * (self.dataset["fill_series"].shape[-1] - old["n_fixed"]),
            "maps": self.each("fill_maps"),
            "weight": self.each("fill_weight"),
            "removals": self.removals(center=True, base_period=None, anomaly=old["model_anomaly"]),
        }
        field = self.take(each="filled was_filled") | {
            "held_out": self.each("validation_mask"),
            "error": self.each("error"),
        }
        return (
            self.eofs()
            | self.take(each="observed_fraction")
            | {
                "method": method | {"shrinkage": chosen["shrinkage"], "smoothing": smoothing},
                "pipeline": {
                    "lowrank": lowrank,
                    "stages": self.stages(lessons["stages"]),
                    "bounds": old["bounds"],
                    "tiling": TILING_1,
                },
                "extensions": [None] * len(self.names),
                "validation": self.report(chosen),
                "min_coverage": [old["min_coverage"]] * len(self.names),
                "error_correlation": [
                    _correlation(own, [float(name == other) for other in self.names])
                    for name, own in zip(self.names, lessons["correlation"], strict=True)
                ],
                "single_images": {
                    "noise": lessons["image_noise"],
                    "stages": self.stages(lessons["image_stages"]),
                    "posterior": None,
                    "errors": [_error_model(*own) for own in lessons["image_variance"]],
                },
                "field": field if any(self.some("filled") + self.some("was_filled")) else None,
            }
        )

    def stages(self, by_variable: list[list[Json]]) -> list[list[Json]]:
        return [
            [
                KRIGING_1
                | {
                    "kind": "kriging",
                    "gain": None,
                    "screen_cells": 1.5,
                    "terms": list(map(_term, terms)),
                }
            ]
            if self.settings["method"] == "fill"
            else []
            for terms in by_variable
        ]

    def report(self, chosen: Json) -> Json:
        keys = ("rmse", "points", "eof_rmse", "holdout_rmse")
        return {name: f"validation_{name}" for name in ("n", "shrinkage", "time_filter")} | {
            "rmse": self.each("validation_rmse"),
            "trial": chosen["trial"],
            "holdouts": chosen["holdouts"],
            "converged": bool(chosen["converged"]),
            "scores": [{key: chosen.get(key + own) for key in keys} for own in self.suffixes],
        }

    def curves(self) -> Json:
        names = {"basis_knots", "basis_splines"}
        splines = {name: name if names & self.held else None for name in names}
        each = "smoothed_coefficients mean mean_coefficients"
        return (
            splines
            | self.take("domain reason reports", "basis_roughness", each)
            | {
                "layout": self.layout([self.settings["dim"]], ["curve_weight"] * len(self.names)),
                "n_unlabelled": self.settings.get("n_unlabelled", 0),
            }
        )

    def fpca(self) -> Json:
        # The number of harmonics that were turned was not kept.
        rotation = {"method": "varimax", "n": 0} if "rotation" in self.held else None
        each = "harmonics_coefficients patterns_coefficients gap_model"
        own = self.take("scale harmonic_smoothing", "basis_points", each)
        return self.curves() | own | {"modes": self.modes("harmonics", rotation)}

    def fanova(self) -> Json:
        return self.curves() | self.take(
            "groups p_value n_units blocked",
            "shuffled_f curve_group group_size",
            "effects effects_coefficients effects_error fitted fitted_coefficients f r_squared",
        )

    def significance(self) -> Json:
        old = self.settings
        tested = self.take("", "p_value significant tested_fraction null_fraction")
        resampled = self.take(
            "block", "variance_interval fraction_interval congruence", "pattern_interval"
        )
        north = "variance variance_fraction effective_samples north_error separated"
        return self.take("method alpha cells gappy", f"{north} observed_variance_fraction") | {
            "layout": self.layout(),
            "sign_flips": tested | {"count": old["permutations"]} if old["permutations"] else None,
            "bootstrap": resampled | {"count": old["resamples"]} if old["resamples"] else None,
        }


def _term(old: Json) -> Json:
    covariance = {"weights": old["variances"], "stretch": old["stretch"], "nugget": 1e-4}
    return old | {
        "covariance": covariance | {"scales": SCALES_1},
        "power": 1,
        "cap": None,
        "schedule": SCHEDULE_1 | {"iterations": old["iterations"]},
    }


def _error_model(typical: float, floors: list[Any], fitted: list[float], _same: Any) -> Json:
    """One regression, or the variance of an empty image where that is larger."""
    intercept, *slopes = fitted
    terms = [
        {"intercept": intercept, "slopes": dict(zip(FEATURES_1, slopes, strict=False))},
        {"intercept": 0.0, "slopes": {"empty image": 1.0}},
    ]
    least = {name: end for name, end in zip(FEATURES_1, floors, strict=False) if end is not None}
    features = WIDTHS_1 | PRIORS_1 | {"typical": typical}
    variance = {"features": features, "terms": terms, "least": least, "summed": False}
    return {"variance": variance, "maps": None}


def _correlation(weights: list[Any], variables: list[float]) -> Json:
    regimes = {
        name: {"broad": MIXTURE_1 | {"weights": own}, "fine": None, "odds": 0, "power": 0}
        for name, own in zip(("clouds", "empty"), weights, strict=True)
    }
    return regimes | {"layers": None, "seams": None, "variables": variables, "nearly_empty": 0.03}


def _from_1(manifest: Mapping[str, Any], dataset: xr.Dataset) -> Json:
    old = _Format1(manifest["settings"], dataset)
    kinds = (old.eofs, old.filled, old.fpca, old.fanova, old.significance)
    record = {own.__name__: own for own in kinds}[manifest["kind"]]() | {"kind": manifest["kind"]}
    return {**manifest, "record": record, "sizes": {}, "renamed": {}}


def _as_it_is(manifest: Json, dataset: xr.Dataset) -> Json:
    """Formats 3 and 4 only add fields, whose defaults say that a result has no such part."""
    return manifest


STEPS = [_from_1, _as_it_is, _as_it_is]
"""Step i takes the manifest of version i + 1 to that of the next."""
