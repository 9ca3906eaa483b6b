"""Signing with a key that never leaves AWS KMS."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from securesystemslib.exceptions import UnsupportedAlgorithmError
from securesystemslib.signer import AWSSigner, Signature, Signer

from shelf.config.signing import KMS
from shelf_index.errors import StoreError, UsageError

logging.getLogger("securesystemslib").addHandler(logging.NullHandler())  # it logs what it then raises


class _KmsSigner(AWSSigner):
    def sign(self, payload: bytes) -> Signature:
        with _explained():
            return super().sign(payload)


def kms_signer(name: str) -> Signer:
    key = name.removeprefix(KMS)
    # securesystemslib takes boto3's default session, which reads neither an ARN's region nor AWS_REGION.
    in_arn = key.split(":")[3:4] if key.startswith("arn:") else []
    region = "".join(in_arn) or os.environ.get("AWS_REGION", "").strip() or None
    with _explained():
        boto3.setup_default_session(region_name=region)
        return _KmsSigner(key, AWSSigner.import_(key)[1])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (UnsupportedAlgorithmError, KeyError):
        raise UsageError("that KMS key cannot sign", "Make one with the spec ECC_NIST_P256, for SIGN_VERIFY") from None
    except (BotoCoreError, ClientError) as error:
        hint = "Check the key's name and region, and that this role has kms:GetPublicKey and kms:Sign"
        raise StoreError(f"AWS KMS failed: {error}", hint) from error
