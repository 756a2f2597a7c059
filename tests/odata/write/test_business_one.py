"""Business One's real metadata, before a simulated order whose lines are merged on PATCH."""

import json

import pytest

from tests.support.harness import refusal
from tests.support.scripted_service import reply, scripted_agent
from tests.support.writing import ConfirmingClient

pytestmark = pytest.mark.slow


class Order:
    """An order that merges lines by `LineNum`, unless it is told to replace them and `obeys`."""

    def __init__(self):
        self.obeys = True
        self.lines = [{"LineNum": n, "ItemCode": f"A{n}", "U_Colour": "red"} for n in (0, 1)]

    def __call__(self, request):
        if request.method == "GET":
            return reply(200, {"DocEntry": 1, "DocumentLines": self.lines})
        stored = {each["LineNum"]: each for each in self.lines}
        replaces = self.obeys and request.headers["B1S-ReplaceCollectionsOnPatch"] == "true"
        lines = {} if replaces else dict(stored)
        for line in json.loads(request.body)["DocumentLines"]:
            number = line.get("LineNum", max(stored) + 1)
            lines[number] = stored.get(number, {}) | line | {"LineNum": number}
        self.lines = [lines[number] for number in sorted(lines)]
        return reply(204)


async def test_lines_are_replaced_and_restored_or_the_answer_says_that_they_are_not(tmp_path):
    order = Order()
    before = list(order.lines)
    added = [{"LineNum": 0}, {"LineNum": 1}, {"ItemCode": "B"}]
    async with scripted_agent(tmp_path, "b1-v4-ServiceLayer", order, write_enabled=True) as (agent, _):
        agent.client = ConfirmingClient()

        def update(lines):
            return agent.call("update_entity", entitySet="Orders", key=1, data={"DocumentLines": lines})

        for lines in ([{"LineNum": 1}], added):
            answer = await update(lines)
            assert len(order.lines) == len(lines)
            await agent.call("undo_change", changeId=answer["changeId"])
            assert order.lines == before

        order.obeys = False
        assert (await refusal(update([{"LineNum": 1}])))["code"] == "outcome_unknown"
        answer = await update(added)
        error = await agent.error("undo_change", changeId=answer["changeId"])
        entry = await agent.toolbox.workspace.gate.journal.get(answer["changeId"], agent.caller)
    assert (len(order.lines), entry.state) == (3, "undo_unknown")
    assert "differs from what was sent in DocumentLines" in error["message"]


PARTNER = {
    "CardCode": "C1",
    "BPAddresses": [{"RowNum": 4, "City": "Bonn"}, {"RowNum": 9, "City": "Kiel"}],
    "BPCurrenciesCollection": [{"CurrencyCode": "EUR"}, {"CurrencyCode": "USD"}],
}
BATCHES = [{"BatchNumberProperty": name} for name in "ab"]
ORDER = {"DocEntry": 1, "DocumentLines": [{"LineNum": 0, "BatchNumbers": BATCHES}, {"LineNum": 1}]}
LEFT_OUT = [
    ("Orders", {"DocumentLines": [{"LineNum": 1, "Quantity": 2}, {"LineNum": 0}, {"ItemCode": "B"}]}, 0),
    ("Orders", {"DocumentLines": [{"LineNum": 1}]}, 1),
    ("Orders", {"DocumentLines": [{"LineNum": 0}, {"ItemCode": "B"}]}, 1),
    ("Orders", {"DocumentLines": [{"LineNum": 0}, {"LineNum": 0}]}, 1),
    ("Orders", {"DocumentLines": [{"LineNum": 0, "BatchNumbers": BATCHES[1:]}, {"LineNum": 1}]}, 1),
    ("Orders", {"DocumentLines": []}, 2),
    ("BusinessPartners", {"BPAddresses": [{"RowNum": 9, "City": "Ulm"}, {"RowNum": 4}]}, 0),
    ("BusinessPartners", {"BPAddresses": [{"City": "Ulm"}, {"City": "Hof"}]}, 2),
    ("BusinessPartners", {"BPCurrenciesCollection": PARTNER["BPCurrenciesCollection"][::-1]}, 0),
    ("BusinessPartners", {"BPCurrenciesCollection": [{"CurrencyCode": "USD"}, {"CurrencyCode": "GBP"}]}, 1),
]


async def test_a_line_that_is_left_out_counts_as_a_delete(tmp_path):
    def rows(request):
        return reply(200, ORDER if "Orders" in request.path else PARTNER)

    async with scripted_agent(tmp_path, "b1-v4-ServiceLayer", rows, write_enabled=True) as (agent, server):
        for entity_set, data, count in LEFT_OUT:
            call = {"entitySet": entity_set, "key": 1 if entity_set == "Orders" else "C1", "data": data}
            answer = await agent.call("update_entity", **call, preview=True)
            deleted = [int(each["note"].split()[0]) for each in answer["preview"] if each["op"] == "delete"]
            assert (sum(deleted), "confirmation" in str(answer.get("notes"))) == (count, count > 0), data
            if count:
                assert (await agent.error("update_entity", **call))["code"] == "approval_required"
    assert set(server.methods) == {"GET"}


async def test_each_line_that_changes_counts_against_the_limit_on_writes(tmp_path):
    policy = {"rules": [{"effect": "allow"}], "limits": {"writesPerHour": 1}}
    (file := tmp_path / "policy.json").write_text(json.dumps(policy))
    new, kept = {"ItemCode": "B"}, {"LineNum": 0}
    calls = [
        ("create_entity", {"data": {"DocumentLines": [new, new | {"BatchNumbers": BATCHES}]}}, 5),
        ("update_entity", {"key": 1, "data": {"DocumentLines": [kept, {"LineNum": 1}, new]}}, 2),
        ("update_entity", {"key": 1, "data": {"DocumentLines": [kept, {"LineNum": 1, "Quantity": 2}]}}, 2),
        ("update_entity", {"key": 1, "data": {"DocumentLines": [{"LineNum": 1}]}}, 4),
        ("delete_entity", {"key": 1}, 5),
    ]
    async with scripted_agent(
        tmp_path, "b1-v4-ServiceLayer", lambda _: reply(200, ORDER), write_enabled=True, policy_file=file
    ) as (agent, server):
        for tool, arguments, rows in calls:
            error = await agent.error(tool, entitySet="Orders", **arguments)
            assert f"changes {rows} rows" in error["message"], arguments
    assert set(server.methods) == {"GET"}
