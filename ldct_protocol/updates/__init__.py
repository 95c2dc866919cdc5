"""Encodings of a weight update: 8 bits in the clear, and fixed point under masks."""
