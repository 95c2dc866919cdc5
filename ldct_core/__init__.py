"""What has nothing to do with CT: errors, settings, stored files, progress and threads."""

__version__ = "0.2.0"
