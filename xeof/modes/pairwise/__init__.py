"""EOFs from the covariance of each pair of cells: LSEOF and RSEOF."""
