"""Secure aggregation (Bonawitz et al. 2017), in the form that withstands a malicious coordinator.

A site is known to the others by its index in the cohort, never by its name.
"""
