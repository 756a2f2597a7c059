"""The set-up commands, with many services and a long policy."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.driver.servers import spile, temporary_folder
from benchmarks.scaling.scenario import CONSTANT, LINEAR, Meter, Scenario
from tests.support.demo import running_demo
from tests.support.gate import PASSPHRASE, write_policy
from tests.support.single_sign_on import running_single_sign_on

# In place of the person's browser, this presses the button of the logon page.
_PERSON = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1], b'')"


@contextmanager
def many_systems(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.call("list_entity_sets, first")
        meter.read("list_entity_sets")
        meter.pages(LINEAR, "systems")
        meter.command("--version", CONSTANT)
        meter.command("--help", CONSTANT)
        meter.command("init", CONSTANT, demo.sales_url, "--config", "new.toml")
        meter.command("client-config", LINEAR, "claude-desktop")
        meter.command("check")
        meter.command("policy schema", CONSTANT)
        meter.command("policy explain", LINEAR, "query_entity", json.dumps({"entitySet": "sales0.Orders"}))
        meter.command("approver add", LINEAR, "LEAD", "--policy", str(policy), given=PASSPHRASE)
        meter.command("console --link", CONSTANT, "--port", "8080")
        meter.command("login", CONSTANT, "--config", str(personal))
        meter.command("logout", CONSTANT, "--config", str(personal))
        meter.command("demo", CONSTANT)

    with running_demo(orders=20) as demo, running_single_sign_on() as sign_on, temporary_folder() as folder:
        services = {f"sales{number}": {"url": demo.sales_url} for number in range(5 * scale)}
        rules = [
            {"service": name, "entitySet": "Customers", "callers": [f"user{number}"], "effect": "deny"}
            for name in services
            for number in range(4)
        ]
        policy = write_policy(folder, {"rules": [*rules, {"effect": "allow"}]})
        personal = folder / "personal.toml"
        personal.write_text(f'[gateways.s4]\nurl = "{sign_on.api}"\nauth = {{ kind = "browser" }}\n')
        server = spile(services=services, policy_file=str(policy))
        server.variables["BROWSER"] = shlex.join([sys.executable, "-c", _PERSON, "%s"])
        yield Scenario("5 and 50 services, 20 and 200 rules, on the simulator", server, steps)
