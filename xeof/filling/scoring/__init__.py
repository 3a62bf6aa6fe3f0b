"""How the later stages are scored on the rehearsals."""
