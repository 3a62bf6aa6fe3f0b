"""Modes that two fields share: `mca` and `cca`."""
