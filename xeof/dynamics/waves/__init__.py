"""Modes that travel or oscillate: `hilbert`, `extended` and `pop`."""
