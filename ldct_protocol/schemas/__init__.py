"""Jobs, instructions and replies. These modules load without torch."""
