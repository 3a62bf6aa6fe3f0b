"""The record of an EOF analysis, and the steps that every method takes to build it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks
from xeof.fields.anomalies import Anomalies, Removals, Removed
from xeof.fields.labels import SomeMaps, describe, numbering, refuse_taken
from xeof.fields.layout import Layout
from xeof.fields.loading import Field, Images
from xeof.linalg.svd import Modes, leading_modes, signs_of
from xeof.modes.least_squares import least_squares_pcs
from xeof.parameters import is_share, whole
from xeof.records import UNSAVED, Eofs, ModalFit, Rotation, variance_dtype
from xeof.significance.spectrum import Spectrum, exact

DEFAULT_MODES = 10
FIRST_TRY = 32
"""How many modes are solved for at first, in search of a share of the variance."""


@dataclass(frozen=True)
class Method:
    """What a method brings to its results. These rules are those of `pca`."""

    kind: ClassVar[str] = "pca"
    tested_cells: ClassVar[int] = 400
    """How many gappy cells `significance` refits by default, so that it takes a few seconds."""

    @property
    def name(self) -> str:
        return self.kind

    @property
    def gain(self) -> Array | float:
        """Each unrotated mode's `variance`, over that of its scores."""
        return 1.0

    def project(
        self, anomalies: Blocks, area: Array, vectors: Array, variance: Array, total: float
    ) -> Array:
        """(row, mode) PCs of anomalies with gaps, on the unrotated modes."""
        # New data hold more than the fitted modes even where the training data did not.
        residual = max(total - variance.sum(), variance.min())
        return least_squares_pcs(anomalies, area, vectors, variance, residual)

    def refit(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum:
        """The modes of a small matrix, with the fit's settings fixed."""
        return exact(anomalies, area, steps, n)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModesFit(ModalFit):
    kind: ClassVar[str] = "eofs"
    method: Method
    removed: Removed
    analysis_mask: SomeMaps
    input: xr.DataArray | xr.Dataset | None = field(default=None, metadata=UNSAVED)
    """What was analysed. Its values are not copied."""
    checksums: tuple[int, ...] = field(default=(), metadata=UNSAVED)
    """Of each variable of the `input`, as it was fitted."""

    @property
    def area(self) -> Array:
        return self.layout.columns(self.layout.weights)

    @property
    def scale(self) -> Array:
        return self.layout.columns(self.removed.cell_scale)

    @property
    def pcs(self) -> Array:
        """(row, mode)."""
        return self.layout.samples.sort(self.modes.pcs)

    def observations(self) -> Any:
        """The data that were fitted, if the record has them."""
        return self.input

    def analysed(self, images: Images) -> Blocks | None:
        """What the EOFs were taken of, were `images` the data. None if that is beyond doubt."""
        return images.values

    def anomalies(self, images: Images, values: Blocks | None = None) -> Blocks:
        """A view of new data less the fit's baseline, through its filters, over its scale."""
        baseline = self.removed.baseline(self.layout, images.layout.samples)
        departures = baseline.anomalies(values or images.values, np.ones(len(baseline.spread)))
        return self.removed.anomalies(self.layout, images.layout, departures)

    def weighted_patterns(self) -> Array:
        """(cell, mode): the vectors times the standard deviations of the scores."""
        patterns = self.layout.columns(self.modes.patterns)
        patterns *= (np.sqrt(self.area) / self.scale)[:, None]
        return patterns

    def loadings(self) -> tuple[Array, Array, Array]:
        """The weighted patterns and their squares before any rotation, and that rotation."""
        modes, loadings = self.modes, self.weighted_patterns()
        rotation = np.eye(modes.n)
        if modes.rotation is not None:
            rotation = modes.rotation.matrix.values
            loadings = loadings @ np.linalg.inv(rotation)
        return loadings, np.einsum("sk,sk->k", loadings, loadings), rotation

    def project(self, anomalies: Blocks) -> Array:
        """(row, mode) PCs by the method's own rule, which is applied before any rotation."""
        loadings, variance, rotation = self.loadings()
        vectors = loadings / np.where(variance > 0, np.sqrt(variance), np.inf)
        total = self.modes.total_variance
        pcs = self.method.project(anomalies, self.area, vectors, variance, total)
        return pcs @ np.linalg.inv(rotation).T


def most_modes(field: Field, removals: Removals) -> int:
    """The rank that the anomalies can have. Centring uses up one sample."""
    n_samples = np.count_nonzero(field.per_sample)
    if n_samples < 2:
        raise ValueError("Only one time step has any observation, and EOFs need at least two.")
    centred = all(removal.center for removal in removals)
    return int(min(n_samples - centred, np.count_nonzero(field.area)))


def count_modes(
    field: Field, removals: Removals, n: float | None, default: float, call: str
) -> int:
    """`n`, or up to `default`, once it is clear that the data hold them and can be labelled.

    A share of the variance becomes the number of ordinary EOFs that hold it.
    """
    refuse_taken(["mode"], field.layout.taken)
    most = most_modes(field, removals)
    if n and is_share(n):
        return modes_holding(n, Anomalies.of(field, removals))
    n = int(min(default, most) if n is None else n)
    why = (
        f"is out of range: {np.count_nonzero(field.per_sample)} samples with data and "
        f"{np.count_nonzero(field.area)} weighted cells hold from 1 to {most} modes"
    )
    whole(1, most, example=min(3, most)).check("n", n, call, why)
    return n


def modes_holding(
    share: float, anomalies: Anomalies, reported: Callable[[Modes], Modes] = lambda modes: modes
) -> int:
    """The fewest EOFs that hold that share of the `reported` variance, with any gaps taken as 0."""
    field, n = anomalies.field, FIRST_TRY
    most, blocks = most_modes(field, anomalies.removals), anomalies.blocks.then(np.nan_to_num)
    while True:
        modes = leading_modes(blocks, field.area, min(n, most), 1)
        if (needed := enough(share, reported(modes))) < n or n >= most:
            return needed
        n *= 4


def enough(share: float, modes: Modes) -> int:
    """How many of these modes it takes to hold that share of the variance, or else all."""
    held = np.cumsum(modes.variance) / modes.total_variance
    return min(int(np.count_nonzero(held < share)) + 1, len(held))


def fit_of(anomalies: Anomalies, modes: Modes, method: Method) -> ModesFit:
    """The record of these modes of the anomalies. Signs are set here."""
    field = anomalies.field
    layout = field.layout.with_coords(numbering("mode", len(modes.variance)))
    site = field.site * len(layout.parts) + layout.per_cell(layout.name_ranks)
    signs = signs_of(modes.vectors, site)
    attrs = {"long_name": "whether the value was analysed"}
    masks = [source.mask for source in field.sources]
    return ModesFit(
        layout=layout,
        modes=label_modes(layout, modes, anomalies.scale, gain=method.gain, signs=signs),
        method=method,
        removed=Removed.of(anomalies),
        analysis_mask=tuple(
            None if own is None else xr.Variable(own.dims, own.data, attrs).copy() for own in masks
        ),
        input=field.data.copy(deep=False),
        checksums=tuple(source.checksum for source in field.sources),
    )


def label_modes(
    layout: Layout,
    modes: Modes,
    scale: Array,
    rotation: Rotation | None = None,
    gain: Array | float = 1.0,
    signs: Array | int = 1,
) -> Eofs:
    units = layout.units(scale)
    squared = "1" if units == "1" else "({})^2"
    variance = modes.variance * gain
    fraction = (variance / modes.total_variance).astype(layout.dtype)
    variance = variance.astype(variance_dtype(variance, layout.dtype))
    pcs = modes.pcs * signs
    scores = pcs * np.sqrt(modes.variance)
    pattern, vector = "EOF pattern of {}", "unit eigenvector of {}"
    if rotation is not None:
        pattern, vector = f"{rotation.method} {pattern}", f"{rotation.method} unit vector of {{}}"
    patterns = layout.maps(modes.patterns, ["mode"], pattern, scale=scale)
    vectors = layout.maps(modes.vectors, ["mode"], vector, "1")
    for own in (*patterns, *vectors):
        own.data.T[...] *= signs
    return Eofs(
        patterns=patterns,
        vectors=vectors,
        pcs=layout.series(pcs, ["mode"], describe("standardized PC", "1")),
        scores=layout.series(scores, ["mode"], describe("PC score", "{}", units)),
        variance=xr.Variable("mode", variance, describe("variance of mode", squared, units)),
        variance_fraction=xr.Variable("mode", fraction, describe("share of variance", "1")),
        total_variance=modes.total_variance,
        rotation=rotation,
    )
