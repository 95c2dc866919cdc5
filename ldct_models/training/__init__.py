"""The trainer, its settings and its optimiser."""
