"""Find the low-dose and full-dose series of one scan, by their headers and then their pixels."""
