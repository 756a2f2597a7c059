"""A real OpenID provider, a stand-in for XSUAA and IAS, and a person who signs in at them."""

import hashlib
import json
import re
import secrets
import subprocess
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp.client.oauth import BrowserAuth

from spile.demo.http import SimulatedRequest, SimulatedResponse, serve
from tests.support.http_server import web
from tests.support.node import npm_install, program

# Never contacted: the person stops at the redirect.
BACK, VERIFIER = "https://client.example/callback", "v" * 50


class SigningKey:
    """A key that signs tokens."""

    def __init__(self, key_id: str = "first") -> None:
        self.id = key_id
        self.private = rsa.generate_private_key(65537, 2048)

    def jwk(self, private: bool = False) -> dict[str, Any]:
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(self.private if private else self.private.public_key(), True)
        del jwk["key_ops"]
        return jwk | {"kid": self.id, "alg": "RS256", "use": "sig"}

    def sign(self, **claims: Any) -> str:
        """A claim given as None is left out."""
        claims = {"sub": "alice", "exp": int(time.time()) + 3600} | claims
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, self.private, "RS256", {"kid": self.id})


@contextmanager
def running_provider(key: SigningKey, clients: Sequence[dict[str, Any]] = ()) -> Iterator[str]:
    """Its issuer."""
    script = Path(__file__).with_name("openid_provider.mjs")
    command = [
        program("node"),
        str(script),
        json.dumps({"keys": [key.jwk(private=True)], "clients": clients}),
    ]
    folder = npm_install("oidc-provider@9.16.1")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("issuer "))
        finally:
            process.terminate()


def challenge_of(verifier: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


class SapProvider:
    """The addresses and tokens of XSUAA, as SAP's security libraries expect them. Everyone is alice."""

    CLIENT, SECRET, APPLICATION = "sb-spile!t7", "a$secret+with=signs", "spile!t7"

    def __init__(self) -> None:
        self.url = ""
        self.keys = [SigningKey()]
        self.is_down = False
        self.requests: list[SimulatedRequest] = []
        self._codes: dict[str, dict[str, str]] = {}

    @property
    def binding(self) -> dict[str, str]:
        credentials = {"url": self.url, "clientid": self.CLIENT, "clientsecret": self.SECRET}
        bound = {"label": "xsuaa", "credentials": credentials | {"xsappname": self.APPLICATION}}
        return {"VCAP_SERVICES": json.dumps({"xsuaa": [bound]})}

    def token(self, **claims: Any) -> str:
        usual = {
            "iss": f"{self.url}/oauth/token",
            "sub": "0b6a3f4e",
            "user_name": "alice@example.com",
            "cid": self.CLIENT,
            "aud": ["openid", self.CLIENT, self.APPLICATION],
            "scope": ["openid", f"{self.APPLICATION}.Use"],
        }
        return self.keys[-1].sign(**usual | claims)

    def handle(self, request: SimulatedRequest) -> SimulatedResponse:
        self.requests.append(request)
        if self.is_down:
            return SimulatedResponse(502, [], b"Bad Gateway")
        if request.path == "/oauth/authorize":
            asked, code = dict(parse_qsl(request.query)), secrets.token_hex(8)
            self._codes[code] = asked
            back = f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            return SimulatedResponse(302, [("Location", back)], b"")
        if request.path == "/oauth/token":
            return self._grant(dict(parse_qsl(request.body.decode())))
        if request.path in ("/token_keys", "/oauth2/certs"):
            return _json(200, keys=[key.jwk() for key in self.keys])
        return _json(404)

    def _grant(self, form: dict[str, str]) -> SimulatedResponse:
        if (form.get("client_id"), form.get("client_secret")) != (self.CLIENT, self.SECRET):
            return _json(401, error="invalid_client")
        asked = {}
        if form["grant_type"] == "authorization_code":
            asked = self._codes.pop(form["code"], {})
            shown = challenge_of(form["code_verifier"]), form["redirect_uri"]
            if (asked.get("code_challenge"), asked.get("redirect_uri")) != shown:
                return _json(400, error="invalid_grant")
        elif form["refresh_token"] != "refresh-r":
            return _json(401, error="invalid_token")
        narrowed = {"scope": asked["scope"].split()} if "scope" in asked else {}
        return _json(200, access_token=self.token(**narrowed), expires_in=3599, refresh_token="refresh-r")


def _json(status: int, **body: Any) -> SimulatedResponse:
    return SimulatedResponse(status, [("Content-Type", "application/json")], json.dumps(body).encode())


@contextmanager
def running_sap_provider() -> Iterator[SapProvider]:
    provider = SapProvider()
    with serve(provider.handle) as provider.url:
        yield provider


async def sign_in_as(name: str, url: str, until: str | None = None, answer: str = "allow") -> httpx2.Response:
    """Follow a sign-in as a browser does, up to its last page, or to a redirect to `until`."""
    async with web() as browser:
        response = await browser.get(url)
        for _ in range(30):
            if response.next_request:
                if until and str(response.next_request.url).startswith(until):
                    return response
                response = await browser.get(response.next_request.url)
            elif form := _filled_in(response.text, name, answer):
                action = re.search(r'action="([^"]+)"', response.text)
                origin = f"{response.url.scheme}://{response.url.netloc.decode()}"
                target = response.url.join(action[1]) if action else response.url
                response = await browser.post(target, data=form, headers={"origin": origin})
            else:
                return response
    raise AssertionError(f"The sign-in goes round in circles at {response.url}")


def _filled_in(page: str, name: str, answer: str) -> dict[str, str]:
    if prompt := re.search(r'name="prompt" value="(\w+)"', page):
        return {"prompt": prompt[1], "login": name, "password": "any"}
    return {"answer": answer} if 'name="answer"' in page else {}


def signed_in_person(name: str) -> BrowserAuth:
    """For the official client: it registers and signs in by itself, and this person does the clicking."""

    async def open_url(url: str) -> None:
        last = await sign_in_as(name, url)
        assert last.status_code == 200, last.text

    return BrowserAuth("A client of the tests", open_url=open_url)


class OAuthClient:
    """Takes the steps of signing in through Spile one at a time."""

    def __init__(self, http, url):
        self.http, self.url, self.credentials = http, url, {}

    async def register(self, **metadata):
        usual = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none", "client_name": "Notes"}
        response = await self.http.post(f"{self.url}/oauth/register", json=usual | metadata)
        self.credentials = {name: response.json().get(name) or "" for name in ("client_id", "client_secret")}
        return response

    def address(self, **changed):
        asked = {"client_id": self.credentials["client_id"], "redirect_uri": BACK, "response_type": "code"}
        asked |= {"code_challenge": challenge_of(VERIFIER), "state": "mine", "resource": f"{self.url}/mcp"}
        return f"{self.url}/oauth/authorize?{urlencode(asked | changed)}"

    async def answer(self, answer="allow", **changed):
        last = await sign_in_as("alice", self.address(**changed), until=BACK, answer=answer)
        return dict(last.next_request.url.params)

    async def redeem(self, code, **changed):
        form = {"code": code, "code_verifier": VERIFIER, "redirect_uri": BACK} | changed
        return await self.token("authorization_code", **form)

    async def token(self, grant_type, **form):
        form = self.credentials | {"grant_type": grant_type} | form
        return (await self.http.post(f"{self.url}/oauth/token", data=form)).json()


def console_client(origin: str) -> dict[str, Any]:
    """The provider's entry for the console of a server at this origin."""
    return {
        "client_id": "spile",
        "client_secret": "the-client-secret",
        "redirect_uris": [f"{origin}/console/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
    }
