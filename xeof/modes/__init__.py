"""EOFs, and all that is done with them: projection, rotation, signs and correlation."""
