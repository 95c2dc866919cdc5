"""Synthetic hospitals for each task."""
