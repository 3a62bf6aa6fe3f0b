"""Functional data analysis on plain arrays: each column of a matrix is a curve."""
