"""Ties overlapping pictures together, and measures from the ties how each camera stood over the ground."""
