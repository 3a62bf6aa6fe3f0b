"""The last stages of a fill, which learn from the field that the others have completed."""
