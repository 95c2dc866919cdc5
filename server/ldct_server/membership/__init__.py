"""The certificate authority, and which sites are online or revoked."""
