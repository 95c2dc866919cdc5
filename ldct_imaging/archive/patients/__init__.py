"""Decide which series belong to one patient, and which patients an opt-out list names."""
