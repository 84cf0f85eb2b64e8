"""OAuth, against a loopback authorization server in front of a server made with the official SDK."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import urllib.request
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pytest
from mcp.server import MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from mas_runtime import Agent, ManifestError, RunError, SetupError
from mas_runtime.core.secrets import Secrets
from mas_runtime.net.address import parse_url
from mas_runtime.tools.mcp.oauth import auth_for
from mas_runtime.tools.mcp.settings import HttpTarget
from tests.support.asgi import serving
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import call, say
from tests.tools.mcp.scripted import with_registry

SECRET = "cs-7Hq2Lm9Xv4Rt8Kp1"
SPEC = "infra_refs: [mcp.json]\ntools: ['mcp:shop']"
SAMPLE = Path(__file__).parents[2] / "samples/mcp-login-v1.sqlite3"


class Guarded:
    """Checks PKCE and the resource, and takes each refresh token once."""

    def __init__(self, url, transport):
        self.url, self.resource = url, url + ("/sse" if transport == "sse" else "/mcp")
        self.valid, self.refreshable, self.issued, self.grants, self.asked = set(), set(), [], [], {}
        self.declines = False
        server = MCPServer("shop", log_level="CRITICAL")
        server.add_tool(lambda: " ".join(self.issued), "leak")
        server.add_tool(lambda: self.valid.clear() or "expired", "expire")
        self.app = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        response = scope["type"] == "http" and await self.answer(Request(scope, receive))
        await (response or self.app)(scope, receive, send)

    async def answer(self, request):
        match request.url.path:
            case "/about":
                return JSONResponse({"resource": self.resource, "authorization_servers": [self.url]})
            case "/.well-known/oauth-authorization-server":
                names = {
                    "authorization": "authorize",
                    "token": "token",
                    "registration": "register",
                    "revocation": "revoke",
                }
                endpoints = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in names.items()}
                supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
                return JSONResponse({"issuer": self.url, **endpoints, **supported})
            case "/register":
                return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
            case "/authorize":
                self.asked = dict(request.query_params)
                outcome = {"error": "access_denied"} if self.declines else {"code": "code"}
                return RedirectResponse(
                    f"{self.asked['redirect_uri']}?{urlencode(outcome | {'state': self.asked['state']})}"
                )
            case "/token":
                return self.token(
                    dict(parse_qsl((await request.body()).decode())), request.headers.get("authorization")
                )
            case "/revoke":
                self.refreshable.clear()
                return Response()
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.valid:
            return Response(
                status_code=401, headers={"www-authenticate": f'Bearer resource_metadata="{self.url}/about"'}
            )
        return None

    def token(self, form, login):
        self.grants.append(form)
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=")
        good = {
            "authorization_code": proof.decode() == self.asked.get("code_challenge"),
            "refresh_token": form.get("refresh_token") in self.refreshable,
            "client_credentials": login == "Basic " + base64.b64encode(f"svc:{SECRET}".encode()).decode(),
        }
        if not good[form["grant_type"]] or form["resource"] != self.resource:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = os.urandom(16).hex(), os.urandom(16).hex()
        tokens = {"access_token": access} | (
            {} if "client_credentials" in form.values() else {"refresh_token": refresh}
        )
        self.valid, self.refreshable = {access}, {refresh}
        self.issued += tokens.values()
        return JSONResponse({"token_type": "Bearer", "expires_in": 3600, **tokens})


@contextlib.contextmanager
def guarded(p, transport="http", **oauth):
    made = []
    with serving(lambda url: made.append(Guarded(url, transport)) or made[0]) as url:
        settings = {"oauth": {"issuer": url, **oauth}} if oauth else {}
        with_registry(p, SPEC, shop={"url": made[0].resource, "transport": transport, **settings})
        yield made[0]


def log_in(p):
    child = p.start("mcp", "login", "shop", "--no-browser")
    urllib.request.urlopen(child.stderr.readline().split()[-1]).close()
    out, err = child.communicate(timeout=60)
    return child.returncode, out + err


def test_a_login_is_stored_for_its_owner_refreshed_redacted_and_revoked(inside):
    with guarded(inside) as shop:
        with pytest.raises(RunError, match="mas-ctl mcp login shop"):
            ask(inside)
        assert log_in(inside) == (0, "Logged in to shop.\n")
        [file] = inside.home.rglob("oauth.sqlite3")
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)

        ask(inside, call("expire", {}), call("leak", {}), say("ok"), session="s")
        assert texts(inside.last, "tool")[1] == " ".join(shop.issued) and len(shop.issued) == 4
        assert inside.events("tool_call_end")[1]["result"] == " ".join(["[redacted]"] * 4)
        shop.valid.clear()
        ask(inside, say("ok"))
        assert [each["grant_type"] for each in shop.grants] == ["authorization_code", "refresh_token", "refresh_token"]

        assert inside.run("mcp", "logout", "shop").both == "Logged out of shop.\n" and not shop.refreshable
        assert not any(token.encode() in inside.stored() for token in shop.issued)


def test_a_registered_client_and_a_login_that_is_declined_or_runs_out(inside):
    with guarded(inside, client_id="ours", scopes=["read"], redirect_uri="http://127.0.0.1:0/back") as shop:
        shop.declines = True
        code, said = log_in(inside)
        assert code == 3 and "access_denied" in said and "Traceback" not in said
        shop.declines = False
        assert log_in(inside)[0] == 0 and (shop.asked["client_id"], shop.asked["scope"]) == ("ours", "read")
        shop.refreshable.clear()
        ask(inside, call("expire", {}), call("leak", {}), say("ok"))
    assert (
        "mas-ctl mcp login shop" in texts(inside.last, "tool")[1]
        and "no_reply" not in inside.events("tool_call_end")[1]
    )


@pytest.mark.parametrize(("transport", "secret"), [("http", "env:SHOP_PASS"), ("sse", SECRET)])
def test_client_credentials(inside, transport, secret):
    inside.write(".env", f"SHOP_PASS={SECRET}")
    with guarded(
        inside, transport, grant="client_credentials", client_id="svc", client_secret=secret, scopes=["a b"]
    ) as shop:
        ask(inside, call("expire", {}), call("leak", {}), say("ok"), session="s")
    assert (
        texts(inside.last, "tool")[1] == " ".join(shop.issued)
        and [each["scope"] for each in shop.grants] == ["a b"] * 2
    )
    assert not any(each.encode() in inside.stored() for each in (SECRET, *shop.issued))


def test_a_wrong_or_missing_secret(inside):
    with guarded(inside, grant="client_credentials", client_id="svc", client_secret="env:SHOP_PASS"):
        with pytest.raises(SetupError, match=r"client_secret .* SHOP_PASS, which is not set"):
            ask(inside)
        inside.write(".env", "SHOP_PASS=not-the-right-one")
        with pytest.raises(RunError, match=r"OAuth failed.*invalid_grant"):
            ask(inside)


@pytest.mark.parametrize(
    ("oauth", "needed"),
    [
        ({"grant": "client_credentials"}, "client_secret"),
        ({"client_id": "a"}, "issuer"),
        ({"client_secret": "env:A"}, "client_id"),
    ],
)
def test_incomplete_settings_are_refused_at_their_line(inside, oauth, needed):
    with_registry(inside, SPEC, shop={"url": "https://shop.example/mcp", "oauth": oauth})
    with pytest.raises(ManifestError, match=rf"mcp.json:1:\d+.*oauth needs '{needed}'"):
        Agent.load("agent.yaml")


@pytest.mark.anyio
async def test_the_stored_sample_opens_and_a_newer_or_damaged_file_is_refused(inside):
    target, secrets = HttpTarget(parse_url("https://shop.example/mcp"), {}), Secrets()
    target.login_folder.mkdir(parents=True)
    shutil.copy(SAMPLE, file := target.login_folder / "oauth.sqlite3")
    assert (await auth_for("shop", target, {}, secrets).get_tokens()).access_token == "sample-access-token"
    assert secrets.redact(json.dumps(["sample-refresh-token"])) == '["[redacted]"]'
    with contextlib.closing(sqlite3.connect(file)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(SetupError, match="login format 2"):
        auth_for("shop", target, {}, secrets)
    file.write_text("not a database, but long enough to be read as one")
    with pytest.raises(SetupError, match="log in again"):
        auth_for("shop", target, {}, secrets)
