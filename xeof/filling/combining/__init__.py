"""Fit a fill to adjusted observations, and apply it to new ones."""
