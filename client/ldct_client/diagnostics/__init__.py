"""Health checks, and a local viewer of a job's models."""
