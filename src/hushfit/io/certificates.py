"""A private certificate authority, and TLS that trusts it and nothing else."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hushfit.errors import InputError

_LIFE = timedelta(days=3653)
_BACKDATING = timedelta(days=30)  # For peers whose clocks are behind.


@dataclass(frozen=True)
class Authority:
    """Issues identities. An identity is secret: a private key and its certificate, as PEM."""

    _key: ec.EllipticCurvePrivateKey
    _certificate: x509.Certificate

    @classmethod
    def create(cls) -> Self:
        key, name = ec.generate_private_key(ec.SECP256R1()), _name("Hushfit private authority")
        return cls(key, _draft(key, name, name, is_authority=True).sign(key, SHA256()))

    @property
    def certificate(self) -> str:
        return self._certificate.public_bytes(Encoding.PEM).decode()

    def issue_server(self, host: str) -> str:
        """For the server that clients reach by this DNS name or IP address."""
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        return self._issue("Hushfit server", ExtendedKeyUsageOID.SERVER_AUTH, x509.SubjectAlternativeName([name]))

    def issue_client(self, name: str) -> str:
        return self._issue(name, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _issue(self, name: str, purpose: x509.ObjectIdentifier, *extensions: x509.ExtensionType) -> str:
        key = ec.generate_private_key(ec.SECP256R1())
        draft = _draft(key, _name(name), self._certificate.subject, is_authority=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (issuer, x509.ExtendedKeyUsage([purpose]), *extensions):
            draft = draft.add_extension(extension, critical=False)
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return (secret + draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM)).decode()


def server_context(identity: Path, client_authority: str | None = None) -> ssl.SSLContext:
    """Given an authority's certificate, only clients with an identity from it can connect."""
    return _context(ssl.PROTOCOL_TLS_SERVER, identity, client_authority)


def client_context(authority: str, identity: Path | None = None) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, identity, authority)


def _context(side: int, identity: Path | None, authority: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if authority is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=authority)
    if identity is not None:
        try:
            context.load_cert_chain(identity)
        except OSError:
            raise InputError(f"{identity} doesn't hold a private key and its certificate. Restore it.") from None
    return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(
    key: ec.EllipticCurvePrivateKey, subject: x509.Name, issuer: x509.Name, *, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + _LIFE)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
