"""Every command of the manual runs, every sample loads, and every link leads somewhere."""

import asyncio
import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from spile.cli.main import spile
from spile.gate.policy.loader import load_policy
from tests.support.cap import compiled_csn, project_folder
from tests.support.command import sdk_client
from tests.support.demo import running_demo
from tests.support.harness import agent_for
from tests.support.shared_data import ROOT

FILES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]
PAGES = {
    file.relative_to(ROOT).as_posix(): MarkdownIt().enable("table").parse(file.read_text("utf-8"))
    for file in sorted(FILES)
}
NOT_RUN = {
    r"uv run pytest|\.ci/run": "it runs this test",
    r"uv tool install": "tests/cli/test_install.py installs outside the checkout",
    r"(uv run )?python -m benchmarks": "benchmarks take minutes",
    r"docker ": "it needs a container engine",
    r"\(cd examples/cap-sales": "it takes a fixed port; the fixture `cap` starts the same project",
    r".* --host 0\.0\.0\.0": "tests serve on loopback only",
    r"curl .*/oauth/register": "it needs a provider; tests/server/http/test_broker.py registers clients",
    r".*examples/(northwind|btp)/": "it calls a host on the internet; tests/cap loads these settings",
    r"spile console (?!--link)": "it serves until stopped, which tests/server/console covers",
}
_ACTIVATION = [
    """spile call sap_write_source '{"objectName":"ZCL_SANDBOX_PRICING","source":"rv_discount = NUMBER.",
    "method":"calculate_discount"}' --demo --write""",
    """spile call sap_activate '{"objectName":"ZCL_SANDBOX_PRICING"}' --demo --write --policy policy.json
    # approval_required""",
]
_DELETE = ["""spile call delete_entity '{"entitySet":"Orders","key":"0000000009"}' --demo --write
    # approval_required"""]  # fmt: skip
# What a page takes for granted, before the commands that these patterns find.
EARLIER = {
    r"spile approvals (show ID|approve ID --as|reject)": _ACTIVATION,
    r"spile approvals approve ID +#": _DELETE,
    r"spile audit list --": _DELETE,
    r"spile --policy": ["export SPILE_DEMO=true"],
}
PASSPHRASE = "a long passphrase"


def blocks(page, *languages):
    return [each.content for each in PAGES[page] if each.type == "fence" and each.info in languages]


def samples(*languages):
    return [
        pytest.param(page, text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, *languages))
    ]


def commands(page):
    """Each with the lines that the page shows as its output."""
    for block in blocks(page, "sh", "console", ""):
        if block.startswith("$ "):
            for line, *shown in (part.splitlines() for part in re.split(r"(?m)^\$ ", block)[1:]):
                yield line, shown
        elif block not in blocks(page, ""):
            yield from ((line, []) for line in block.splitlines() if line.strip())


def words_of(text):
    return " ".join(re.sub("[─-▟…]", "", text).split())


class Shell:
    def __init__(self, monkeypatch, addresses) -> None:
        self._monkeypatch, self._addresses, self._last_id = monkeypatch, addresses, ""

    def run(self, line):
        """An error's code in the comment says that the command must fail with it."""
        words = shlex.split(line.removeprefix("uv run "), comments=True)
        if words[0] == "export":
            for word in words[1:]:
                self._monkeypatch.setenv(*word.split("=", 1))
            return ""
        assert words[0] == "spile", f"Run this, or list it in NOT_RUN: {line}"
        words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
        arguments = [self._filled_in(word) for word in words[1:]]
        if arguments[0].startswith("-") and "--print-model" not in arguments:
            return asyncio.run(self._serve(arguments))
        typed = "y" if "approve" in arguments and "--as" not in arguments else PASSPHRASE
        result = CliRunner().invoke(spile, arguments, input=f"{typed}\n", catch_exceptions=False)
        refusal = re.search(r"# ([a-z]+_[a-z_]+)$", line)
        assert result.exit_code == bool(refusal), (line, result.output)
        assert not refusal or f'"code":"{refusal[1]}"' in result.output
        if found := re.search(r'"(?:changeId|approvalId)":"(\w+)"', result.output):
            self._last_id = found[1]
        if target:
            Path(target).write_text(result.stdout, "utf-8")
        return result.stdout

    def _filled_in(self, word):
        if word == "URL" or word.startswith(("http://", "https://")):
            return self._addresses(word)
        if word.startswith("~/"):
            return word.removeprefix("~/")
        return self._last_id if word == "ID" else word.replace(': "ID"}', f': "{self._last_id}"}}')

    async def _serve(self, arguments):
        async with sdk_client("stdio", *arguments) as client:
            assert (await client.list_tools()).tools
        return ""


@pytest.fixture(scope="module")
def system():
    with running_demo() as demo:
        yield demo


def lay_out(folder, system):
    """The files that the manual's commands name."""
    shutil.copytree(ROOT / "examples/product-catalog", folder / "examples/product-catalog")
    shutil.copytree(ROOT / "docs", folder / "handbook")
    shutil.copy(ROOT / "examples/abap/policy.json", folder)
    (folder / "my_tools.py").write_text(blocks("docs/extensions.md", "python")[0])
    (folder / "spile.toml").write_text(f'[services.sales]\nurl = "{system.sales_url}"')
    with urlopen(f"{system.sales_url}/$metadata") as answer:
        (folder / "sales.edmx").write_bytes(answer.read())


