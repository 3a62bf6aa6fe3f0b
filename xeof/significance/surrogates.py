"""Fields in which each cell keeps its autocorrelation, gaps and changes of size, and no ties."""

from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.fields.baseline import Design, Terms
from xeof.linalg.masked import split_gaps
from xeof.significance.envelope import envelope
from xeof.significance.rednoise import RedNoise

MOST_SAMPLES_FOR_OWN_WAVES = 1200
CELLS_FOR_WAVES = 200
RESTORATIONS = 4
AMPLE_PER_TERM = 40


@dataclass(frozen=True)
class Surrogates:
    """Expands each cell's series in waves, and gives each wave of each cell a random sign.

    This is phase randomisation (Theiler et al. 1992) for a record that is not periodic. Shifting
    each series round a circle joins its ends, and then red noise passes for a mode. So does noise
    that is larger at some times, unless the waves are too: they carry the `envelope` of all cells.
    """

    squares: Array
    """Each cell's observed sum of squares."""
    amplitudes: Array
    waves: Array | None
    """(sample, wave), or None for the cosine transform times `size`."""
    size: Array
    design: Design
    gaps: Array | None
    """NaN in the gaps and 0 elsewhere, or None if there are none."""

    @classmethod
    def of(
        cls,
        observed: Array,
        steps: Array,
        terms: Terms,
        rng: np.random.Generator,
        unrelated: bool = True,
    ) -> Surrogates:
        """Prepare surrogates of (sample, cell) anomalies, from which `terms` have been removed.

        Unless the cells are taken to be `unrelated`, they cannot tell a change of variance from a
        large value of a mode, and no envelope is fitted.
        """
        from scipy.fft import dct

        design = terms.span()
        size = _size(observed, steps, design, rng) if unrelated else np.ones_like(observed[:, :1])
        gappy, short = np.isnan(observed).any(), len(observed) <= MOST_SAMPLES_FOR_OWN_WAVES
        steady, waves = observed / size, None
        if gappy or short:
            some = steady if gappy else steady[:, :: -(-steady.shape[1] // CELLS_FOR_WAVES)]
            noise, restored = _fit_noise(some, steps, terms, design, size, rng)
            steady = noise.complete(restored, rng).astype(np.float32) if gappy else steady
            waves = _waves(size * noise.covariance() * size.T, design) if short else None
        amplitudes = (
            dct(steady, axis=0, norm="ortho") if waves is None else waves.T @ (size * steady)
        )
        gaps = observed * 0 if gappy else None
        return cls(
            _squares(observed),
            amplitudes,
            waves,
            size,
            Design([terms], np.zeros(observed.shape[1], int)),
            gaps,
        )

    def draw(self, rng: np.random.Generator) -> Array:
        """(sample, cell) anomalies, with the same baseline removed and the same variances."""
        from scipy.fft import idct

        signs = 2 * rng.integers(2, size=self.amplitudes.shape, dtype=np.int8) - 1
        flipped = self.amplitudes * signs
        if self.waves is None:
            field = self.size * idct(flipped, axis=0, norm="ortho")
        else:
            field = self.waves @ flipped
            if self.gaps is None:
                return field
        field = field if self.gaps is None else field + self.gaps
        field = less_baseline(field, self.design)
        return field * np.sqrt(self.squares / np.maximum(_squares(field), 1e-30))


def _size(observed: Array, steps: Array, design: Array, rng: np.random.Generator) -> Array:
    """The `envelope` of the noise as it was before it lost its baseline.

    Steady red noise, less its mean, is largest at the ends of the record. So wherever the anomalies
    show a change, what the baseline took and the envelope are found in turn, each given the other.
    """
    size, whole = envelope(observed), observed
    for _ in range(RESTORATIONS if np.ptp(size) else 0):
        noise = RedNoise.fit(whole / size, steps, rng)
        whole = size * noise.restore(observed / size, design / size, rng)
        size = envelope(whole)
    return size.astype(np.float32)


def _fit_noise(
    observed: Array,
    steps: Array,
    terms: Terms,
    design: Array,
    size: Array,
    rng: np.random.Generator,
) -> tuple[RedNoise, Array]:
    """The model of each cell, and the anomalies that it was fitted to.

    A climatology of a short record takes much of the noise with it, which would bias the model. So
    that part and the model are drawn in turn, each given the other.
    """
    noise, restored = RedNoise.fit(observed, steps, rng), observed
    values_per_term = np.isfinite(observed).mean() * len(design) / design.shape[1]
    # The model has a level of its own, which stands for the mean only if the noise is steady.
    is_level = terms.is_mean and not np.ptp(size)
    ample = not terms.is_mean and values_per_term > AMPLE_PER_TERM
    for _ in range(0 if is_level or ample else RESTORATIONS):
        restored = noise.restore(observed, design / size, rng)
        noise = RedNoise.fit(restored, steps, rng)
    return noise, restored


def _waves(covariance: Array, design: Array) -> Array:
    """Orthonormal series whose amplitudes are uncorrelated in that noise, less its baseline.

    They are nearly cosines where steps are even, but true also to breaks in the record and to what
    a climatology removes. Cost: O(T^3).
    """
    from scipy.linalg import null_space

    free = null_space(design.T)
    return (free @ np.linalg.eigh(free.T @ covariance @ free)[1]).astype(np.float32)


def less_baseline(values: Array, design: Design) -> Array:
    """The values less the terms fitted to each cell, in float32."""
    return (values - design.fitted(values)).astype(np.float32)


def _squares(values: Array) -> Array:
    zeroed = split_gaps(values)[0]
    return np.einsum("ts,ts->s", zeroed, zeroed)
