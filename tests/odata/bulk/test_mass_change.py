"""Mass changes from files and statements, on CAP through V4 and V2 and on the simulator."""

from pathlib import Path

import pytest

from spile.util import jsonio
from tests.support.bulk import bulk, changes_in, counts, save_csv, sheet_rows, undone
from tests.support.harness import refusal
from tests.support.writing import fresh_number, writer_for


async def test_a_formula_is_confirmed_once_sent_in_batches_and_undone(sales_writer, new_products):
    products = new_products(45)
    sql = f"select ID, round(price * 1.1, 2) as price {products.where}"
    answer = await bulk(sales_writer, "Products", "update", sql=sql)
    assert counts(answer) == ("done", 45, 0, 0)
    assert products.values() == [round((10 + index) * 1.1, 2) for index in range(45)]
    [question] = sales_writer.client.questions
    assert "45 rows will be updated" in question
    assert "price: 1,440.00 -> 1,584.00 (+10%)" in question
    assert set(changes_in(sales_writer.proxy.writes).values()) == {1}
    assert len(sales_writer.proxy.requests) < 25
    assert jsonio.size(answer) < 500
    assert counts(await undone(sales_writer, answer)) == ("done", 45, 0, 0)
    assert products.values() == list(range(10, 55))
    assert "undone already" in (await refusal(sales_writer.undo(answer)))["message"]


async def test_labels_empty_cells_and_clearing(sales_writer, products, backend_name):
    key = "id" if backend_name == "simulator" else "Product"  # only CAP's metadata has labels
    a, b, c, d, _ = products.keys
    rows = [
        [key, "Name", "Net [price]"],
        [a, "New", ""],
        [b, "", "(clear)"],
        [c, "Old", "12"],
        [a, "New", ""],
    ]
    answer = await bulk(sales_writer, "Products", "update", [*rows, [d, "", ""]])
    assert counts(answer) == ("done", 2, 3, 0)
    assert products.values("name")[:2] == ["New", "Old"]
    assert products.values()[0] == 10
    assert not products.values()[1]
    assert "(clear)" in answer["notes"][0]


async def test_every_bad_row_is_reported_at_once_and_nothing_is_sent(sales_writer, products):
    a, b, c, d, e = products.keys
    rows = [["ID", "price", "category"], [a, "1", ""], [b, "much", ""], ["nope", "3", ""], [a, "2", ""]]
    rows += [[c, "#N/A", ""], ["", "5", ""], [d, "1.23456", ""], [e, "", "Other"]]
    error = await refusal(bulk(sales_writer, "Products", "update", rows))
    assert error["message"].startswith("7 rows are bad")
    causes = ["much", "does not exist", "Row 2 has the same key", "#N/A", "is empty", "1.23456", "category"]
    for number, cause in enumerate(causes, 3):
        assert cause in error["message"].partition(f" Row {number}: ")[2].partition(f" Row {number + 1}: ")[0]
    assert not changes_in(sales_writer.proxy.writes)
    assert not sales_writer.client.questions


@pytest.mark.backends("simulator")
@pytest.mark.parametrize(
    ("entity_set", "header", "code", "cause"),
    [
        ("Products", ["ID", "prise", "stok"], "unknown_field", "'stok'"),
        ("Products", ["name", "price"], "invalid_argument", "key column ID"),
        ("Products", ["ID", "price", "Net [price]"], "invalid_argument", "both name price"),
        ("Customers", ["ID", "iban"], "redacted_field", "withheld"),
        ("Orders", ["ID", "items/quantity"], "invalid_argument", "Only a create"),
    ],
)
async def test_bad_columns(sales_writer, entity_set, header, code, cause):
    error = await refusal(bulk(sales_writer, entity_set, "update", [header, ["1"] * len(header)]))
    assert error["code"] == code
    assert cause in error["message"]


async def test_a_preview_is_a_summary_with_a_file_of_the_whole_list(sales_writer, products):
    rows = [["ID", "price"], *zip(products.keys, [10, 12, 1200, 14, 15], strict=True)]
    answer = await bulk(sales_writer, "Products", "update", rows, preview=True)
    assert (answer["toChange"], answer["unchanged"]) == (4, 1)
    _, total, largest, *_ = answer["preview"]
    assert [float(total["fields"][0][side]) for side in ("old", "new")] == [50, 1241]
    assert (total["note"], largest["target"]) == ("In EUR.", f"Products('{products.keys[2]}')")
    assert [float(row["new"]) for row in sheet_rows(answer)] == [12, 1200, 14, 15]
    assert not changes_in(sales_writer.proxy.writes)


