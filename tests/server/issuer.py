"""A company's sign-in service."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.server.served import bearer

CLAIMS = ("--issuer", "https://id.example.com", "--audience", "agents")


class Issuer:
    def __init__(self, kid="k1", key=None, algorithm="ES256"):
        self.kid, self.key, self.algorithm = kid, key or ec.generate_private_key(ec.SECP256R1()), algorithm
        self.jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True) | {"kid": kid}

    def flags(self, p):
        """Writes the keys into the project, and returns the options with which `serve` trusts them."""
        p.write("jwks.json", json.dumps({"keys": [self.jwk]}))
        return "--jwks", "jwks.json", *CLAIMS, "--approver-claim", "groups=managers"

    def token(self, user, **claims):
        """A claim that is None is left out."""
        usual = {"sub": user, "iss": CLAIMS[1], "aud": CLAIMS[3], "exp": int(time.time()) + 3600}
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(payload, self.key, self.algorithm, self.kid and {"kid": self.kid})

    def user(self, name, **claims):
        return bearer(self.token(name, **claims))

    def manager(self, name):
        return self.user(name, groups=["staff", "managers"])
