"""Measure the noise in CT images, and insert the noise of a lower dose."""
