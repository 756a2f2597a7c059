import json

import keyring
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keyring.errors import NoKeyringError

from spile.errors import SetupError
from spile.settings.load import default_config_file
from spile.settings.schema import Settings
from spile.settings.sources import VARIABLES
from spile.settings.values import reveal

URL = "https://host.example/odata/v4/sales"
SALES = f'[services.sales]\nurl = "{URL}"\n'


def test_flags_beat_variables_beat_dotenv_beat_the_file(load):
    settings = load(
        "port = 1\ndefault_top = 1\nmax_top = 1\nmax_retries = 1",
        bridge='{"maxRetries": 9, "timeoutMs": 9}',
        dotenv="SPILE_PORT=2\nSPILE_DEFAULT_TOP=2\nSPILE_MAX_TOP=2",
        env={"SPILE_PORT": "3", "CAP_MCP_DEFAULT_TOP": "9", "SPILE_DEFAULT_TOP": "3"},
        port="0",
        write=False,
    )
    assert (settings.port, settings.default_top, settings.max_top) == (0, 3, 2)
    assert (settings.max_retries, settings.timeout_ms, settings.per_entity_threshold) == (1, 9, 12)


def test_spile_toml_comes_from_the_config_folder_and_never_from_the_working_directory(
    load, here, monkeypatch
):
    monkeypatch.setattr("platformdirs.user_config_path", lambda *_, **__: here.parent)
    (here / "spile.toml").write_text("default_top = 1")
    assert load().default_top == 25
    default_config_file().write_text("default_top = 2")
    assert load().default_top == 2


@pytest.mark.parametrize(
    ("url", "name", "clean"),
    [
        (f" {URL}/$metadata ", "sales", URL),
        (f"{URL}/%24metadata?$format=xml#top", "sales", URL),
        (
            "HTTPS://h/sap/opu/odata/sap/API_X_SRV;v=0002/",
            "API_X_SRV",
            "https://h/sap/opu/odata/sap/API_X_SRV;v=0002",
        ),
        ("https://h/srvd_a2x/sap/travel/0001", "travel", None),
        ("https://h/V4/Northwind/Northwind.svc", "Northwind", None),
        ("https://api4.example/odata/v2", "api4", None),
        ("http://10.0.0.1:8000", "service", None),
    ],
)
def test_a_url_is_short_for_one_service(load, url, name, clean):
    assert {key: each.url for key, each in load(url=url).services.items()} == {name: clean or url}


def test_a_url_may_carry_the_client_the_language_and_credentials(load):
    sales = load(url=URL.replace("//", "//me:p%40ss@") + "?SAP-CLIENT=10&sap-language=de&x=1").services[
        "sales"
    ]
    assert (sales.url, sales.client, sales.language) == (f"{URL}?x=1", "010", "DE")
    assert (sales.auth.username, reveal(sales.auth.password)) == ("me", "p@ss")


def test_metadata_alone_is_a_service_and_a_projects_address_is_the_app(load, here):
    (here / "My API.edmx").touch()
    assert load(metadata="My API.edmx").services["My_API"].metadata == here / "My API.edmx"
    assert list(load(url="http://localhost:4004/", project=".").services) == ["app"]


def test_a_url_takes_the_files_credentials_only_for_the_same_address(load):
    toml = SALES + 'production = true\nauth = { token = "t" }'
    same = load(toml.replace("services.sales", "services.erp"), url=f"{URL}/").services
    assert (list(same), same["erp"].production, same["erp"].auth_method) == (["erp"], True, "bearer")
    other = load(toml, url="https://other.example/sales").services["sales"]
    assert (other.url, other.auth_method) == ("https://other.example/sales", "none")
    assert (
        load(toml, url=URL, env={"SPILE_USERNAME": "u", "SPILE_PASSWORD": ""}).services["sales"].auth_method
        == "basic"
    )


@pytest.mark.parametrize(
    ("variables", "method"),
    [
        ({"PASSWORD": "", "TOKEN": ""}, "none"),
        ({"USERNAME": "u", "PASSWORD": "p"}, "basic"),
        ({"TOKEN": "t"}, "bearer"),
        ({"TOKEN": "t", "USERNAME": "u", "AUTH": " Bearer"}, "bearer"),
        ({"TOKEN_URL": URL, "CLIENT_ID": "c", "CLIENT_SECRET": "s"}, "oauth2-cc"),
    ],
)
@pytest.mark.parametrize("prefix", ["SPILE_", "CAP_MCP_"])
def test_the_kind_of_logon_is_inferred(load, prefix, variables, method):
    settings = load(env={prefix + name: value for name, value in {"URL": URL, **variables}.items()})
    assert settings.services["sales"].auth_method == method
    assert settings.tool_mode == ("auto" if prefix == "CAP_MCP_" else "generic")
    assert settings.max_top == (200 if prefix == "CAP_MCP_" else 5000)


