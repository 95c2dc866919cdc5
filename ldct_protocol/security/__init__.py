"""Site keys, signatures and the pinned TLS context."""
