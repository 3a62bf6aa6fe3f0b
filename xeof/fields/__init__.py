"""What the data are: CF rules, values, dates, grids, weights and baselines."""
