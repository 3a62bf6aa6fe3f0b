"""Cells that were never observed, and so the gaps of a single image."""
