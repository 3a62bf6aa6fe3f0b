"""Linear algebra on plain arrays, whose rows are samples and whose columns are cells."""
