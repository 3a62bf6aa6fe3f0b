"""Functional PCA and ANOVA."""
