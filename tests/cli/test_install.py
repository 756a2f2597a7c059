"""What a user installs works away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from spile.demo.system import ORDER_COUNT
from tests.support.node import program
from tests.support.shared_data import ROOT, unavailable

pytestmark = pytest.mark.slow

COUNTED = ["n", str(ORDER_COUNT)]
TOUR = [
    "PurchaseOrders",
    "Alder Machine Works",
    "Nearest: NetAmount",
    "redacted_field",
    "operation_not_allowed",
    '"CreditLimit":"90000.00"',
    "undo_change",
    "package_not_allowed",
    "+    IF iv_amount >= 900",
    "hash chain is intact",
    "spile client-config",
]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo_sql_and_an_export(tmp_path, origin, monkeypatch):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done

    uv = program("uv")
    if origin == "wheel":
        run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        unavailable("a git checkout")
    run(uv, "venv", "--python", sys.executable, "installed")
    run(uv, "pip", "install", "--python", "installed", source)
    scripts = sysconfig.get_path("scripts", "venv", {"base": str(tmp_path / "installed")})
    spile = shutil.which("spile", path=scripts)
    shown = run(spile, "demo").stdout
    assert [line for line in TOUR if line not in shown] == []

    monkeypatch.setenv("SPILE_FILES_DIR", str(tmp_path))
    counted = "SELECT count(DISTINCT OrderID) n FROM {}"
    assert run(spile, "sql", "--demo", "--csv", counted.format("Orders")).stdout.split() == COUNTED
    run(spile, "sql", "--demo", "-o", "orders.xlsx", "SELECT OrderID, NetAmount FROM Orders")
    in_file = counted.format("file('orders.xlsx')")
    assert run(spile, "sql", "--demo", "--csv", in_file).stdout.split() == COUNTED
