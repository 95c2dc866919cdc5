"""Turn a tree of files into a tree of derived DICOM."""
