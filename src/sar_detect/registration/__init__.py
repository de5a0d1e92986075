"""Ties overlapping pictures to each other, and measures from the ties how each camera stood over the ground."""
