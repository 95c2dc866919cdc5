"""Flower's secret sharing. The rest of its SecAgg+ is not used: docs/security.md says why."""

from flwr.common.secure_aggregation.crypto.shamir import combine_shares, create_shares

__all__ = ["combine_shares", "create_shares"]
