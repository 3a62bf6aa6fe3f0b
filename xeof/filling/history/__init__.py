"""New images, filled with the help of those before them."""
