"""The attributes and the packing of a file that others will use."""
