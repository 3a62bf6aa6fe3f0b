"""The stage that adds what neighbours in space and time know."""
