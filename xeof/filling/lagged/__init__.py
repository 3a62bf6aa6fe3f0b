"""The stage that learns from a long record how its series lead and follow each other."""
