"""A tree of DICOM files understood as patients, series and low/full-dose pairs."""
