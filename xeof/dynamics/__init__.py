"""Coupled and propagating modes: small operations on the scores of a completed field."""
