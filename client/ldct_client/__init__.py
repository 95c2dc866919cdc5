"""The site daemon: catalogue, slice cache, Flower ClientApp and DICOM node."""
