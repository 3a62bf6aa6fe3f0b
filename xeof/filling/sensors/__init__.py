"""Several sensors as one field, and observations that are noisy: `merge` and `noise`."""
