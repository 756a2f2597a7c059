"""Mass changes under approvals, rules and limits, and through the console, the command and compact mode."""

import json

import pytest

from spile.core.plan import ToolClient
from tests.support.bulk import bulk, changes_in, counts, save_csv, sheet_rows, undone
from tests.support.command import answer_of, run, sdk_client
from tests.support.console import console_of
from tests.support.gate import PASSPHRASE, audit_lines, gate_of, identity, pending_approval
from tests.support.harness import Agent, refusal
from tests.support.writing import writer_for

pytestmark = pytest.mark.backends("simulator")
ALLOW = {"effect": "allow"}


@pytest.fixture
def writer_with(tmp_path, services_url):
    return lambda policy=None, **settings: writer_for(tmp_path, f"{services_url}/sales", policy, **settings)


def raise_prices(products, formula="price + 1"):
    return {"entitySet": "Products", "op": "update", "sql": f"select ID, {formula} as price {products.where}"}


@pytest.mark.parametrize("by_id", [True, False])
async def test_an_approval_covers_the_values_that_were_computed_for_it(writer_with, products, by_id):
    call = raise_prices(products, "floor(random() * 1e6)::int + 100")
    async with writer_with({"rules": [ALLOW]}) as writer:
        writer.client = ToolClient()
        approval, approvals = await pending_approval(writer, "bulk_change", **call), gate_of(writer).approvals
        whole = await approvals.with_whole_list(approval)
        shown = {each.target: float(each.fields[0].new) for each in whole.proposal.changes}
        await approvals.confirm(approval, "agent")
        products.change(0, name="Theirs")
        completing = (
            writer.call("complete_approval", approvalId=approval.id)
            if by_id
            else writer.call("bulk_change", **call)
        )
        assert counts(await completing) == ("partial", 4, 0, 1)
        assert products.values() == [10, *(shown[f"Products('{key}')"] for key in products.keys[1:])]
        assert "already used" in (await writer.error("complete_approval", approvalId=approval.id))["message"]
        [ended] = audit_lines(writer, type="job")
    assert (ended["changed"], ended["failed"], ended["success"]) == (4, 1, False)


async def test_an_approval_of_a_file_does_not_cover_its_next_version(sales_writer, products):
    sales_writer.client = ToolClient()
    call = {
        "entitySet": "Products",
        "op": "update",
        "file": save_csv(sales_writer, [["ID", "price"], [products.keys[0], 1]]),
    }
    approval = await pending_approval(sales_writer, "bulk_change", **call)
    await gate_of(sales_writer).approvals.confirm(approval, "agent")
    save_csv(sales_writer, [["ID", "price"], [products.keys[0], 2]])
    assert (await pending_approval(sales_writer, "bulk_change", **call)).id != approval.id
    await sales_writer.call("complete_approval", approvalId=approval.id)
    assert products.values()[0] == 1


async def test_a_rule_on_a_field_holds_if_any_row_changes_it(writer_with, products):
    rules = [{"fields": "name", "operations": "update", "effect": "approve"}]
    rules += [{"fields": "currency", "operations": "update", "effect": "deny"}, ALLOW]
    header, a, b = ["ID", "price", "name", "currency"], *products.keys[:2]
    async with writer_with({"rules": rules, "identity": identity("LEAD")}) as writer:
        assert (await bulk(writer, "Products", "update", [header, [a, 1, "Old", "EUR"]]))["changed"] == 1
        denied = await refusal(
            bulk(writer, "Products", "update", [header, [a, 2, "", ""], [b, "", "", "USD"]])
        )
        waiting = await refusal(
            bulk(writer, "Products", "update", [header, [a, 2, "", ""], [b, "", "New", ""]])
        )
        assert (denied["code"], waiting["code"], products.values()[0]) == (
            "operation_not_allowed",
            "approval_required",
            1,
        )
        approvals = gate_of(writer).approvals
        await approvals.approve(await approvals.get(waiting["approvalId"]), "LEAD", PASSPHRASE)
        assert (await writer.call("complete_approval", approvalId=waiting["approvalId"]))["changed"] == 2


