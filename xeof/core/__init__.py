"""The mathematics, on plain arrays: rows are samples and columns are cells."""
