"""The fill of a direction, which is made of unit vectors and read as angles."""
