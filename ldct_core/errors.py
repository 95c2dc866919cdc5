"""Errors that are meant for a person."""


class FedctError(Exception):
    """Says what was wrong, where, and what to do. The command line prints it without a traceback."""


class MissingError(FedctError):
    """The named job, site or other resource does not exist."""
