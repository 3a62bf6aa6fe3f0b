"""The result of a gap filler."""

import xarray as xr

from xeof.labelled.result import Data, Result

PREFIX = "validation_"


class FilledResult(Result[Data], kind="filled"):
    """A filled field, its EOFs, and how well the fill predicted held-out values."""

    @property
    def filled(self) -> Data:
        """The input with its gaps filled and its observations untouched."""
        return self.member("filled", keep_name=True)

    @property
    def was_filled(self) -> Data:
        """True where `filled` holds an estimate."""
        return self.member("was_filled")

    @property
    def validation(self) -> xr.Dataset:
        """The held-out `mask`, the `rmse` of each `trial`, and in the attrs what was chosen.

        For a Dataset the names end in the variable's, as in `rmse_u`.
        """
        names = [str(name) for name in self.state.data_vars if str(name).startswith(PREFIX)]
        report = self.state[names].drop_attrs(deep=False)
        report = report.rename({name: name.removeprefix(PREFIX) for name in names})
        report = report.set_coords(["n", "shrinkage", "time_filter"])
        return report.assign_attrs(self.settings["validation"])

    def facts(self) -> dict[str, str]:
        chosen = self.settings["validation"]
        smoothing = "no time filter" if chosen["time_filter"] < 0 else "a time filter"
        facts = super().facts() | {
            "fill": f"rank {chosen['n']}, shrinkage {chosen['shrinkage']:.3g}, {smoothing}"
            + ("" if chosen["converged"] else "; did not converge")
        }
        for part in self.layout.parts:
            units = "in natural logs" if part.log else part.units or ""
            name = f"validation of {part.name}" if part.suffix else "validation"
            error = f"RMSE {chosen['rmse' + part.suffix]:.4g} {units}".strip()
            facts[name] = f"{error} at {chosen['points' + part.suffix]:,} held-out values"
        return facts
