"""A field as images that have neighbours, cut into tiles."""