async def test_a_rule_on_children_holds(writer_with):
    async with writer_with(
        {"rules": [{"entitySet": "OrderItems", "operations": "create", "effect": "deny"}, ALLOW]}
    ) as writer:
        error = await refusal(bulk(writer, "Orders", "create", [["ID", "items/pos"], [987654, 10]]))
    assert (error["code"], changes_in(writer.proxy.writes)) == ("operation_not_allowed", {})


async def test_a_field_that_may_not_be_read_does_not_show(writer_with, products):
    products.change(0, price="4711.00")
    async with writer_with(
        {"rules": [{"fields": "price", "operations": "read", "effect": "deny"}, ALLOW]}
    ) as writer:
        rows = [["ID", "price"], [products.keys[0], 1], [products.keys[1], 11]]
        preview = await bulk(writer, "Products", "update", rows, preview=True)
        answer = await bulk(writer, "Products", "update", rows)
        assert (await writer.error("bulk_change", **raise_prices(products)))[
            "code"
        ] == "operation_not_allowed"
    assert (preview["unchanged"], answer["unchanged"]) == (0, 0)
    assert "4711" not in repr(
        [preview["preview"], sheet_rows(preview), sheet_rows(answer), writer.client.questions]
    )


async def test_a_statement_gives_no_file_of_its_values_where_export_is_denied(writer_with, products):
    async with writer_with({"rules": [{"operations": "export", "effect": "deny"}, ALLOW]}) as writer:
        answers = [
            await writer.call("bulk_change", **raise_prices(products), preview=each) for each in (True, False)
        ]
    assert (answers[1]["changed"], ["file" in each for each in answers]) == (5, [False, False])


async def test_the_write_limit_counts_the_rows_that_change(writer_with, products):
    async with writer_with({"limits": {"writesPerHour": 6}}) as writer:
        writer.client.meanwhile = lambda: products.change(0, price="1.00")
        assert (await writer.call("bulk_change", **raise_prices(products)))["changed"] == 4
        error = await writer.error("bulk_change", **raise_prices(products, "price + 2"))
        assert (error["code"], len(writer.client.questions)) == ("rate_limited", 1)
        assert "2 are left" in error["message"]


async def test_a_job_is_its_callers_and_its_systems(tmp_path, services_url, sales_writer, products):
    answer = await sales_writer.call("bulk_change", **raise_prices(products))
    other = Agent(sales_writer.toolbox, "other")
    assert (await other.error("bulk_change", changeId=answer["changeId"]))["code"] == "not_found"
    sales_writer.client = ToolClient()
    approval = await pending_approval(sales_writer, "bulk_change", **raise_prices(products, "7"))
    await gate_of(sales_writer).approvals.confirm(approval, "agent")
    async with writer_for(tmp_path, f"{services_url}/sales") as elsewhere:
        assert "another system" in (await refusal(undone(elsewhere, answer)))["message"]
        assert (
            "another system"
            in (await elsewhere.error("complete_approval", approvalId=approval.id))["message"]
        )
    assert not changes_in(elsewhere.proxy.writes)


async def test_a_job_pauses_when_the_policy_turns_against_it(tmp_path, writer_with, new_products):
    products, policy = new_products(200), tmp_path / "policy.json"
    async with writer_with({"rules": [ALLOW]}) as writer:
        denial = json.dumps({"rules": [{"operations": "update", "effect": "deny"}, ALLOW]})
        writer.proxy.before_write = lambda: changes_in(writer.proxy.writes) and policy.write_text(denial)
        paused = await writer.call("bulk_change", **raise_prices(products))
        assert (paused["state"], paused["changed"] + paused["pending"]) == ("partial", 200)
        assert (await writer.error("bulk_change", changeId=paused["changeId"]))[
            "code"
        ] == "operation_not_allowed"
        writer.proxy.before_write = lambda: None
        policy.write_text(json.dumps({"rules": [ALLOW]}))
        assert counts(await writer.call("bulk_change", changeId=paused["changeId"])) == ("done", 200, 0, 0)
    assert products.values() == list(range(11, 211))


