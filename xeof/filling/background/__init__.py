"""Complete fields that help to fill another: the keyword `background`."""
