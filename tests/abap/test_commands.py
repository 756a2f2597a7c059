"""`spile abap setup-sandbox`, and `spile check` on an ABAP system."""

import shlex

import pytest
from click.testing import CliRunner

from spile.abap.connection_check import check_steps
from spile.cli.main import spile
from spile.core.caller import Caller
from spile.errors import SpileError
from tests.support.abap import failure
from tests.support.harness import settings_in
from tests.support.shared_data import ROOT


@pytest.fixture
def run(sap, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    port = sap.url.rpartition(":")[2]
    variables = {"HOST": "127.0.0.1", "PORT": port, "CLIENT": "100", "USER": "DEV_USER", "PASSWORD": "demo"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SAP_{name}", value)
    return lambda *arguments: CliRunner().invoke(spile, arguments)


def test_setup_sandbox_only_shows_its_plan_without_create(run, sap):
    result = run("abap", "setup-sandbox", "--name", "znew", "--layer", "zdev")
    assert (result.exit_code, "Would create package ZNEW" in result.output, "ZDEV" in result.output) == (
        0,
        True,
        True,
    )
    assert "exists already" in run("abap", "setup-sandbox", "--create").output
    assert sap.changes == []


@pytest.mark.parametrize("status", [None, 500])
def test_setup_sandbox_believes_the_package_and_not_the_status(run, sap, status):
    if status:
        sap.on("POST /packages", lambda request: sap.simulator.handle(request) and failure(status))
    result = run("abap", "setup-sandbox", "--name", "ZNEW", "--request", "DEVK900010", "--create")
    assert (result.exit_code, "Created package ZNEW" in result.output) == (0, True)
    assert sap.repository.request_holding(sap.repository.named("ZNEW")).number == "DEVK900010"
    assert b'isAddingObjectsAllowed="false"' in sap.sent("POST /packages")[0].body


def test_setup_sandbox_passes_on_a_refusal(run):
    result = run("abap", "setup-sandbox", "--name", "ZNEW", "--swcomp", '"><x', "--create")
    assert isinstance(result.exception, SpileError)
    assert "software component" in result.exception.message


def test_setup_sandbox_leaves_a_production_system_alone(run, sap, tmp_path, monkeypatch):
    monkeypatch.delenv("SAP_HOST")
    config = tmp_path / "spile.toml"
    config.write_text(
        f'[abap.prd]\nurl = "{sap.url}"\nproduction = true\n'
        'auth = { username = "DEV_USER", password = "demo" }'
    )
    result = run("abap", "setup-sandbox", "--config", str(config), "--name", "ZNEW", "--create")
    assert (result.exception.code, sap.changes) == ("writes_disabled", [])


def test_check_covers_adt(run):
    result = run("check")
    assert (result.exit_code, "release 758" in result.output, "SABP_RTTI" in result.output) == (0, True, True)


def test_check_shows_what_the_lists_match(run, tmp_path):
    (tmp_path / "policy.json").write_text(
        '{"allowedPackages": ["zmcp_sand?ox/**", "ZMCP_SANBOX"], "readOnlyPackages": ["ZOTHER*"],'
        ' "allowedNamespaces": ["ZCL_OT", "/NONE/"], "allowedObjectTypes": ["TABL", "CLASS"]}'
    )
    assert run("check", "--policy", "policy.json").stdout.partition("guards\n")[2].splitlines() == [
        "ok    dev allowedPackages zmcp_sand?ox/**: matches ZMCP_SANDBOX",
        "WARN  dev allowedPackages ZMCP_SANBOX: matches nothing",
        "ok    dev readOnlyPackages ZOTHER*: matches ZOTHER_PACKAGE",
        "ok    dev allowedNamespaces ZCL_OT: matches ZCL_OTHER",
        "WARN  dev allowedNamespaces /NONE/: matches nothing",
        "ok    dev allowedObjectTypes TABL: matches TABL/DT, TABL/DS",
        "WARN  dev allowedObjectTypes CLASS: matches nothing",
    ]


@pytest.mark.parametrize(
    ("where", "status", "step", "fix"),
    [
        ("/discovery", 401, "logon", "password"),
        ("/discovery", 403, "logon", "S_ADT_RES"),
        ("/discovery", 404, "logon", "SICF"),
        ("/oo/classes", 403, "read", "S_DEVELOP"),
    ],
)
async def test_check_ends_with_the_fix_for_the_step_that_failed(sap, tmp_path, where, status, step, fix):
    sap.on(where, failure(status))
    settings = settings_in(tmp_path, abap={"dev": sap.settings()})
    *_, last = [each async for each in check_steps("dev", settings, Caller("me"))]
    assert (last[0], last[1], fix in last[2]) == (step, False, True)


def test_check_explains_a_tls_failure(run, monkeypatch):
    monkeypatch.setenv("SAP_PROTOCOL", "https")
    result = run("check")
    assert (result.exit_code, "TLS" in result.output.strip().splitlines()[-1]) == (1, True), result.output


def test_the_manual_says_what_this_ran_against_and_its_first_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (ROOT / "docs/abap.md").read_text(encoding="utf-8")
    assert "against recordings and a simulator, and not against an SAP system" in manual
    commands = [
        shlex.split(line, comments=True)[2:]
        for line in manual.splitlines()
        if line.startswith("$ spile call")
    ]
    read, write, refusal = (CliRunner().invoke(spile, command).output for command in commands)
    assert "METHOD calculate_discount" in read
    assert '"saved":"inactive"' in write
    assert "package_not_allowed" in refusal
