"""Figures of coupled and propagating modes."""
