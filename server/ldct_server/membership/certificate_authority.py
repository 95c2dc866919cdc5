"""The coordinator's own certificate authority."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ldct_protocol.security.keys import PrivateKey, load_private, new_key, private_pem

_AUTHORITY_NAME = "FedCT coordinator authority"
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
"""RFC 5280's date for no expiry. Sites pin the authority, so its end would make every one of them enrol again."""
_SERVER_LIFE = timedelta(days=90)


def new_authority() -> tuple[bytes, bytes]:
    """Its certificate and its private key, as PEM."""
    key = new_key()
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(_AUTHORITY_NAME, key, _NEVER)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _signed(builder, key), private_pem(key)


def server_identity(host: str, authority_key_pem: bytes) -> bytes:
    """A fresh private key and a certificate for `host`, in one PEM."""
    key, signer = new_key(), load_private(authority_key_pem)
    builder = (
        _builder("FedCT coordinator", key, datetime.now(UTC) + _SERVER_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([_name_of(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    return private_pem(key) + _signed(builder, signer)


def is_good_for(host: str, identity_pem: bytes) -> bool:
    """Whether it names `host`, and has over a third of its life left."""
    certificate = x509.load_pem_x509_certificate(identity_pem)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return _name_of(host) in names and certificate.not_valid_after_utc > datetime.now(UTC) + _SERVER_LIFE / 3


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(subject: str, key: PrivateKey, until: datetime) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY_NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),  # for a site whose clock is slow
        not_valid_after=until,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _signed(builder: x509.CertificateBuilder, signer: PrivateKey) -> bytes:
    return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