async def test_a_row_changed_meanwhile_is_skipped_and_its_outcome_can_be_sent_again(sales_writer, products):
    sales_writer.client.meanwhile = lambda: products.change(1, price="99.00")
    answer = await bulk(
        sales_writer, "Products", "update", sql=f"select ID, price + 1 as price {products.where} order by 1"
    )
    assert counts(answer) == ("partial", 4, 0, 1)
    assert [(each["row"], each["outcome"]) for each in answer["failures"]] == [(2, "conflict")]
    assert products.values() == [11, 99, 13, 14, 15]
    assert [row["(outcome)"] for row in sheet_rows(answer)] == ["changed", "conflict", *["changed"] * 3]
    sales_writer.client.meanwhile = lambda: None
    assert counts(await bulk(sales_writer, "Products", "update", file=answer["file"])) == ("done", 1, 4, 0)
    assert products.values() == [11, 12, 13, 14, 15]


async def test_an_undo_reports_rows_that_have_changed_since_and_can_be_tried_again(sales_writer, products):
    answer = await bulk(
        sales_writer, "Products", "update", [["ID", "price"], *([key, 5] for key in products.keys)]
    )
    products.change(3, price="7.00")
    first = await undone(sales_writer, answer)
    assert counts(first) == ("partial", 4, 0, 1)
    assert first["failures"][0]["row"] == 5
    assert products.values() == [10, 11, 12, 7, 14]
    products.change(3, price="5.00")
    assert counts(await undone(sales_writer, answer)) == ("done", 1, 0, 0)
    assert products.values() == [10, 11, 12, 13, 14]


async def test_a_flat_sheet_makes_orders_with_their_lines(sales_writer, sales_direct):
    one, two = fresh_number(), fresh_number()
    rows = [
        ["Order ID [ID]", "customer", "currency", "items/pos", "product", "quantity"],
        [one, 1, "EUR", 10, "P-001", 1],
        ["", "", "", 20, "P-002", 2],
        [two, 2, "USD", 10, "P-001", 3],
        [one, 1, "EUR", 30, "P-001", 4],
    ]
    answer = await bulk(sales_writer, "Orders", "create", rows)
    assert counts(answer) == ("done", 2, 0, 0)
    quantities = [
        [item["quantity"] for item in sales_direct.rows(f"Orders({key})/items")] for key in (one, two)
    ]
    assert quantities == [[1, 2, 4], [3]]
    again = await bulk(sales_writer, "Orders", "create", rows)
    assert (again["repeated"], again["changeId"]) == (True, answer["changeId"])
    error = await refusal(
        bulk(sales_writer, "Orders", "create", [*rows[:2], [one, 2, "EUR", 20, "P-001", 1]])
    )
    assert "exists already" in error["message"]
    assert "Row 3: customer_ID differs from row 2" in error["message"]
    assert counts(await undone(sales_writer, answer)) == ("done", 2, 0, 0)
    assert sales_direct.get(f"Orders({one})") is None


async def test_a_delete_is_undone_with_its_children(sales_writer, sales_direct, new_order):
    answer = await bulk(sales_writer, "Orders", "delete", [["ID"], [new_order], [new_order]])
    assert counts(answer) == ("done", 1, 1, 0)
    assert "2 rows of OrderItems" in sales_writer.client.questions[0]
    assert sales_direct.get(f"Orders({new_order})") is None
    assert counts(await undone(sales_writer, answer)) == ("done", 1, 0, 0)
    assert len(sales_direct.rows(f"Orders({new_order})/items")) == 2


async def test_an_action_runs_on_each_row_and_a_refusal_voids_no_other(sales_writer, sales_direct):
    keys = [fresh_number() for _ in range(4)]
    for key, status in zip(keys, ["open", "invoiced", "open", "open"], strict=True):
        sales_direct.send(
            "POST", "Orders", {"ID": key, "status": status, "currency": "EUR", "customer_ID": 1}
        )
    answer = await bulk(
        sales_writer, "Orders", "action", [["ID", "reason"], *([k, "late"] for k in keys)], name="cancel"
    )
    assert counts(answer) == ("partial", 3, 0, 1)
    assert [sales_direct.get(f"Orders({key})")["status"][0] for key in keys] == list("cicc")
    assert "cannot be undone" in sales_writer.client.questions[0]
    assert (await refusal(sales_writer.undo(answer)))["code"] == "unsupported"


