"""Which tokens are accepted, and how the issuer's keys are kept."""

import asyncio
import contextlib
import json
import time

import jwt
import pytest
import typer
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from mas_ctl.cli.serve import ServeOptions
from mas_runtime import SetupError
from mas_runtime.server import jwks
from mas_runtime.server.access import Keys
from mas_runtime.server.errors import ApiError
from mas_runtime.server.sign_in import open_sign_in
from tests.engines.temporal.parts import on_a_loop, until
from tests.server.issuer import CLAIMS, Issuer
from tests.support.web import HANG, Site, data, page, redirect

ISSUER = Issuer()


@contextlib.asynccontextmanager
async def signing_in(source, warnings=None, **options):
    """Yields a function that gives a token's caller, or its ApiError."""
    settings = ServeOptions(jwks=str(source), issuer=CLAIMS[1], audience=CLAIMS[3], **options).settings()
    async with open_sign_in(settings, Keys(b"", b""), {}, ([] if warnings is None else warnings).append) as sign_in:

        async def check(token):
            try:
                return await sign_in.caller("/v1/ask", f"Bearer {token}")
            except ApiError as error:
                return error

        yield check


def keys_of(*issuers):
    return {"keys": [each.jwk for each in issuers]}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "jwks.json").write_text(json.dumps(keys_of(ISSUER)))
    return tmp_path / "jwks.json"


@on_a_loop
async def test_a_refused_token_is_told_why(file):
    now, claims = int(time.time()), jwt.decode(ISSUER.token("ana"), options={"verify_signature": False})
    async with signing_in(file) as check:
        for token, cause in (
            ("", "needs a token"),
            ("a.b.\xe9", "needs a token"),
            (ISSUER.token("ana", exp=now - 1), "expired"),
            (ISSUER.token("ana", exp="soon"), "needs a token"),
            (ISSUER.token("ana", exp=None), "`exp`"),
            (ISSUER.token("ana", nbf=now + 600), "not valid yet"),
            (ISSUER.token("ana", aud="payroll"), "--audience"),
            (ISSUER.token("ana", aud=None), "`aud`"),
            (ISSUER.token("ana", iss="https://id.example"), "--issuer"),
            *((ISSUER.token(user), "`sub`") for user in (None, " ", ["ana"], True, "a" * 201, "a\nb")),
            (Issuer().token("ana"), "not signed by"),
            (jwt.encode(claims, None, "none"), "must be signed with"),
            (jwt.encode(claims, "s" * 32, "HS256", {"kid": "k1"}), "must be signed with"),
        ):
            refusal = await check(token)
            assert (refusal.status, refusal.code) == (401, "invalid_token") and cause in refusal.message, cause
        assert (await check(ISSUER.token(17, aud=["mail", "agents"], iat=now + 5, nbf=now + 5))).user == "17"


@on_a_loop
async def test_claims_as_issuers_write_them(file):
    wanted = ["groups=managers", "realm.roles=boss", "https://example.com/roles=boss", "scope=approve", "admin=true"]
    async with signing_in(file, user_claim="email", approver_claim=wanted) as check:
        for approves, claims in (
            (True, {"groups": "managers"}),
            (True, {"realm": {"roles": ["staff", "boss"]}}),
            (True, {"https://example.com/roles": ["boss"]}),
            (True, {"scope": "openid approve"}),
            (True, {"admin": True}),
            (False, {"groups": "former managers", "admin": False, "realm": "boss"}),
            (False, {"groups": ["managers-to-be", {"managers": 1}], "scope": "disapprove"}),
        ):
            caller = await check(ISSUER.token("1", email="ana@example.com", **claims))
            assert (caller.user, caller.has_approver_claim) == ("ana@example.com", approves), claims


