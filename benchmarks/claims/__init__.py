"""Each paper's claims, measured."""
