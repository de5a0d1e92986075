"""The colour finder: patches of a wanted colour, or of one that is rare in the flight."""