@on_a_loop
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_from_windows_with_several_kinds_of_key(file, encoding):
    issuers = [
        Issuer("r", rsa.generate_private_key(65537, 2048), "RS256"),
        Issuer("e", ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
        ISSUER,
    ]
    for_encryption = Issuer("x")
    keys = [{"kty": "new"}, for_encryption.jwk | {"use": "enc"}, *keys_of(*issuers)["keys"]]
    file.write_text(json.dumps({"keys": keys}, indent=2), encoding, newline="\r\n")
    async with signing_in(file) as check:
        for each in (*issuers, Issuer(None, ISSUER.key), Issuer("r", issuers[0].key, "PS384")):
            assert (await check(each.token("ana"))).user == "ana"
        assert (await check(for_encryption.token("ana"))).status == 401


@on_a_loop
async def test_a_new_key_works_at_once_and_unknown_ones_cause_one_fetch():
    new = Issuer("k2")
    with Site({"/keys": data(keys_of(ISSUER))}) as site:
        async with signing_in(f"{site.url}/keys") as check:
            site.routes["/keys"] = data(keys_of(new))
            unknown = [Issuer(f"x{number}").token("ana") for number in range(20)]
            *refused, accepted = await asyncio.gather(*map(check, [*unknown, new.token("ana")]))
            refused += [await check(token) for token in (*unknown, ISSUER.token("ana"))]
    assert accepted.user == "ana" and {each.status for each in refused} == {401}
    assert len(site.requests) == 2


@on_a_loop
async def test_a_withdrawn_key_stops_working(file, monkeypatch):
    monkeypatch.setattr(jwks, "REFRESH_EVERY_S", 0.01)
    async with signing_in(file) as check, asyncio.timeout(20):
        assert (await check(ISSUER.token("ana"))).user == "ana"
        file.write_text(json.dumps(keys_of(Issuer("k2"))))
        while not isinstance(await check(ISSUER.token("ana")), ApiError):
            await asyncio.sleep(0.02)


@on_a_loop
async def test_an_issuer_that_is_down(monkeypatch):
    monkeypatch.setattr(jwks, "MIN_REFRESH_GAP_S", 0)
    token, warnings = ISSUER.token("ana"), []
    with Site({"/keys": page("", status=502)}) as site:
        async with signing_in(f"{site.url}/keys", warnings) as check:
            assert (await check(token)).code == "issuer_down" and "HTTP 502" in warnings[-1]
            site.routes["/keys"] = [data(keys_of(ISSUER)), page("Back soon"), HANG]
            assert (await check(token)).user == "ana"
            assert (await check(Issuer("k2").token("ana"))).status == 401 and "stay in use" in warnings[-1]
            waiting = asyncio.create_task(check(Issuer("k2").token("ana")))
            await until(lambda: not site.routes["/keys"])
            assert (await check(token)).user == "ana" and not waiting.done()
            waiting.cancel()


@on_a_loop
async def test_a_wrong_source_of_keys_stops_the_start(tmp_path):
    private = jwt.get_algorithm_by_name("ES256").to_jwk(ISSUER.key, as_dict=True)
    routes = {
        "/moved": redirect("/keys"),
        "/discovery": data({"jwks_uri": "/keys"}),
        "/list": data([ISSUER.jwk]),
        "/shared": data({"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}),
        "/private": data({"keys": [private]}),
    }
    with Site(routes) as site:
        causes = {f"{site.url}{path}": "jwks_uri" for path in routes}
        causes |= {f"{site.url}/moved": "HTTP 302", f"{site.url}/no": "HTTP 404", tmp_path / "no": "cannot read"}
        for source, cause in causes.items():
            with pytest.raises(SetupError, match=cause):
                async with signing_in(source):
                    pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"jwks": "keys.json"}, "--issuer and --audience"),
        ({"jwks": "", "issuer": "i", "audience": "a"}, "--jwks"),
        ({"approver_claim": ["groups=managers"]}, "--jwks"),
        ({"user_claim": "email"}, "--jwks"),
        ({"jwks": "keys.json", "issuer": "i", "audience": "a", "approver_claim": ["managers"]}, "groups=managers"),
        ({"jwks": "keys.json", "issuer": "i", "audience": "a", "stdio": True}, "for HTTP"),
    ],
)
def test_options_that_do_not_go_together(options, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        ServeOptions(**options).settings()