@pytest.mark.parametrize("source", ["env", "dotenv"])
def test_credentials_stay_with_the_host_that_they_were_set_for(load, source):
    given = {"env": {"SPILE_URL": URL, "SPILE_TOKEN": "t"}, "dotenv": f"SPILE_URL={URL}\nSPILE_TOKEN=t"}
    assert load(url=f"{URL}2", **{source: given[source]}).services["sales2"].auth_method == "bearer"
    assert load(url="https://public.example/a", **{source: given[source]}).services["a"].auth_method == "none"
    assert any("names another host" in warning for warning in load.warnings)


@pytest.mark.parametrize(
    "given",
    [
        {"env": {"CAP_MCP_TOKEN": "t"}},
        {"env": {"CAP_MCP_URL": f"{URL}2"}},
        {"dotenv": "CAP_MCP_TOOL_MODE=generic"},
        {"bridge": json.dumps({"entityDeny": ["A"]})},
    ],
)
def test_any_of_the_bridges_settings_keeps_its_page_limit(load, given):
    assert load(url=URL, **given).max_top == 200
    assert load(url=URL, **given, toml="max_top = 900").max_top == 900


def test_the_bridges_file_is_read(load):
    auth = {"kind": "oauth2-cc", "tokenUrl": URL, "clientId": "c", "clientSecret": "s"}
    bridge = json.dumps(
        {"$schema": "", "url": URL, "auth": auth, "writeEnabled": True, "entityDeny": ["A"], "port": 0}
    )
    settings = load(bridge=bridge)
    assert (settings.tool_mode, settings.write_enabled, settings.entity_deny, settings.port) == (
        "auto",
        True,
        ["A"],
        0,
    )
    assert settings.services["sales"].auth.client_id == "c"
    assert (settings.max_top, load(bridge=bridge, env={"SPILE_MAX_TOP": "900"}).max_top) == (200, 900)
    assert load(bridge=bridge, env={"CAP_MCP_TOOL_MODE": "generic"}).tool_mode == "generic"
    assert load.warnings == []


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"SAP_HOST": "dev.example"}, "http://dev.example:8000"),
        (
            {"SAP_HOST": "dev.example", "SAP_PORT": "44300", "SAP_PROTOCOL": "HTTPS"},
            "https://dev.example:44300",
        ),
        ({"SAP_HOST": "dev.example:50000"}, "http://dev.example:50000"),
        ({"SAP_HOST": "https://dev.example/"}, "https://dev.example"),
    ],
)
def test_sap_host_is_short_for_one_abap_system(load, variables, url):
    more = {"SAP_CLIENT": "001", "SAP_USER": "DEV", "SAP_PASSWORD": " p${x} ", "SAP_TIMEOUT_MS": "5"}
    dev = load(env=variables | more).abap["dev"]
    assert (dev.url, dev.client, dev.language, dev.timeout_ms) == (url, "001", "EN", 5)
    assert (dev.auth.username, reveal(dev.auth.password)) == ("DEV", " p${x} ")


def test_paths_start_from_the_file_that_names_them(load, here):
    (here.parent / "sales.edmx").touch()
    toml = f'policy_file = "p.json"\nextensions = "a.py, ./more, installed"\n{SALES}metadata = "sales.edmx"'
    settings = load(toml, env={"SAP_MCP_AUDIT_FILE": "audit.jsonl"})
    assert (settings.policy_file, settings.audit_file) == (here.parent / "p.json", here / "audit.jsonl")
    assert settings.extensions == [str(here.parent / "a.py"), str(here.parent / "more"), "installed"]
    assert settings.services["sales"].metadata == here.parent / "sales.edmx"


