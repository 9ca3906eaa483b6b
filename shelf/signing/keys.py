"""Keys, and DSSE envelopes. All the cryptography is securesystemslib's; only this module and `kms` import it."""

import json
import os
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, Signer, SSlibKey

from shelf.config.signing import KMS, Keys
from shelf.signing.kms import kms_signer
from shelf.support.files import read_text
from shelf.support.secrets import SIGNING_KEY, remember
from shelf_index.errors import UsageError
from shelf_index.json_input import parse_json

SHORT_ID = 12
_MAX_KEY_BYTES = 1 << 20


class Keyring:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._trusted = {}
        for path in keys.trusted:
            key = read_public_key(path)
            self._trusted[key.keyid] = key

    @property
    def trusted_ids(self) -> list[str]:
        return [keyid[:SHORT_ID] for keyid in self._trusted]

    @property
    def has_key(self) -> bool:
        return self._keys.private is not None

    @property
    def own_id(self) -> str:
        return self._signer.public_key.keyid[:SHORT_ID]

    def require_key(self, action: str) -> None:
        """`action` completes "Cannot"."""
        if not self.has_key:
            raise UsageError(
                f"Cannot {action} without the signing key, since shelf.toml trusts only what is signed",
                f"Run it where the key is: set {SIGNING_KEY}, or `key` under [signing]",
            )
        self._signer  # noqa: B018  # a key that cannot be used is reported now

    def seal(self, kind: str, payload: bytes) -> bytes:
        return self._signed(Envelope(payload, kind, {}))

    def countersign(self, sealed: bytes) -> bytes:
        """The signatures that it has stay."""
        return self._signed(Envelope.from_dict(parse_json(sealed)))

    def unseal(self, kind: str, sealed: bytes) -> tuple[bytes, list[str]]:
        """The payload, and the trusted keys that have signed it. A ValueError's text completes "the signature"."""
        try:
            envelope = Envelope.from_dict(parse_json(sealed))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError("is damaged") from None
        if envelope.payload_type != kind:
            raise ValueError("is for something else")
        claimed = [key for keyid, key in self._trusted.items() if keyid in envelope.signatures]
        if not claimed:
            others = ", ".join(ascii(str(keyid)[:SHORT_ID]).strip("'") for keyid in list(envelope.signatures)[:3])
            raise ValueError(f"is by the key {others}, which is not trusted" if others else "is empty")
        try:
            envelope.verify(list(claimed), len(claimed))
        except VerificationError:
            raise ValueError("does not match what it signs") from None
        return envelope.payload, [key.keyid[:SHORT_ID] for key in claimed]

    def _signed(self, envelope: Envelope) -> bytes:
        envelope.sign(self._signer)
        return json.dumps(envelope.to_dict()).encode() + b"\n"

    @cached_property
    def _signer(self) -> Signer:
        private, named_by = self._keys.private, self._keys.named_by
        assert private is not None
        if isinstance(private, str) and private.startswith(KMS):
            signer = kms_signer(private)
        else:
            signer = _file_signer(private, named_by)
        if signer.public_key.keyid not in self._trusted:
            raise UsageError(
                f"{named_by} names the key {signer.public_key.keyid[:SHORT_ID]}, which is not among the trusted ones",
                "Add its .pub file to `trusted` under [signing]. Nothing that it signed would count",
            )
        return signer


def read_public_key(path: Path) -> SSlibKey:
    text = _key_text(path, f"the public key {path}")
    if "PRIVATE KEY" in text:
        raise UsageError(f"{path} is a private key, which must not be shared", "Name the .pub file")
    try:
        return SSlibKey.from_crypto(load_pem_public_key(text.encode()))
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(f"{path} is not a public key in PEM", "`shelf key create NAME` makes NAME.pub") from None


def create_key(private: Path, public: Path, kms: str | None) -> str:
    """Gives the key's id. ECDSA on P-256 is the one kind that cosign, AWS KMS and securesystemslib all take."""
    signer = kms_signer(kms) if kms else CryptoSigner.generate_ecdsa()
    if isinstance(signer, CryptoSigner):
        with open(private, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(signer.private_bytes)
    with public.open("x") as text:
        text.write(signer.public_key.keyval["public"])
    return signer.public_key.keyid[:SHORT_ID]


def _file_signer(private: Path | str, named_by: str) -> Signer:
    text = _key_text(private, f"the file that {named_by} names") if isinstance(private, Path) else private
    remember([text])
    try:
        # CI systems that hold a secret on one line spell its line ends out.
        return CryptoSigner(load_pem_private_key(text.replace("\\n", "\n").encode(), None))
    except TypeError:
        raise UsageError(f"{named_by} names a key with a passphrase", "Use one without, or AWS KMS") from None
    except (ValueError, UnsupportedAlgorithm):
        hint = "It must be the .key file of `shelf key create`, that file's text, or awskms:KEY"
        raise UsageError(f"{named_by} does not give a private key in PEM", hint) from None


def _key_text(path: Path, title: str) -> str:
    try:
        return read_text(path, _MAX_KEY_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {title}: {error.strerror}", "Check the path and its permissions") from None
    except UnicodeError:
        raise UsageError(f"{title} is not text", "Save the key as PEM") from None
