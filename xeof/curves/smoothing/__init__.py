"""From values at points to smooth curves, on plain arrays whose columns are curves."""
