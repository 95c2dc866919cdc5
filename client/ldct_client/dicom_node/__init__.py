"""The DICOM node: receive from listed callers, fetch from the PACS, and send denoised series back."""
