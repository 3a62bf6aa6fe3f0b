"""How far a fill can be trusted: errors, ensembles, regional means and outliers."""
