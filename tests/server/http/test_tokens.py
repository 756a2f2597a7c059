"""The API key and tokens on a running server, with the keys served by a stand-in."""

import asyncio
import time
from base64 import b64encode

import jwt
import pytest

from tests.support.http_server import OLDER, RawMcpClient, bearer, running_spile
from tests.support.openid import SigningKey, running_sap_provider

KEY, ISSUER, PUBLIC = "a key: with ümlauts", "https://login.example", "https://spile.example"


@pytest.fixture(scope="module")
def provider():
    with running_sap_provider() as running:
        yield running


def settings_for(provider, probes):
    return probes | {
        "SPILE_API_KEY": KEY,
        "SPILE_PUBLIC_URL": PUBLIC,
        "SPILE_SIGN_IN_ISSUER": ISSUER,
        "SPILE_SIGN_IN_AUDIENCE": "spile",
        "SPILE_SIGN_IN_JWKS_URL": f"{provider.url}/token_keys",
        "SPILE_SIGN_IN_REQUIRED_SCOPE": "use",
        "SPILE_MAX_SESSIONS": "6",
        "SPILE_MAX_CONCURRENT_CALLS": "4",
        "SPILE_LOG_LEVEL": "debug",
    }


@pytest.fixture(scope="module")
def served(tmp_path_factory, provider, probes):
    with running_spile(tmp_path_factory.mktemp("served"), env=settings_for(provider, probes)) as running:
        yield running
    assert "eyJ" not in running.log and KEY not in running.log and "Traceback" not in running.log


def token_of(key, **claims):
    return key.sign(**{"iss": ISSUER, "aud": "spile", "scope": "use"} | claims)


@pytest.fixture
def client_of(served, provider, http):
    def client(name, *version):
        return RawMcpClient(http, served.url, *version, **bearer(token_of(provider.keys[0], sub=name)))

    return client


def basic(text):
    return b"Basic " + b64encode(text.encode())


@pytest.mark.parametrize(
    "shown", [f"Bearer {KEY}".encode(), f"bearer  {KEY}".encode(), basic(f"apiKey:{KEY}")]
)
async def test_the_api_key_is_taken_as_bearer_and_as_basic(served, http, shown):
    assert (await RawMcpClient(http, served.url, authorization=shown).call("whoami"))["user"] == "api-key"


@pytest.mark.parametrize(
    "shown",
    [
        b"Bearer",
        b"Bearer wrong",
        f"Bearer {KEY}x".encode(),
        b"Basic !!",
        b"Basic \xff",
        basic(f"other:{KEY}"),
    ],
)
async def test_anything_else_is_not_the_key(served, http, shown):
    assert (await http.get(f"{served.url}/mcp/health", headers={"authorization": shown})).status_code == 401


@pytest.mark.parametrize("path", ["/mcp", "/mcp/health", "/mcp/reload", "/metrics", "/x", "/oauth/register"])
@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
async def test_without_a_sign_in_there_is_only_the_challenge(served, http, method, path):
    response = await http.request(method, served.url + path, headers={"host": "spile.example"})
    metadata = f"{PUBLIC}/.well-known/oauth-protected-resource/mcp"
    assert response.status_code == 401
    assert response.headers["www-authenticate"] == (
        f'Bearer realm="spile", resource_metadata="{metadata}", scope="use"'
    )


async def test_the_open_routes_tell_nothing_of_the_systems(served, http):
    assert (await http.get(f"{served.url}/healthz")).json() == {"status": "ok"}
    for path in "/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-protected-resource":
        assert (await http.get(served.url + path)).json() == {
            "resource": f"{PUBLIC}/mcp",
            "authorization_servers": [ISSUER],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["use"],
        }


async def test_only_a_token_that_is_right_in_every_part_gets_in(served, provider, http):
    key, now = provider.keys[0], int(time.time())
    claims = jwt.decode(token_of(key), options={"verify_signature": False})
    bad = {
        "expired": token_of(key, exp=now - 1),
        "endless": token_of(key, exp=None),
        "no time": token_of(key, exp="never"),
        "not yet valid": token_of(key, nbf=now + 3600),
        "other audience": token_of(key, aud=["spile.other", "spil"]),
        "no audience": token_of(key, aud=None),
        "other issuer": token_of(key, iss=f"{ISSUER}.other"),
        "no issuer": token_of(key, iss=None),
        "no subject": token_of(key, sub=None),
        "named as the key": token_of(key, sub="API-Key"),
        "bound to a key": token_of(key, cnf={"jkt": "x"}),
        "unsigned": jwt.encode(claims, None, "none", {"kid": key.id}),
        "symmetric": jwt.encode(claims, key.jwk()["n"], "HS256", {"kid": key.id}),
        "other algorithm": jwt.encode(claims, key.private, "RS512", {"kid": key.id}),
        "other key": token_of(SigningKey(key.id)),
        "other content": ".".join([*token_of(key, sub="x").split(".")[:2], token_of(key).split(".")[2]]),
        "too long": token_of(key, padding="x" * 30_000),
    }
    for name, token in bad.items():
        response = await http.get(f"{served.url}/mcp/health", headers=bearer(token))
        assert (name, response.status_code) == (name, 401)
        assert 'error="invalid_token"' in response.headers["www-authenticate"]
    unentitled = await http.get(f"{served.url}/mcp/health", headers=bearer(token_of(key, scope="other")))
    assert unentitled.status_code == 403
    assert 'error="insufficient_scope"' in unentitled.headers["www-authenticate"]
    assert (await http.get(f"{served.url}/mcp/health", headers=bearer(token_of(key)))).status_code == 200


