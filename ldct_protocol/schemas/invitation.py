"""The one string that lets a site join, and the request that spends it."""

import base64
import zlib
from typing import Self

from pydantic import Field

from ldct_core.errors import FedctError
from ldct_core.settings import Settings

ENROL_PATH = "/v1/enrol"
SITE_NAME_PATTERN = r"^[^\W_][\w .-]{0,62}$"

_PREFIX = "fedct1_"
_MAX_BYTES = 8192


class Invitation(Settings):
    url: str = Field(pattern=r"^https://[^/\s@]+$")
    site: str = Field(pattern=SITE_NAME_PATTERN)
    secret: str
    authority_pem: str
    """The only certificate authority that the site will ever trust."""

    def encode(self) -> str:
        packed = zlib.compress(self.model_dump_json().encode())
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> Self:
        compact = "".join(text.split())  # mail programs wrap long lines
        if not compact.startswith(_PREFIX):
            raise FedctError(f"That is not an invitation: one starts with '{_PREFIX}'. Ask your coordinator.")
        try:
            inflater = zlib.decompressobj()
            content = inflater.decompress(
                base64.urlsafe_b64decode(compact[len(_PREFIX) :] + "=="), _MAX_BYTES
            )
            if inflater.eof:
                return cls.model_validate_json(content)
        except ValueError, zlib.error:
            pass
        raise FedctError("The invitation is cut short or altered. Copy all of it again.")


class Enrolment(Settings):
    secret: str = Field(max_length=100)
    public_key_pem: str = Field(max_length=1000)
