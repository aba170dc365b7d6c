"""Convex fits in a model's own feature space."""
