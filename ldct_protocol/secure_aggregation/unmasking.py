"""The coordinator's last step of a masked sum."""

from collections.abc import Collection, Mapping, Sequence

from ldct_protocol.flower.shamir import combine_shares
from ldct_protocol.secure_aggregation import primitives
from ldct_protocol.secure_aggregation.messages import Member, Revealed, threshold
from ldct_protocol.updates.fixed_point import Residues


def unmask(
    total: Residues,
    members: Sequence[Member],
    dealers: Collection[int],
    survivors: Collection[int],
    revealed: Mapping[int, Revealed],
) -> None:
    """Take the masks off the sum of the `survivors`, in place. Raises `ValueError` where the shares do not do."""

    def recovered(at: int) -> bytes:
        shares = [bytes.fromhex(share) for one in revealed.values() if (share := one.shares[at])]
        if len(shares) < threshold(len(members)):
            raise ValueError("too few shares")
        return combine_shares(shares[: threshold(len(members))])

    for at in survivors:
        seed = bytes.fromhex(revealed[at].own_seed) if at in revealed else recovered(at)
        total.add(primitives.own_mask(seed, total.layout), subtract=True)
    for lost in set(dealers) - set(survivors):
        key = primitives.key_from(recovered(lost))
        for at in survivors:
            primitives.add_pair_mask(total, key, members[at].offer.masking, is_first=lost < at)