def run_page(page, folder, monkeypatch, system, cap=None):
    def own_address(placeholder):
        if "github.com" in placeholder:
            return str(ROOT / "docs")
        return cap.url + urlsplit(placeholder).path if ":4004" in placeholder else system.sales_url

    monkeypatch.setattr("spile.telemetry.logs.configure", lambda settings: None)
    lay_out(folder, system)
    shell = Shell(monkeypatch, own_address)
    with chdir(folder):
        for number, (line, shown) in enumerate(commands(page)):
            if any(re.match(pattern, line) for pattern in NOT_RUN):
                continue
            for pattern, earlier in EARLIER.items():
                if re.match(pattern, line) and page != "docs/getting-started.md":
                    shell.run("spile demo --reset")
                    for each in earlier:
                        shell.run(each.replace("NUMBER", str(number)))
            output = shell.run(line)
            if '"columns"' in output and shown:  # the page shows the terminal's table
                assert [row for row in shown[2:] if words_of(row).split()[-1] not in output] == []
            else:
                assert [row for row in shown if words_of(row) not in words_of(output)] == []


WITH_COMMANDS = [page for page in PAGES if any(commands(page))]
ON_CAP = [page for page in WITH_COMMANDS if any("--project" in line for line, _ in commands(page))]


@pytest.mark.parametrize("page", [page for page in WITH_COMMANDS if page not in ON_CAP])
def test_the_commands_of_a_page_work_in_their_order(page, tmp_path, monkeypatch, system):
    run_page(page, tmp_path, monkeypatch, system)


@pytest.mark.parametrize("page", ON_CAP)
def test_so_do_those_for_a_cap_project(page, monkeypatch, system, cap):
    with project_folder(None) as folder:
        for name in ("bookshop", "examples/cap-sales"):
            shutil.copytree(ROOT / "examples/cap-sales", folder / name, ignore=lambda *_: ["node_modules"])
        (folder / "gen/srv/srv").mkdir(parents=True)
        (folder / "gen/srv/srv/csn.json").write_text(compiled_csn(folder / "bookshop"), "utf-8")
        run_page(page, folder, monkeypatch, system, cap)


def test_no_reason_is_left_for_a_command_that_has_gone():
    lines = [line for page in PAGES for line, _ in commands(page)]
    assert [each for each in NOT_RUN | EARLIER if not any(re.match(each, line) for line in lines)] == []


@pytest.mark.parametrize(("page", "sample"), samples("toml"))
def test_a_settings_sample_loads(page, sample, load, tmp_path, monkeypatch):
    if "[project." in sample:
        return  # a package's pyproject.toml
    monkeypatch.setattr("keyring.get_password", lambda service, name: "secret")
    key = {"url": "https://abap.example", "uaa": {"url": "https://uaa.example", "clientid": "c"}}
    key["uaa"]["clientsecret"] = "s"
    (tmp_path / "service-key.json").write_text(json.dumps(key))
    (tmp_path.parent / "bookshop").mkdir(exist_ok=True)
    settings = load(sample, env=dict.fromkeys(re.findall(r"\$\{(\w+)\}", sample), "secret"))
    derived = [f"{name}_odata" for name, each in settings.abap.items() if each.services]
    assert sorted([*settings.systems, *settings.views]) == sorted(
        re.findall(r"^\[\w+\.(\w+)\]", sample, re.M) + derived
    )
    assert load.warnings == []


@pytest.mark.parametrize(("page", "sample"), samples("json"))
def test_a_json_sample_is_json_and_a_policy_loads(page, sample, tmp_path):
    assert isinstance(json.loads(sample), dict)
    if page == "docs/policy.md":
        (tmp_path / "policy.json").write_text(sample)
        assert load_policy(tmp_path / "policy.json") != load_policy(None)


async def test_the_sample_extensions_work(tmp_path, system):
    (file := tmp_path / "my_tools.py").write_text("\n\n".join(blocks("docs/extensions.md", "python")))
    async with agent_for(tmp_path, system.sales_url, extensions=[str(file)]) as agent:
        assert len(await agent.rows("Orders")) == 5
        rows = await agent.rows("Orders", filter="CustomerID eq '0000001008'", top=200)
        assert len(rows) > 5
        assert await agent.call("count_orders", customer="0000001008") == {"orders": len(rows)}


def anchors_of(page):
    tokens = PAGES[page]
    titles = [tokens[index + 1].content for index, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    inline = [child for token in PAGES[page] for child in token.children or ()]
    links = [urlsplit(link) for each in inline if (link := each.attrGet("href") or each.attrGet("src"))]
    for link in (each for each in links if not each.scheme):
        file = ((ROOT / page).parent / link.path).resolve() if link.path else ROOT / page
        assert file.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors_of(file.relative_to(ROOT).as_posix()), (
            link.geturl()
        )
