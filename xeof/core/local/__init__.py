"""What neighbours in space and time add to the EOFs, and how far the result can be trusted."""
