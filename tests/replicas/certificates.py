"""A certificate authority that lasts for one run."""

from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Authority:
    """Its own certificate is in `file`."""

    def __init__(self, folder):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = folder / "authority.crt"
        self.file.write_text(self._sign("authority", self._key, x509.BasicConstraints(True, None)))

    def issue(self, host):
        """A server's certificate and key, in PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        certificate = self._sign(host, key, x509.SubjectAlternativeName([name]))
        return certificate, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def _sign(self, subject, key, extension):
        now, day = datetime.now(timezone.utc), timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        )
        certificate = builder.add_extension(extension, critical=True).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM).decode()
