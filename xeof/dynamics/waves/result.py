"""Propagating modes, with their labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.dynamics.result import CompletedResult, listed
from xeof.dynamics.waves.fit import ComplexFit, ExtendedFit, POPFit
from xeof.dynamics.waves.lagged import shifted
from xeof.engine import Array
from xeof.fields.labels import Maps
from xeof.modes.projection import project
from xeof.parameters import Data
from xeof.plots.dynamics.summaries import complex_summary, extended_summary
from xeof.plots.types import Figure
from xeof.results import Facts

RADIANS = {"long_name": "phase", "units": "radian"}


class _Periodic(CompletedResult[Data]):
    fit: ComplexFit | ExtendedFit

    @property
    def period(self) -> xr.DataArray:
        """In days if the samples have dates, and else in the units of their coordinate.

        For `hilbert` and `extended` half of the PC's power lies at longer periods.
        """
        return self.fit.layout.array(self.fit.period, "period")

    def _facts(self) -> Facts:
        return super()._facts() | {"period": _durations(self.fit.period)}


class ComplexResult(_Periodic[Data], of=ComplexFit):
    """Complex modes. Each adds `(pcs * patterns.conj()).real` to the field.

    That is `pc_amplitude * amplitude * cos(pc_phase - phase)`. `pc_phase` rises with time, so
    crests travel towards greater `phase`, which is 0 at the mode's strongest cell.
    """

    fit: ComplexFit

    @property
    def patterns(self) -> Data:
        """Each complex mode in data units, for a PC of size 1."""
        return self.fit.layout.wrap(self._maps("patterns"), "patterns")

    @property
    def vectors(self) -> Data:
        """The weighted patterns at unit length, each with its largest entry real and positive."""
        return self.fit.layout.wrap(self._maps("vectors"), "vectors")

    @property
    def pcs(self) -> xr.DataArray:
        """Complex series with a mean square size of 1."""
        return self.fit.layout.array(_joined(self.fit.modes.pcs, self.fit.imaginary.pcs), "pcs")

    @property
    def scores(self) -> xr.DataArray:
        """`pcs * sqrt(variance)`."""
        scores = _joined(self.fit.modes.scores, self.fit.imaginary.scores)
        return self.fit.layout.array(scores, "scores")

    @property
    def amplitude(self) -> Data:
        """The size of `patterns`, in data units."""
        return self._polar("amplitude", np.abs, {"long_name": "amplitude"})

    @property
    def phase(self) -> Data:
        """The angle of `patterns`, in radians from -pi to pi."""
        return self._polar("phase", np.angle, RADIANS)

    @property
    def pc_amplitude(self) -> xr.DataArray:
        """The size of `pcs`."""
        return abs(self.pcs).rename("pc_amplitude").assign_attrs(long_name="amplitude", units="1")

    @property
    def pc_phase(self) -> xr.DataArray:
        """The angle of `pcs`, in radians from -pi to pi."""
        pcs = self.pcs
        return pcs.copy(data=np.angle(pcs.values)).rename("pc_phase").assign_attrs(RADIANS)

    def plot(self) -> Figure:
        """A one-page summary: the amplitude, phase and PC of the leading modes."""
        return complex_summary(self)

    def _maps(self, member: str) -> Maps:
        real, imaginary = (getattr(own, member) for own in (self.fit.modes, self.fit.imaginary))
        return tuple(map(_joined, real, imaginary, strict=True))

    def _polar(self, name: str, of: Callable[..., Any], attrs: dict[str, str]) -> Data:
        maps = (xr.Variable(v.dims, of(v.values), v.attrs | attrs) for v in self._maps("patterns"))
        return self.fit.layout.wrap(tuple(maps), name, fresh=True)

    def _terms(self, chosen: Array) -> tuple[Array, Array]:
        series, maps = super()._terms(chosen)
        other = CompletedResult(replace(self.fit, modes=self.fit.imaginary))._terms(chosen)
        return np.hstack([series, other[0]]), np.hstack([maps, other[1]])


class POPResult(ComplexResult[Data], of=POPFit):
    """Damped oscillations, the least damped first. They overlap, so variances do not add up."""

    fit: POPFit

    @property
    def damping_time(self) -> xr.DataArray:
        """The time in which a free oscillation falls to 1/e, in the units of `period`.

        It is negative for one that grows.
        """
        return self.fit.layout.array(self.fit.damping_time, "damping_time")

    def project(self, other: xr.DataArray | xr.Dataset) -> xr.DataArray:
        """The complex PCs of new data on the fit's grid, which may be one image and have gaps."""
        fit = self.fit
        assert fit.basis is not None
        turned = replace(fit, basis=replace(fit.basis, matrix=fit.imaginary_matrix))
        real = project(fit, other, "fit")
        return real.copy(data=real.values + 1j * project(turned, other, "fit").values)

    def _facts(self) -> Facts:
        return super()._facts() | {
            "damping time": _durations(self.fit.damping_time),
            "model": f"{len(self.fit.imaginary_matrix)} PCs",
        }


class ExtendedResult(_Periodic[Data], of=ExtendedFit):
    """Sequences of patterns along `lag`. A PC is labelled by the time of lag 0.

    `reconstruct` averages over the windows that hold each time, as multichannel SSA does (Ghil et
    al. 2002). `reconstruct(modes=pair, mean=False)` is the oscillation of one of the `pairs`.
    """

    fit: ExtendedFit

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """Neighbouring modes whose PCs are a quarter of a cycle apart. Red noise has some too."""
        return tuple((first, first + 1) for first in self.fit.pairs)

    def plot(self) -> Figure:
        """A one-page summary: the leading modes at several lags, their PCs and a phase diagram."""
        return extended_summary(self)

    def _terms(self, chosen: Array) -> tuple[Array, Array]:
        layout, pcs = self.fit.layout, self.fit.pcs
        starts = np.flatnonzero(np.isfinite(pcs[:, 0]))
        series = np.column_stack([pcs[starts][:, chosen], np.ones(len(starts))])
        series = shifted(series, starts, layout.coords["lag"].values, len(pcs))
        windows = series[..., -1].sum(axis=1)
        series /= np.where(windows > 0, windows, np.nan)[:, None, None]
        patterns = layout.columns(tuple(own.isel(mode=chosen) for own in self.fit.modes.patterns))
        maps = np.dstack([patterns.swapaxes(1, 2), layout.columns(self.fit.window_mean)])
        return series.reshape(len(series), -1), maps.reshape(len(maps), -1)

    def _facts(self) -> Facts:
        lags = self.fit.layout.coords["lag"].values
        return super()._facts() | {
            "lags": f"{len(lags)}, from 0 to {lags[-1]} steps",
            "pairs": "; ".join(f"{one} and {other}" for one, other in self.pairs) or "none",
        }


def _joined(real: xr.Variable, imaginary: xr.Variable) -> xr.Variable:
    return real.copy(data=real.values + 1j * imaginary.values)


def _durations(durations: xr.Variable) -> str:
    return f"{listed(durations.values, '.4g')} {durations.attrs.get('units', '')}".strip()