def test_secrets_come_from_variables_and_the_keyring(load, monkeypatch):
    monkeypatch.setattr(keyring, "get_password", lambda service, name: {"sap": "from ring"}.get(name))
    toml = (
        SALES
        + 'hints = "${NOT} one"\nheaders = { A = "x ${SPILE_A}", B = "keyring:sap", C = "${C}", D = "${D}" }'
    )
    sales = load(toml, env={"SPILE_A": "1", "C": "keyring:sap"}, dotenv="D=local").services["sales"]
    assert [reveal(value) for value in sales.headers.values()] == ["x 1", "from ring", "from ring", "local"]
    assert (sales.hints, load.warnings) == ("${NOT} one", [])
    with pytest.raises(SetupError, match="keyring set spile other"):
        load('api_key = "keyring:other"')


def test_a_machine_without_a_keyring_says_so(load, monkeypatch):
    def refuse(service, name):
        raise NoKeyringError

    monkeypatch.setattr(keyring, "get_password", refuse)
    with pytest.raises(SetupError, match="needs a keyring"):
        load(env={"SPILE_API_KEY": "keyring:key"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_are_read(load, encoding):
    settings = load(
        'tool_mode = " Compact"\r\nentity_deny = "A, B,"\r\n'.encode(encoding),
        dotenv="export spile_log_level = WARNING # loud\r\nnot ours\r\nSPILE_SERVER_NAME='grün'\r\n".encode(
            encoding
        ),
    )
    assert (settings.tool_mode, settings.entity_deny) == ("compact", ["A", "B"])
    assert (settings.log_level, settings.server_name) == ("warn", "grün")


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"toml": "max_tops = 1"}, r"max_tops in .*spile.toml is not a setting. Did you mean max_top\?"),
        ({"toml": SALES + "auth.pasword = 'hunter2'"}, r"services.sales.auth.pasword in .* mean password\?"),
        ({"toml": SALES + "password = 'hunter2'"}, "It belongs in auth"),
        ({"toml": SALES + "write_enabled = true"}, "It belongs at the top"),
        ({"toml": "[service.sales]\nurl = 'x'"}, r"service in .* mean services\?"),
        ({"toml": "[sign_in]\nisuer = 'x'"}, r"mean issuer\?"),
        ({"toml": f"[services]\nurl = '{URL}'"}, r"\[services.NAME\]"),
        ({"toml": f"url = '{URL}'"}, r"under a heading"),
        ({"toml": "[services.sales]"}, "sales needs a url"),
        ({"toml": SALES + SALES.replace("services", "abap")}, "two systems are named sales"),
        ({"toml": SALES + "destination = 'D'"}, "url is a path"),
        ({"toml": SALES + "client = 'abc'"}, "three digits"),
        ({"toml": SALES + "ca_file = 'no.pem'"}, "there is no file"),
        (
            {"toml": SALES + "auth = { username = 'u', password = '${NOPE}' }"},
            r"\$\{NOPE\}, which is not set",
        ),
        ({"toml": SALES + 'headers = { A = "hunter2\\nB: c" }'}, "not a valid HTTP header"),
        ({"toml": 'policy_file = "C:\\Users\\me"'}, "single quotes"),
        ({"toml": 'policy_file = ""'}, "policy_file in .* is empty"),
        ({"toml": "a = " + "[" * 5000}, "not valid TOML"),
        ({"toml": b"server_name = '\xfc'"}, "Save it as UTF-8"),
        ({"toml": "#" * 1_000_001}, "larger than the limit"),
        ({"config": "missing.toml"}, "cannot be read"),
        ({"bridge": '{"toolMod": "auto"}'}, r"mean toolMode\?"),
        ({"bridge": "[]"}, "must hold a JSON object"),
        ({"bridge": '{"url": 5}'}, "url in .*must"),
        ({"dotenv": "SPILE_PASSWORD='hunter2"}, "line 1"),
        ({"env": {"SPILE_ENTITY_DENIE": "A"}}, r"mean SPILE_ENTITY_DENY\?"),
        ({"env": {"SPILE_DENY": "A"}}, r"mean SPILE_ENTITY_DENY\?"),
        ({"env": {"SPILE_READ_ONLY": "1"}}, r"mean SPILE_WRITE_ENABLED\?"),
        ({"env": {"SPILE_MAX_TOP": "many"}}, "SPILE_MAX_TOP: must be a valid integer"),
        ({"env": {"SAP_HOST": "h", "SAP_PORT": "x"}}, "SAP_PORT must be a number"),
        ({"env": {"SPILE_PASSWORD": "hunter2"}, "url": URL}, "SPILE_PASSWORD: basic also needs username"),
        ({"env": {"SPILE_CLIENT_ID": "c"}, "url": URL}, "needs token_url and client_secret"),
        ({"env": {"SPILE_TOKEN": "hunter2", "SPILE_USERNAME": "u"}, "url": URL}, "choose with kind"),
        ({"url": "u:hunter2@host/odata"}, "must start with http"),
        ({"url": "http://u:hunter2@host:port/"}, "host or port"),
        ({"env": {"SPILE_ENTITY_DENY": '["A","B"]'}}, "is not one name"),
        ({"env": {"SPILE_ENTITY_DENY": "A B"}}, "a lone name with a space"),
        ({"env": {"SPILE_REDACT_FIELDS": "A;B"}}, "is not one name"),
        ({"toml": 'entity_deny = ["A,B"]'}, "is not one name"),
        ({"toml": 'api_key = "${KEY}"', "env": {"KEY": ""}}, "which is not set"),
        ({"toml": 'api_key = ""'}, "api_key in .* at least 1"),
        ({"env": {"SPILE_USERNAME": "u"}, "url": URL}, "also needs password"),
        ({"tool_mode": "big"}, "--tool-mode: must be 'generic'"),
    ],
)
def test_a_mistake_gets_one_message_with_its_place_and_no_secret(load, sources, message):
    with pytest.raises(SetupError, match=message) as raised:
        load(**sources)
    assert "hunter2" not in raised.value.message