@pytest.mark.slow
async def test_rows_with_drafts_and_their_parts(sales_writer, sales_direct):
    title = f"Q{fresh_number()}"
    rows = [
        ["title", "amount", "items/quantity"],
        *([title, amount, n] for amount in (1, 2, 3) for n in (1, 2)),
    ]
    created = await bulk(sales_writer, "Quotes", "create", rows)
    assert counts(created) == ("done", 3, 0, 0)

    def stored():
        quotes = sales_direct.rows(f"Quotes?$filter=title eq '{title}'&$expand=items")
        assert not any(each["HasDraftEntity"] or not each["IsActiveEntity"] for each in quotes)
        return sorted(
            (float(each["amount"]), sorted(item["quantity"] for item in each["items"])) for each in quotes
        )

    doubled = await bulk(
        sales_writer,
        "Quotes",
        "update",
        sql=f"select ID, amount * 2 amount from Quotes where title = '{title}'",
    )
    own = f"quote_ID in (select ID from Quotes where title = '{title}')"
    sql = f"select ID, quantity + 10 quantity from QuoteItems where {own}"
    parts = await bulk(sales_writer, "QuoteItems", "update", sql=sql)
    assert (counts(doubled), counts(parts)) == (("done", 3, 0, 0), ("done", 6, 0, 0))
    assert stored() == [(amount, [11, 12]) for amount in (2, 4, 6)]
    assert [(await undone(sales_writer, each))["state"] for each in (parts, doubled)] == ["done", "done"]
    assert stored() == [(amount, [1, 2]) for amount in (1, 2, 3)]
    assert counts(await undone(sales_writer, created)) == ("done", 3, 0, 0)
    assert stored() == []


async def test_a_formula_that_is_sent_again_does_not_apply_twice(sales_writer, products):
    sql = f"select ID, price + 1 as price {products.where}"
    first = await bulk(sales_writer, "Products", "update", sql=sql)
    again = await bulk(sales_writer, "sales.Products", "update", sql=sql.replace("select ID", "SELECT  id"))
    assert (again["repeated"], again["changeId"], products.values()[0]) == (True, first["changeId"], 11)
    await bulk(sales_writer, "Products", "update", sql=sql, repeat=True)
    assert products.values()[0] == 12
    assert f"sent before, as change {first['changeId']}" in sales_writer.client.questions[1]


async def test_read_versions_hold_both_ways(sales_writer, sales_direct, new_customer, products):
    await sales_writer.rows("Products", filter=f"category eq '{products.category}'")
    products.change(0, price="50.00")
    answer = await bulk(
        sales_writer, "Products", "update", [["ID", "price"], *([k, 1] for k in products.keys)]
    )
    assert (counts(answer), products.values()) == (("partial", 4, 0, 1), [50, 1, 1, 1, 1])
    await sales_writer.get("Customers", new_customer)
    await bulk(sales_writer, "Customers", "update", [["ID", "city"], [new_customer, "Bonn"]])
    await sales_writer.update("Customers", new_customer, {"city": "Kiel"})
    assert sales_direct.get(f"Customers({new_customer})")["city"] == "Kiel"


async def test_a_change_between_the_statement_and_the_check_is_no_lost_update(sales_writer, products):
    async def progress(done, total=None, message=None):
        if message == "Checking":
            products.change(0, price="500.00")

    sales_writer.client.progress = progress
    answer = await bulk(
        sales_writer, "Products", "update", sql=f"select ID, price + 1 as price {products.where}"
    )
    assert (counts(answer), products.values()) == (("partial", 4, 0, 1), [500, 12, 13, 14, 15])


async def test_an_edited_export_sends_only_the_cells_that_were_edited(sales_writer, products):
    sql = f"select *, price * 2 as twice {products.where} order by ID"
    path = Path((await sales_writer.call("export_file", sql=sql, file="prices.csv"))["path"])
    text = path.read_text("utf-8-sig")
    for key in products.keys[:2]:
        text = text.replace(f"{key},Old", f"{key},Edited")
    path.write_text(text, "utf-8-sig")
    products.change(0, price="77.00")
    products.change(1, name="Theirs")
    products.change(2, name="Theirs")
    answer = await bulk(sales_writer, "Products", "update", file="prices.csv")
    assert counts(answer) == ("partial", 1, 3, 1)
    assert products.values("name") == ["Edited", "Theirs", "Theirs", "Old", "Old"]
    assert products.values()[0] == 77
    assert not any(b'"price"' in each.body for each in sales_writer.proxy.writes)


