"""The first stage of every fill: a few series times maps."""