def test_a_name_in_a_list_may_hold_a_space(load):
    assert load('entity_deny = [" My Tax "]').entity_deny == ["My Tax"]


def test_variables_of_other_programs_do_not_stop_the_start(load):
    kubernetes = {
        "SPILE_PORT": "tcp://10.0.0.1:80",
        "SPILE_SERVICE_HOST": "10.0.0.1",
        "SPILE_PORT_80_TCP": "x",
    }
    assert load(env=kubernetes | {"SPILE_BINARY": "x"}).port == 3333
    assert load.warnings == ["SPILE_BINARY is not a setting, and is ignored."]


_VALUES = st.one_of(
    st.sampled_from([URL, "1", "true", "~x/\\", "${A}", "http://[", "/a", ""]),
    st.text(st.characters(codec="utf-8"), max_size=8),
)
_JSON = st.recursive(
    _VALUES | st.integers() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["url", "kind", "a"]), inner, max_size=2)
    ),
    max_leaves=3,
)
_KEYS = [
    "url",
    "auth",
    "metadata",
    "annotations",
    "destination",
    "policyFile",
    "entityDeny",
    "config",
    "serviceKeyFile",
    "port",
]


@given(
    variables=st.dictionaries(
        st.sampled_from(sorted(name for name in VARIABLES if "CAP" not in name)), _VALUES, max_size=5
    ),
    bridge=st.dictionaries(st.sampled_from(_KEYS), _JSON, max_size=3),
    trusted=st.booleans(),
)
def test_any_input_gives_settings_or_a_setup_error(load, variables, bridge, trusted):
    dotenv = "\n".join(f"{name}='{value}'" for name, value in variables.items())
    flags = {"env_file": ".env", "config": "cap-mcp.config.json"} if trusted else {}
    try:
        assert isinstance(load(dotenv=dotenv, bridge=json.dumps(bridge), **flags), Settings)
    except SetupError as error:
        assert error.message.strip()


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return (
        f"[{', '.join(map(_toml, value))}]"
        if isinstance(value, list)
        else json.dumps(value if value is not None else 0)
    )


@given(
    table=st.sampled_from(
        ["services", "services.a", "abap.a.auth", "services.a.headers", "sign_in", "port", "extensions"]
    ),
    values=st.dictionaries(
        st.sampled_from(["url", "auth", "metadata", "annotations", "token", "a", "project"]),
        _JSON,
        max_size=3,
    ),
    url=st.sampled_from([None, URL, "https://host.example/a"]),
)
def test_any_shape_of_table_gives_settings_or_a_setup_error(load, table, values, url):
    try:
        assert isinstance(load(f"{table} = {_toml(values)}", url=url), Settings)
    except SetupError as error:
        assert error.message.strip()


def test_names_in_a_list_may_hold_spaces(load):
    assert load(env={"SPILE_ENTITY_DENY": "My Item, Secrets"}).entity_deny == ["My Item", "Secrets"]
