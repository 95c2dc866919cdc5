"""Enrolment, and the handling of each instruction from the coordinator."""
