"""Image quality: against a reference, and on phantoms as in AAPM Report 233 (Samei et al. 2019)."""