@pytest.mark.slow
async def test_a_token_that_was_good_stops_working_when_it_expires(served, provider, http):
    await http.get(f"{served.url}/mcp/health", headers=bearer(token_of(provider.keys[0])))
    expiry = int(time.time()) + 4
    headers = bearer(token_of(provider.keys[0], exp=expiry))
    assert (await http.get(f"{served.url}/mcp/health", headers=headers)).status_code == 200
    await asyncio.sleep(expiry - time.time() + 0.05)
    assert (await http.get(f"{served.url}/mcp/health", headers=headers)).status_code == 401


@pytest.mark.slow
async def test_keys_are_followed_through_an_outage_and_a_rotation(tmp_path, probes, http):
    async def status_with(key, **claims):
        return (
            await http.get(f"{served.url}/mcp/health", headers=bearer(token_of(key, **claims)))
        ).status_code

    with (
        running_sap_provider() as provider,
        running_spile(tmp_path, env=settings_for(provider, probes)) as served,
    ):
        provider.is_down = True
        assert await status_with(old := provider.keys[0]) == 503
        provider.is_down = False
        assert await status_with(old) == 200
        provider.keys = [SigningKey("second")]
        assert await status_with(provider.keys[0]) == 200
        provider.keys = [SigningKey("second")]
        assert await status_with(provider.keys[0]) == 200
        assert await status_with(old, sub="bob") == 401
    assert "answered with status 502" in served.log


async def test_a_session_serves_only_the_user_who_opened_it(client_of):
    alice, bob = client_of("alice", OLDER), client_of("bob", OLDER)
    await alice.open()
    bob.headers = alice.headers | {"authorization": bob.headers["authorization"]}
    assert (await bob.send_call("whoami")).status_code == 404
    for method in "GET", "DELETE":
        assert (await bob.http.request(method, bob.url, headers=bob.headers)).status_code == 404
    assert await alice.call("whoami") == {"user": "alice", "scopes": ["use"]}
    assert (await alice.http.delete(alice.url, headers=alice.headers)).status_code == 200


async def test_a_session_takes_its_scopes_from_each_requests_own_token(client_of, provider):
    alice = client_of("alice", OLDER)
    await alice.open()
    alice.headers |= bearer(token_of(provider.keys[0], scope="use more"))
    assert (await alice.call("whoami"))["scopes"] == ["more", "use"]
    await alice.http.delete(alice.url, headers=alice.headers)


async def test_sessions_left_open_displace_their_users_own_and_are_bounded_in_all(client_of):
    kept, *left = [client_of("carol", OLDER) for _ in range(8)]
    await kept.open()
    for each in left:
        assert (await each.open()).status_code == 200
        assert (await kept.call("whoami"))["user"] == "carol"
    assert [(await each.send_call("whoami")).status_code for each in left] == [404] * 5 + [200] * 2
    others = [client_of(f"user{number}", OLDER) for number in range(4)]
    assert [(await each.open()).status_code for each in others] == [200, 200, 200, 503]
    for each in kept, *left, *others:
        await each.http.delete(each.url, headers=each.headers)


async def test_one_user_cannot_take_all_the_calls(client_of):
    greedy, other = client_of("greedy"), client_of("other")
    holding = [asyncio.create_task(greedy.call("hold")) for _ in range(2)]
    await other.call("wait_until", held=2)
    refused = (await greedy.send_call("whoami")).json()
    await other.call("wait_until", held=2, then_release=True)
    assert refused["error"]["data"] == {"code": "rate_limited"}
    assert await asyncio.gather(*holding) == [{"held": True}] * 2
    assert (await greedy.call("whoami"))["user"] == "greedy"


async def test_calls_are_bounded_in_all_and_a_client_that_leaves_frees_its_place(client_of, served, http):
    async def until_running(count):
        shown = {"authorization": f"Bearer {KEY}".encode()}
        while (
            f"spile_calls_running {count}.0"
            not in (await http.get(f"{served.url}/metrics", headers=shown)).text
        ):
            await asyncio.sleep(0.02)

    holding = [asyncio.create_task(client_of(f"user{number}").call("hold")) for number in range(4)]
    await until_running(4)
    assert (await client_of("late").send_call("whoami")).json()["error"]["data"] == {"code": "rate_limited"}
    for task in holding:
        task.cancel()
    await until_running(0)
    assert (await client_of("late").call("whoami"))["user"] == "late"
