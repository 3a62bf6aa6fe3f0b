"""What stands between the observations and the stages, where there are helpers or noise."""
