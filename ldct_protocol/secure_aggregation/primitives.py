"""Masks, sealed boxes and signed statements."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ldct_imaging.image import Pixels
from ldct_models.networks.weight_layout import Layout
from ldct_protocol.schemas.job import Job
from ldct_protocol.secure_aggregation.messages import Deal, Offer
from ldct_protocol.security.keys import is_signed
from ldct_protocol.updates.fixed_point import Extent, Residues, residue_bytes

_ANY_KEY = X25519PrivateKey.generate()
_NONCE = bytes(12)
"""Each key seals one box."""


def statement(*parts: object) -> bytes:
    """What is signed, or names a key's purpose. Flower signs bare timestamps with the same key, and this is none."""
    return json.dumps(["fedct masked sum 1", *parts]).encode()


def occasion(job_id: str, job: Job, number: int, weights: Pixels) -> str:
    """Names the round. Given another model or other settings, the other sites could be made to add nothing."""
    shared = job.model_copy(update={"sites": {}})
    return f"{job_id} {shared.digest} {number} {hashlib.sha256(weights.data).hexdigest()}"


def offer_statement(occasion: str, sealing: str, masking: str, extent: Extent) -> bytes:
    return statement("offer", occasion, sealing, masking, *map(float, extent))


def extent_of(offer: Offer) -> Extent:
    return Extent(offer.norm, offer.peak)


def is_genuine(offer: Offer, identity_pem: str, occasion: str) -> bool:
    """Signed for this occasion, with two keys that can be used."""
    try:
        for key in (offer.sealing, offer.masking):
            _agree(_ANY_KEY, key)
    except ValueError:
        return False
    said = offer_statement(occasion, offer.sealing, offer.masking, extent_of(offer))
    return offer.sealing != offer.masking and is_signed(identity_pem, said, offer.signature)


def limit_of(deal: Deal) -> Extent:
    """From what the sites signed, so that the coordinator has no say in it."""
    return Extent.limit_for(extent_of(member.offer) for member in deal.members)


def cohort_digest(deal: Deal) -> str:
    return hashlib.sha256(deal.model_dump_json().encode()).hexdigest()


def dealers_statement(cohort: str, dealers: Iterable[int]) -> bytes:
    return statement("masked with", cohort, sorted(dealers))


def survivors_statement(cohort: str, survivors: Iterable[int]) -> bytes:
    return statement("survivors", cohort, sorted(survivors))


def key_from(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(seed, "masking key"))


def public_hex(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def seal(content: bytes, own: X25519PrivateKey, peer: str, route: tuple[int, int]) -> str:
    return AESGCM(_agree(own, peer, "box", route)).encrypt(_NONCE, content, None).hex()


def unseal(box: str, own: X25519PrivateKey, peer: str, route: tuple[int, int]) -> bytes:
    return AESGCM(_agree(own, peer, "box", route)).decrypt(_NONCE, bytes.fromhex(box), None)


def own_mask(seed: bytes, layout: Layout) -> Residues:
    return _stream(_derive(seed, "own mask"), layout)


def add_pair_mask(total: Residues, own: X25519PrivateKey, peer: str, *, is_first: bool) -> None:
    """What the first of two sites adds, the second takes away."""
    total.add(_stream(_agree(own, peer, "pair mask"), total.layout), subtract=not is_first)


def _stream(key: bytes, layout: Layout) -> Residues:
    encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return Residues(layout, np.frombuffer(encryptor.update(bytes(residue_bytes(layout))), np.uint8))


def _agree(own: X25519PrivateKey, peer: str, *purpose: object) -> bytes:
    return _derive(own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer))), *purpose)


def _derive(secret: bytes, *purpose: object) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, statement(*purpose)).derive(secret)
