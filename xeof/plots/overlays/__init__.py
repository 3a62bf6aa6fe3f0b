"""What is drawn over the colours of a map."""
