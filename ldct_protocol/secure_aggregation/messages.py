"""The messages of a masked sum. Every string is hexadecimal, or a public key."""

from typing import Annotated, Literal

from pydantic import Field

from ldct_core.settings import Settings

FEWEST_SITES = 3
MOST_SITES = 1000
SEED_BYTES = 31
"""With its padding, this fills two blocks of Flower's secret sharing."""

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Seed = Annotated[str, Field(pattern=r"^[0-9a-f]{62}$")]
Share = Annotated[str, Field(pattern=r"^[0-9a-f]{72}$")]
Box = Annotated[str, Field(pattern=r"^[0-9a-f]{176}$")]
Signature = Annotated[str, Field(pattern=r"^[0-9a-f]{16,144}$")]


def threshold(sites: int) -> int:
    """The fewest of a cohort that must stay to the end. Two groups of this size always overlap."""
    return max(FEWEST_SITES, sites // 2 + 1)


class Offer(Settings):
    """What a site sends in place of its update: keys for this one sum, signed with the site's own key."""

    sealing: Key
    masking: Key
    norm: float = Field(ge=0, le=1e30)
    peak: float = Field(ge=0, le=1e30)
    signature: Signature


class Member(Settings):
    identity_pem: str = Field(max_length=1000)
    offer: Offer
    weight: float = Field(gt=0, le=1)


class Deal(Settings):
    step: Literal["deal"] = "deal"
    members: tuple[Member, ...] = Field(max_length=MOST_SITES)


class Mask(Settings):
    step: Literal["mask"] = "mask"
    boxes: dict[int, Box]
    """From each member that dealt."""


class Confirm(Settings):
    step: Literal["confirm"] = "confirm"
    survivors: dict[int, Signature]
    """Each member whose masked update arrived, with the signature that came with it."""


class Reveal(Settings):
    step: Literal["reveal"] = "reveal"
    confirmations: dict[int, Signature]


Step = Annotated[Deal | Mask | Confirm | Reveal, Field(discriminator="step")]


class Dealt(Settings):
    kind: Literal["dealt"] = "dealt"
    boxes: tuple[Box, ...]
    """For each member, sealed: its shares of this site's two seeds."""


class Signed(Settings):
    """The answer to `Mask`, where the masked update travels with it, and to `Confirm`."""

    kind: Literal["signed"] = "signed"
    signature: Signature


class Revealed(Settings):
    kind: Literal["revealed"] = "revealed"
    own_seed: Seed
    """The shares would give it anyway. This spares the coordinator the work."""
    shares: tuple[Share | None, ...]
    """For each member: of a survivor's own mask, or of a lost member's masking key. Never of both."""


Answer = Dealt | Signed | Revealed
