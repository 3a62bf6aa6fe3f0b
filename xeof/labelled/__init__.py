"""From xarray objects to the core's matrices and back: CF, results, files and plots."""
