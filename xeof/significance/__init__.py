"""North's rule, a permutation test and a bootstrap of the leading modes."""
