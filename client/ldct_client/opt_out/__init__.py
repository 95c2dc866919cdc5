"""The site's opt-out list, and its enforcement in the cache and the DICOM node."""
