"""A stand-in for AWS KMS on loopback, with the two calls that signing needs."""

import base64
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.helpers.servers import running


@contextmanager
def stand_in_kms(*key_names):
    """Gives its address, and the Authorization header of each call."""
    key, logins = ec.generate_private_key(ec.SECP256R1()), []

    def answer(action, request):
        if request["KeyId"] not in key_names:
            return 400, {"__type": "NotFoundException", "message": "There is no such key"}
        if action == "GetPublicKey":
            der = key.public_key().public_bytes(
                serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
            )
            return 200, {"PublicKey": base64.b64encode(der).decode(), "SigningAlgorithms": ["ECDSA_SHA_256"]}
        assert request["MessageType"] == "DIGEST"
        signature = key.sign(base64.b64decode(request["Message"]), ec.ECDSA(utils.Prehashed(hashes.SHA256())))
        return 200, {"Signature": base64.b64encode(signature).decode()}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            logins.append(self.headers["Authorization"])
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = answer(self.headers["X-Amz-Target"].partition(".")[2], request)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with running(Handler) as address:
        yield address, logins
