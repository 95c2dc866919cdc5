"""A model's report: what it does to CT numbers, noise, edges and small findings."""
