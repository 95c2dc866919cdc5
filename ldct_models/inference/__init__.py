"""Run a trained network on whole slices."""
