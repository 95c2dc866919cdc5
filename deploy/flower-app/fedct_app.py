"""The installed FedCT apps, under the names that pyproject.toml gives Flower."""

from ldct_client.federation.supernode_app import app as client_app
from ldct_server.rounds.superlink_app import app as server_app

__all__ = ["client_app", "server_app"]
