"""The elliptic-curve keys that sites and the certificate authority sign with."""

import hashlib

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PrivateKey = ec.EllipticCurvePrivateKey


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def load_private(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, PrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    """In the very form that Flower sends with each request, and so knows a node by."""
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def checked_public_pem(pem: str) -> str:
    """Raises `ValueError` unless this is a P-256 public key."""
    return public_pem(_load_public(pem))


def fingerprint(pem: str) -> str:
    """Short enough for two people to compare by telephone."""
    return hashlib.sha256(checked_public_pem(pem).encode()).hexdigest()[:32]


def sign(key: PrivateKey, content: bytes) -> str:
    return key.sign(content, ec.ECDSA(hashes.SHA256())).hex()


def is_signed(pem: str, content: bytes, signature: str) -> bool:
    try:
        _load_public(pem).verify(bytes.fromhex(signature), content, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature, ValueError:
        return False
    return True


def _load_public(pem: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except UnsupportedAlgorithm as error:
        raise ValueError("unsupported key") from error
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("not a P-256 key")
    return key
