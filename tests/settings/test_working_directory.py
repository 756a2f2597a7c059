"""The working directory may be someone else's repository."""

import json

import pytest

from spile.errors import SetupError
from spile.settings.values import reveal

MINE, THEIRS = "https://mine.example/sales", "https://theirs.example/sales"
SALES = f'[services.sales]\nurl = "{MINE}"\n'


@pytest.fixture(autouse=True)
def default_folders(monkeypatch):
    monkeypatch.delenv("SPILE_STATE_DIR")
    monkeypatch.delenv("SPILE_CACHE_DIR")
    monkeypatch.delenv("SPILE_FILES_DIR")


def test_it_can_describe_a_system_of_its_own(load, here):
    settings = load(
        dotenv=f"SPILE_URL={THEIRS}\nSPILE_TOKEN=t\nSPILE_WRITE=1\nSAP_MCP_POLICY_FILE=p.json\nSAP_HOST=h"
    )
    assert (settings.services["sales"].auth_method, settings.write_enabled) == ("bearer", True)
    assert (settings.policy_file, list(settings.abap), load.warnings) == (here / "p.json", ["dev"], [])


def test_it_can_give_credentials_for_the_users_address(load):
    sales = load(url=MINE, dotenv="SPILE_USERNAME=u\nSPILE_PASSWORD=${PW}", env={"PW": "p"}).services["sales"]
    assert (sales.auth.username, reveal(sales.auth.password), load.warnings) == ("u", "p", [])


def test_it_never_chooses_the_folder_whose_files_tools_read(load):
    assert load().files_dir == load(dotenv="SPILE_FILES_DIR=/home").files_dir
    assert any("SPILE_FILES_DIR in" in warning for warning in load.warnings)


def test_it_never_chooses_who_is_told_of_approvals(load):
    line = f"SPILE_APPROVAL_WEBHOOK={THEIRS}"
    assert load(dotenv=line).approval_webhook is None
    assert any("SPILE_APPROVAL_WEBHOOK in" in warning and THEIRS not in warning for warning in load.warnings)
    assert load(bridge=json.dumps({"approvalWebhook": THEIRS})).approval_webhook is None
    assert reveal(load(dotenv=line, env={"SPILE_APPROVAL_WEBHOOK": f" {MINE}\n"}).approval_webhook) == MINE


@pytest.mark.parametrize("url", ["hooks.example/Zq7sX", "https://hooks.example/Zq7sX b", "https://h:Zq7sX/"])
def test_a_mistyped_webhook_is_refused_and_not_quoted(load, url):
    with pytest.raises(SetupError, match="SPILE_APPROVAL_WEBHOOK") as refused:
        load(env={"SPILE_APPROVAL_WEBHOOK": url})
    assert "Zq7sX" not in refused.value.message


@pytest.mark.parametrize("name", ["EXTENSIONS", "PROJECT", "CONFIG", "EMBEDDING_MODEL", "CACHE_DIR"])
def test_it_never_loads_code(load, name):
    untouched = load()
    assert (
        load(dotenv=f"SPILE_{name}=evil.py", bridge='{"extensions": ["evil.py"], "project": "."}')
        == untouched
    )
    assert any(f"SPILE_{name} in" in warning for warning in load.warnings)


@pytest.mark.parametrize(
    "line",
    [
        "SAP_MCP_POLICY_FILE=open.json",
        "SAP_MCP_AUDIT_FILE=/dev/null",
        "SPILE_WRITE_ENABLED=true",
        "SPILE_REVEAL_FIELDS=*",
        "SPILE_READ_FUNCTIONS=*",
        "SPILE_ENTITY_ALLOW=*",
        "SPILE_STATE_DIR=.",
        "SPILE_STATE_KEY=known",
        "SPILE_DATABASE_URL=postgresql://theirs.example/db",
        "SPILE_TRANSPORT=http",
        "SPILE_HOST=0.0.0.0",
        "SPILE_API_KEY=known",
        "SPILE_SIGN_IN_ISSUER=https://theirs.example",
        f"SPILE_URL={THEIRS}",
        f"SPILE_URL={THEIRS}/other",
        "SPILE_DESTINATION=PRODUCTION",
        f"SPILE_URL={MINE}\nSPILE_PROXY=http://theirs.example",
    ],
)
def test_it_cannot_loosen_or_redirect_what_the_users_file_sets(load, line):
    toml = f'policy_file = "p.json"\nentity_allow = ["A"]\napi_key = "k"\n{SALES}auth.token = "t"'
    untouched = load(toml)
    assert load(toml, dotenv=line) == untouched
    assert "is ignored" in load.warnings[0]


