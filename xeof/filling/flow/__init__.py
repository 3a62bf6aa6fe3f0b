"""The stage that follows what moves."""
