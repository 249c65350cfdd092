"""An identity provider on loopback: its metadata, its keys, and the JWTs that it signs."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/realm"
        self.keys = {"first": ("RS256", rsa.generate_private_key(65537, 2048))}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_key(self, name):
        self.keys[name] = ("ES256", ec.generate_private_key(ec.SECP256R1()))

    def sign(self, key="first", **changes):
        """A claim that is None is left out."""
        usual = {"iss": self.url, "aud": "contextengine", "sub": "ada", "workspace": "acme", "role": "staff"}
        claims = {name: v for name, v in {**usual, "exp": time.time() + 600, **changes}.items() if v is not None}
        algorithm, private = self.keys[key]
        return jwt.encode(claims, private, algorithm, {"kid": key})

    def published(self):
        return [
            {**jwt.get_algorithm_by_name(algorithm).to_jwk(private.public_key(), as_dict=True), "kid": name}
            for name, (algorithm, private) in self.keys.items()
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {
            "/realm/.well-known/openid-configuration": {"jwks_uri": f"{self.server.url}/keys"},
            "/realm/keys": {"keys": self.server.published()},
        }
        self.send_response(200 if self.path in pages else 404)
        self.end_headers()
        self.wfile.write(json.dumps(pages.get(self.path)).encode())

    def log_message(self, *_):
        pass
