"""Gap filling: a low-rank stage, then local stages, and the errors of both."""
