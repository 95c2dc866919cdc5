"""CT files: headers, pixels and derived images."""
