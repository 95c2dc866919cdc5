"""How the site says that it takes no part."""

from ldct_protocol.schemas.exclusion_reason import Absence


class AbsentError(Exception):
    """Only `why` leaves the site."""

    def __init__(self, why: Absence) -> None:
        self.why = why
