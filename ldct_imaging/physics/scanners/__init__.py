"""Simulated scanners, which turn phantoms into images or sinograms."""
