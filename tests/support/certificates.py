"""Certificates for servers on loopback and for their clients."""

from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Identity:
    cert_file: Path
    key_file: Path


class Authority:
    """A new certificate authority. It writes PEM files to `folder`, with keys in unencrypted PKCS #8."""

    def __init__(self, folder: Path, name: str = "authority") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.ca_file = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name: str) -> Identity:
        """A certificate that holds for 127.0.0.1 and for no host name."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_file = self._folder / f"{name}.key"
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        return Identity(self._sign(name, key, addresses), key_file)

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> Path:
        subject, serial = x509.Name.from_rfc4514_string(f"CN={name}"), x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, datetime(2020, 1, 1), datetime(2099, 1, 1)
        ).add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        file = self._folder / f"{name}.pem"
        file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return file
