"""CT without learning: DICOM in and out, physics, phantoms and image quality."""