@pytest.mark.slow
async def test_the_console_opens_the_whole_list_and_undoes_the_job(sales_writer, new_products):
    products, sales_writer.client = new_products(210), ToolClient()
    async with console_of(sales_writer) as console:
        approval = await pending_approval(console.agent, "bulk_change", **raise_prices(products))
        operator = await console.operator()
        summary = await operator.open()
        assert ("210 rows will be updated" in summary.text, "Open the whole list" in summary.text) == (
            True,
            True,
        )
        pages = [await operator.open(f"/approvals/{approval.id}?page={number}") for number in (1, 2)]
        assert [len(page.texts("//bdi[@class='target']")) for page in pages] == [200, 10]
        await pages[1].press("Confirm")
        answer = await console.agent.call("complete_approval", approvalId=approval.id)
        assert products.values()[0] == 11
        await (await operator.open(f"/changes/{answer['changeId']}/undo")).press("Undo this change")
    assert products.values() == list(range(10, 220))


async def test_compact_mode(writer_with, products):
    async with writer_with(tool_mode="compact") as writer:
        call = {"operation": "bulk", "entityName": "Products", "sql": raise_prices(products)["sql"]}
        answer = await writer.call("execute-sap-operation", **call, parameters={"op": "update"})
        state = await writer.call(
            "execute-sap-operation", operation="bulk", parameters={"changeId": answer["changeId"]}
        )
    assert counts(answer) == counts(state) == ("done", 5, 0, 0)


@pytest.mark.slow
def test_the_command_runs_once_its_list_is_approved(tmp_path, services_url, new_products):
    products, file = new_products(12), tmp_path / "Preise.csv"
    file.write_text("ID;price\n" + "".join(f"{key};1,50\n" for key in products.keys))
    command = (
        "bulk",
        "Products",
        "--op",
        "update",
        "--file",
        file,
        "--url",
        f"{services_url}/sales",
        "--write",
    )
    asked = run(*command)
    approval_id = asked.stderr.partition("approvals approve ")[2][:16]
    assert (asked.returncode, "run this command again" in asked.stderr) == (1, True)
    listed = run("approvals", "show", approval_id, "--all").stdout
    assert all(key in listed for key in products.keys)
    assert "12 rows will be updated" in run("approvals", "approve", approval_id, input="y\n").stdout
    done = run(*command)
    assert (done.returncode, counts(json.loads(done.stdout))) == (0, ("done", 12, 0, 0))
    assert products.values() == [1.5] * 12


@pytest.mark.slow
async def test_an_mcp_client_confirms_values_that_differ_at_each_evaluation(services_url, products):
    from mcp_types import ElicitResult

    questions = []

    async def confirm(context, request):
        questions.append(request.message)
        return ElicitResult(action="accept", content={"confirm": True})

    async with sdk_client(
        "stdio", "--url", f"{services_url}/sales", "--write", elicitation_callback=confirm
    ) as client:
        answer = await answer_of(
            client, "bulk_change", **raise_prices(products, "floor(random() * 1e6)::int + 100")
        )
    assert (counts(answer), len(questions)) == (("done", 5, 0, 0), 1)
    assert f"{products.values()[0]:,.2f}" in questions[0]


async def test_the_state_of_an_approved_job_needs_no_second_approver(writer_with, products):
    tools = {"bulk_change": {"requiresApproval": True}}
    async with writer_with({"tools": tools, "identity": identity("LEAD")}) as writer:
        approval = await pending_approval(writer, "bulk_change", **raise_prices(products))
        await gate_of(writer).approvals.approve(approval, "LEAD", PASSPHRASE)
        answer = await writer.call("complete_approval", approvalId=approval.id)
        assert await writer.call("bulk_change", changeId=answer["changeId"]) == answer


@pytest.mark.parametrize(
    ("policy", "quoted"),
    [
        ({"rules": [{"operations": "export", "effect": "deny"}, ALLOW]}, 50),
        ({"limits": {"rowsPerHour": 7}}, 7),
    ],
)
async def test_bad_rows_give_no_more_of_a_statement_than_may_leave(writer_with, new_products, policy, quoted):
    async with writer_with(policy) as writer:
        error = await refusal(writer.call("bulk_change", **raise_prices(new_products(60), "'x' || price")))
    assert (error["message"].count("not 'x"), "file" in error) == (quoted, False)
    assert error["message"].endswith(f"There are also problems in row {quoted + 1}-60.")
