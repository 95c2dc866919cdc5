"""Loss functions that are not particular to one method."""
