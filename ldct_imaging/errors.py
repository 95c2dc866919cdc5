"""The errors that reading and writing images can raise."""

from ldct_core.errors import FedctError

__all__ = ["FedctError", "UnusableFileError"]


class UnusableFileError(FedctError):
    """One file cannot be used. The message is the reason, without the path; the job goes on."""
