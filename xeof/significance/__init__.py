"""North's rule, a sign-flip test and a bootstrap of the leading modes."""
