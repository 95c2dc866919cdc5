"""TLS from a site's side: one pinned certificate authority, and plain words when it fails."""

import ssl

from ldct_core.errors import FedctError


def pinned_context(authority_pem: str) -> ssl.SSLContext:
    """Checks the host name, and trusts none of the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=authority_pem)
    except ssl.SSLError, ValueError, TypeError:
        raise FedctError(
            "The coordinator's certificate authority is damaged. Ask for a new invitation."
        ) from None
    return context


def explain_connection_failure(url: str, error: BaseException) -> tuple[str, bool]:
    """What went wrong, and whether it will last until somebody acts."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"The certificate at {url} is not from the coordinator that invited this site "
                f"({cause.verify_message}). Another server answers there, or a proxy inspects TLS. Nothing was sent."
            ), True
        cause = cause.__cause__ or cause.__context__
    return (
        f"The coordinator at {url} cannot be reached ({str(error).rstrip('.') or type(error).__name__}).",
        False,
    )
