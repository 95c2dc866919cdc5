"""The state of a federation as plain data, for the pages, the API and the command line alike."""
