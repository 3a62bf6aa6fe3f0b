"""The kriging's solver, and the short cuts that make it fast."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from tests.support.fields import rmse
from xeof.filling.kriging import covariance as covariances
from xeof.filling.kriging.covariance import fit_covariance
from xeof.filling.kriging.solver import Schedule, krige
from xeof.filling.kriging.stage import Kriging, Stacking, first_term
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile, along, gaussian


def smooth_field(shape, widths, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    values = gaussian_filter(rng.standard_normal(shape), widths)
    return (values / values.std() + noise * rng.standard_normal(shape)).astype("f4")


def tile_of(residual, valid=None, positions=None):
    times, ny, nx = residual.shape
    valid = np.ones((ny, nx), bool) if valid is None else valid
    series, maps = np.ones((times, 1), "f4"), np.zeros((ny, nx, 1), "f4")
    positions = positions or tuple(map(np.arange, residual.shape))
    return Tile(np.where(valid, residual, np.nan), series, maps, 1, valid, positions)


def held_tile(seed, shape=(12, 30, 30)):
    truth = smooth_field(shape, (1, 3, 3), seed, 0.05)
    held = smooth_field(shape, (0, 4, 4), seed + 100) > 0
    cells = np.arange(truth[0].size).reshape(shape[1:])
    tile = tile_of(np.where(held, np.nan, truth))
    return HeldTile(tile, held, truth[held], 0, np.arange(len(truth)), cells)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_more_iterations_come_nearer_in_large_holes_of_a_smooth_field(noise):
    truth = smooth_field((10, 64, 64), (1, 8, 8), 0, noise)
    seen = smooth_field(truth.shape, (0, 6, 6), 1) > 0
    positions = tuple(map(np.arange, truth.shape))
    covariance = fit_covariance([(np.where(seen, truth, np.nan), positions)])
    *found, limit = (
        krige(truth * seen, seen.astype("f4"), positions, covariance, Schedule(count))
        for count in (16, 30, 44, 100, 400)
    )
    distances = [rmse(own, limit) for own in found]
    assert distances == sorted(distances, reverse=True)
    assert distances[-1] < distances[0] / 3


@pytest.mark.parametrize(("steps", "cells"), [(1, 0), (0, 1), (2, 3), (4, 27)])
def test_smoothing_by_bands_is_the_whole_product(steps, cells):
    rng = np.random.default_rng(0)
    values = rng.random((70, 66, 101), "f4")
    positions = tuple(np.cumsum(rng.choice([1, 1, 1, 3, 1e6], size)) for size in values.shape)
    expected = values
    for axis, width in enumerate((steps, cells, cells)):
        if width:
            weights = gaussian(positions[axis], width)
            expected = along(weights / weights.sum(axis=1, keepdims=True), expected, axis)
    found = tile_of(values, positions=positions).smooth(values, steps, cells)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_covariance_does_not_depend_on_how_differences_are_batched(monkeypatch):
    tile = held_tile(0).tile
    together = fit_covariance([(tile.residual, tile.positions)])
    monkeypatch.setattr(covariances, "CACHED_VALUES", 1)
    apart = fit_covariance([(tile.residual, tile.positions)])
    np.testing.assert_allclose(together.weights, apart.weights, atol=1e-4)


def test_land_beyond_the_margin_has_no_effect():
    sea, valid = held_tile(0).tile.residual, np.zeros((50, 60), bool)
    valid[5:35, 20:50] = True
    tile = tile_of(np.pad(sea, [(0, 0), (5, 15), (20, 10)]), valid)
    kriging, box = Kriging([first_term([tile], "modes", 1, False)]), np.s_[:, 1:40, 10:55]
    np.testing.assert_allclose(kriging.predict(tile)[box], kriging.predict(tile.part(box)), 0, 1e-5)


@pytest.mark.parametrize(("size", "count"), [(10**6, 2), (10**7, 1)])
def test_a_term_that_adds_nothing_is_dropped_on_a_large_field(size, count):
    cases = [replace(held_tile(0), size=size)]
    term = first_term([cases[0].tile], "modes", 1, False)
    both = Stacking.of([term, replace(term, background="baseline")], cases)
    assert (both.weights > 0.3).all() and len(both.needed().terms) == count


def test_iterations_that_were_tried_on_some_tiles_are_run_on_all():
    cases = [held_tile(seed) for seed in range(6)]
    term = first_term([case.tile for case in cases], "modes", 1, False)
    found = Stacking.of([replace(term, schedule=Schedule(3))], cases).converged()
    assert found.terms[0].schedule.iterations > 16
    np.testing.assert_array_equal(found.fields, Stacking.of(found.terms, cases).fields)
