"""Score and compare models and classical baselines on slices that have a reference."""
