"""Coarse classes of kernel, pixel size and thickness, which may leave a site."""
