"""The site's catalogue, its splits, each job's snapshot and the slice cache."""
