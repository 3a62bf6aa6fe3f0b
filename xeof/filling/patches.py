"""Gather the patches on which a fill is rehearsed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xeof.engine import Array
from xeof.fields.baseline import Baseline
from xeof.fields.loading import Field
from xeof.filling import holdout
from xeof.filling.lattice import Lattice
from xeof.filling.lowrank.solver import sample_areas
from xeof.filling.lowrank.stage import Estimate
from xeof.filling.rehearsal import Case, Study, choose_patches


def gather_study(
    field: Field, estimate: Estimate, lattices: Sequence[Lattice], seed: int
) -> tuple[Study, Array]:
    """The study, and the columns of the field that it holds. Reads the blocks once."""
    varies = np.count_nonzero(estimate.maps[:, estimate.n_fixed :], axis=1) > 0
    columns = np.where(varies, np.arange(len(varies)), -1)[:, None]
    weight = field.count
    if not isinstance(estimate.held, str):
        weight = np.bincount(estimate.held[1], minlength=len(varies)) + 1e-6 * weight
    patches = [
        patch
        for number, own in enumerate(lattices)
        for patch in choose_patches(
            number, own.maps(columns, -1, np.intp)[..., 0], own.geometry, weight
        )
    ]
    sampled = estimate.sample.cells
    extra = np.setdiff1d(
        np.concatenate([[-1], *(p.cells.ravel() for p in patches)]), [-1, *sampled]
    )
    cells = np.concatenate([sampled, extra[np.argsort(field.site[extra], kind="stable")]])
    local = np.full(len(varies) + 1, -1)
    local[cells] = np.arange(len(cells))
    problem, baseline = estimate.problem, estimate.baseline
    area = np.append(sample_areas(problem.area, field.grid, sampled), np.zeros(len(extra)))
    values = field.values.take(cells)
    study = Study(
        values=values,
        n_sampled=len(sampled),
        patches=[replace(patch, cells=local[patch.cells]) for patch in patches],
        # The field's own blocks are let go, since the study may outlive the fit.
        problem=problem.part(cells, values, area),
        baseline=Baseline(baseline.design, baseline.coefficients[cells], baseline.spread[cells]),
        terms=estimate.terms,
        scale=estimate.scale[cells],
        site=field.site[cells],
        refit=estimate.fit.refit,
        n_fixed=estimate.n_fixed,
        units=estimate.units,
        seed=seed,
    )
    return study, cells


def users_cases(study: Study, cells: Array, held: str | tuple[Array, Array]) -> list[Case]:
    """The cases for `validation="random"` or the user's own mask. Empty for clouds."""
    if not isinstance(held, str):
        return study.hiding([holdout.given_points(study.seen, cells, *held)])
    if held == "clouds":
        return []
    rng = np.random.default_rng(study.seed)
    return study.hiding([holdout.random_points(study.seen, study.site, holdout.RANDOM_SHARE, rng)])