@pytest.mark.backends("simulator")
async def test_a_computed_column_of_an_export_counts_as_edited(sales_writer, products):
    await sales_writer.call(
        "export_file", sql=f"select ID, price + 1 as price {products.where}", file="new.xlsx"
    )
    assert counts(await bulk(sales_writer, "Products", "update", file="new.xlsx")) == ("done", 5, 0, 0)


@pytest.mark.backends("simulator")
async def test_a_key_that_lost_its_zeros_is_found(sales_writer, sales_direct, add_product):
    number = fresh_number()
    add_product({"ID": f"{number:010}", "name": "007"})
    answer = await bulk(sales_writer, "Products", "update", [["ID", "name", "unit"], [number, 7, "KG"]])
    stored = sales_direct.get(f"Products('{number:010}')")
    assert (answer["changed"], stored["name"], stored["unit"]) == (1, "007", "KG")


@pytest.mark.backends("simulator")
async def test_nothing_to_change_needs_no_confirmation(sales_writer, products):
    answer = await bulk(sales_writer, "Products", "update", sql=f"select ID, price {products.where}")
    assert (counts(answer), sales_writer.client.questions) == (("done", 0, 5, 0), [])


@pytest.mark.backends("v4", "v2")
async def test_batches_fit_the_body_limit(sales_writer, sales_direct):
    prefix = f"N{fresh_number()}"
    rows = [["code", "text"], *([f"{prefix}-{index}", "ä" * 1000] for index in range(170))]
    assert counts(await bulk(sales_writer, "Notes", "create", rows)) == ("done", 170, 0, 0)
    assert 60_000 < max(len(each.body) for each in sales_writer.proxy.writes) < 100_000


async def test_a_redacted_value_is_restored_and_never_shown(sales_writer, sales_direct, new_customer):
    rows = [["ID"], [new_customer]]
    answers = [await bulk(sales_writer, "Customers", "delete", rows, preview=each) for each in (True, False)]
    undos = [await sales_writer.undo(answers[1], preview=each) for each in (True, False)]
    shown = [answers, undos, sales_writer.client.questions, *map(sheet_rows, answers)]
    assert "Ulm" in repr(shown)
    assert "hush" not in repr(shown).lower()
    assert sales_direct.get(f"Customers({new_customer})")["iban"] == "XX00HUSH"


async def test_a_statement_may_total_its_own_set_or_join_a_file(sales_writer, products):
    sql = f"select ID, max(price) + count(*) as price {products.where} group by ID"
    assert counts(await bulk(sales_writer, "Products", "update", sql=sql)) == ("done", 5, 0, 0)
    sql = "select p.ID, price + plus as price from Products p join file('rows.csv') f on f.ID = p.ID"
    for plus in 100, 200:
        save_csv(sales_writer, [["ID", "plus"], [products.keys[0], plus]])
        assert counts(await bulk(sales_writer, "Products", "update", sql=sql)) == ("done", 1, 0, 0)
    assert products.values() == [311, 12, 13, 14, 15]


async def test_an_amount_goes_to_a_set_without_a_currency(sales_writer, products):
    sql = f"select 1 as ID, price as creditLimit {products.where} and price = 12"
    answer = await sales_writer.call("bulk_change", entitySet="Customers", op="update", sql=sql, preview=True)
    assert "Fields: creditLimit (1)." in answer["preview"][0]["note"]


async def test_a_field_of_digits_takes_a_formatted_number(sample_system, tmp_path):
    async with writer_for(tmp_path, sample_system.sales_url) as writer:
        answer = await bulk(
            writer, "Orders", "update", [["OrderID", "CustomerID"], ["1.0", "1,008"]], preview=True
        )
        error = await refusal(bulk(writer, "Orders", "delete", [["OrderID"], ["1.000"]]))
    assert "1.000 could be 1 or 1000" in error["message"]
    assert answer["preview"][1]["fields"] == [
        {"field": "CustomerID", "old": "0000001005", "new": "0000001008"}
    ]
