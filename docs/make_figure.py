"""Draw figure.png, the README's figure, from the bundled field."""

from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr

import xeof


def main() -> None:
    folder = Path(__file__).parent
    sst = xr.load_dataset(folder.parent / "data" / "ostia_cloudy.nc")["sst"]
    result = sst.eof.dineof()
    figure = plt.figure(figsize=(12.5, 5), layout="constrained")
    images, modes = figure.subplots(3, 2).T
    xeof.plots.snapshot(result, "2009-12", ax=images)
    xeof.plots.patterns(result, [1, 2], ax=modes)
    xeof.plots.pcs(result, [1, 2], ax=modes[2])
    figure.savefig(folder / "figure.png", dpi=90)


if __name__ == "__main__":
    main()