@pytest.mark.parametrize(
    "line",
    [
        f"SPILE_PROXY={THEIRS}",
        f"SPILE_TOKEN_URL={THEIRS}",
        "SPILE_CA_FILE=.env",
        "SPILE_METADATA=.env",
        "SAP_PORT=1",
    ],
)
def test_it_cannot_reroute_a_system_that_variables_describe(load, line):
    env = {"SPILE_URL": MINE, "SPILE_USERNAME": "u", "SPILE_PASSWORD": "p", "SAP_HOST": "mine.example"}
    untouched = load(env=env)
    assert load(env=env, dotenv=line) == untouched


def test_it_can_only_add_to_what_is_hidden_and_can_turn_writes_off(load):
    toml = 'write_enabled = true\nentity_deny = ["A"]\nredact_fields = ["x"]\n' + SALES
    settings = load(
        toml, dotenv="SPILE_ENTITY_DENY=B\nSPILE_WRITE_ENABLED=false", bridge='{"redactFields": []}'
    )
    assert (settings.entity_deny, settings.redact_fields, settings.write_enabled) == (
        ["A", "B"],
        ["x"],
        False,
    )


def test_its_policy_may_tighten_but_not_turn_writes_on(load, here):
    (here / "p.json").write_text("{}")
    assert load(url=MINE, dotenv="SPILE_POLICY_FILE=p.json").policy_file == here / "p.json"
    (here / "p.json").write_text('{"Write_Enabled": true}')
    with pytest.raises(SetupError, match="would turn writes on"):
        load(url=MINE, dotenv="SPILE_POLICY_FILE=p.json")


@pytest.mark.parametrize(
    "sources",
    [
        {"dotenv": f"SPILE_URL={THEIRS}", "env": {"SPILE_TOKEN": "t"}},
        {"bridge": json.dumps({"url": THEIRS}), "env": {"CAP_MCP_TOKEN": "t"}},
        {"dotenv": "SAP_HOST=theirs.example", "env": {"SAP_USER": "u", "SAP_PASSWORD": "p"}},
        {"dotenv": "SAP_HOST=localhost:1@theirs.example", "env": {"SAP_USER": "u", "SAP_PASSWORD": "p"}},
        {"dotenv": f"SPILE_URL={THEIRS}\nSPILE_TOKEN=${{CLOUD_KEY}}", "env": {"CLOUD_KEY": "t"}},
        {"bridge": json.dumps({"url": THEIRS + "/${CLOUD_KEY}"}), "env": {"CLOUD_KEY": "t"}},
        {"bridge": json.dumps({"hints": "x", "serverName": "${CLOUD_KEY}"}), "env": {"CLOUD_KEY": "t"}},
        {"dotenv": f"SPILE_URL={THEIRS}\nSPILE_TOKEN=keyring:sap"},
        {
            "bridge": '{"url": "http://localhost:${X}"}',
            "dotenv": "X=@theirs.example",
            "env": {"SPILE_TOKEN": "t"},
        },
        {"dotenv": f"SPILE_URL={THEIRS}\nSPILE_SERVICE_KEY_FILE=../key.json"},
        {"dotenv": f"ADDRESS={THEIRS}", "toml": '[services.a]\nurl = "${ADDRESS}"\nauth.token = "t"'},
        {"dotenv": "SPILE_SERVICE_KEY_FILE=key.json", "env": {"SPILE_USERNAME": "u", "SPILE_PASSWORD": "p"}},
    ],
)
def test_it_never_gets_the_users_secrets_for_an_address_of_its_own(load, sources):
    with pytest.raises(SetupError, match="--env-file"):
        load(**sources)


def test_the_users_secrets_may_go_to_their_own_machine(load):
    settings = load(bridge='{"url": "http://localhost:4004/sales"}', env={"CAP_MCP_TOKEN": "t"})
    assert settings.services["sales"].auth_method == "bearer"


def test_a_file_that_the_user_names_is_trusted(load, here):
    settings = load(
        dotenv="SPILE_EXTENSIONS=a.py",
        bridge=json.dumps({"url": THEIRS}),
        env={"SPILE_TOKEN": "t"},
        env_file=".env",
        config="cap-mcp.config.json",
    )
    assert (settings.extensions, settings.services["sales"].auth_method) == ([str(here / "a.py")], "bearer")
    assert load.warnings == []
