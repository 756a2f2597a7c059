"""An export that goes back in: edited more than once, or changed by the program that saved it."""

import zipfile
from pathlib import Path

import pytest

from tests.files.test_reading import workbook
from tests.support.bulk import bulk, counts, undone
from tests.support.harness import refusal
from tests.support.writing import fresh_number


class Export:
    """An exported CSV file, which is sent back with one text replaced."""

    def __init__(self, writer, entity_set, answer):
        self.writer, self.entity_set, self.path = writer, entity_set, Path(answer["path"])
        self.text = self.path.read_bytes().decode()

    async def send(self, old="", new=""):
        assert old in self.text
        self.path.write_bytes(self.text.replace(old, new).encode())
        return await bulk(self.writer, self.entity_set, "update", file=self.path.name)


async def exported(writer, entity_set, sql):
    return Export(writer, entity_set, await writer.call("export_file", sql=sql, file="rows.csv"))


async def test_an_export_is_edited_again_after_it_was_sent(sales_writer, products):
    export = await exported(sales_writer, "Products", f"select ID, name, price {products.where}")
    for price in ("111.00", "222.00", "10.00", "333.00"):
        answer = await export.send(",10.00", f",{price}")
        assert (counts(answer), products.values()[0]) == (("done", 1, 4, 0), float(price))
    await undone(sales_writer, answer)
    assert counts(await export.send(",10.00", ",333.00")) == ("done", 1, 4, 0)
    products.change(0, price="500.00")
    assert counts(await export.send(",10.00", ",333.00")) == ("done", 0, 5, 0)
    assert counts(await export.send(",10.00", ",444.00")) == ("partial", 0, 4, 1)
    assert products.values()[0] == 500


@pytest.mark.backends("simulator")
async def test_a_copy_of_a_workbook_does_not_revert_what_the_other_sent(sales_writer, products):
    sql = f"select ID, name {products.where}"
    path = Path((await sales_writer.call("export_file", sql=sql, file="rows.xlsx"))["path"])
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(path.with_name("copy.xlsx"), "w") as copy:
        for part in source.namelist():
            copy.writestr(part, source.read(part).replace(b">Old<", b">New<"))
    assert counts(await bulk(sales_writer, "Products", "update", file="copy.xlsx")) == ("done", 5, 0, 0)
    assert counts(await bulk(sales_writer, "Products", "update", file="rows.xlsx")) == ("done", 0, 5, 0)


@pytest.mark.backends("simulator")
async def test_an_unedited_cell_is_never_bad(sales_writer, products):
    products.change(0, name="#N/A")
    products.change(1, name="4.00638E+12")
    export = await exported(sales_writer, "Products", f"select ID, name, price {products.where}")
    assert counts(await export.send(",10.00", ",99.00")) == ("done", 1, 4, 0)
    assert (products.values("name")[:2], products.values()[0]) == (["#N/A", "4.00638E+12"], 99)
    assert "3 rows are bad" in (await refusal(export.send("Old", "#N/A")))["message"]


@pytest.mark.backends("v4", "v2")
@pytest.mark.parametrize(
    "saved", [("0.30000000000000004", "0.3"), ("a\r\nb", "a\nb"), ("07.600Z", "07"), ("07.600Z", "08")]
)
async def test_what_libreoffice_does_to_a_cell_is_no_edit(sales_writer, sales_direct, saved):
    number = fresh_number()
    sales_direct.send(
        "POST",
        "Samples",
        {"ID": number, "inexact": 0.1 + 0.2, "text": "a\r\nb", "instant": "2025-03-04T05:06:07.600Z"},
    )
    export = await exported(
        sales_writer, "Samples", f"select ID, inexact, text, instant from Samples where ID = {number}"
    )
    assert counts(await export.send(*saved)) == ("done", 0, 1, 0)


@pytest.mark.backends("simulator")
async def test_an_export_saved_in_another_format_keeps_newer_values(sales_writer, products):
    sql = f"select ID, price, currency {products.where}"
    await sales_writer.call("export_file", sql=sql, file="prices.xlsx")
    products.change(0, price="77.00")
    rows = [["ID", "price", "currency"], *zip(products.keys, [10, 11, 12, 13, 99], ["EUR"] * 5, strict=True)]
    answer = await bulk(sales_writer, "Products", "update", rows)
    assert (counts(answer), products.values()) == (("done", 1, 4, 0), [77, 11, 12, 13, 99])
    other_list = [rows[0], *([key, 5, ""] for key in products.keys)]
    assert counts(await bulk(sales_writer, "Products", "update", other_list)) == ("done", 5, 0, 0)


async def test_a_currency_that_the_export_added_is_no_edit(sales_writer, products):
    export = await exported(sales_writer, "Products", f"select ID, name, price {products.where}")
    assert "EUR" in export.text
    products.change(0, currency="USD")
    products.change(1, currency="USD")
    assert counts(await export.send(f"{products.keys[0]},Old", f"{products.keys[0]},New"))[1] == 1
    assert products.values("currency") == ["USD", "USD", "EUR", "EUR", "EUR"]


async def test_an_edited_amount_is_skipped_if_its_currency_has_changed(sales_writer, products):
    export = await exported(sales_writer, "Products", f"select ID, price, currency {products.where}")
    products.change(0, currency="USD")
    assert counts(await export.send(",10.00", ",99.00")) == ("partial", 0, 4, 1)


@pytest.mark.backends("simulator")
async def test_an_edit_in_a_column_that_is_no_field_is_refused(sales_writer, products):
    export = await exported(sales_writer, "Products", f"select ID, name, 120 as goal {products.where}")
    for saved in ("120.0", '"120,00"'):
        assert counts(await export.send("Old,120", f"Old,{saved}")) == ("done", 0, 5, 0)
    for edited in ("1200", "210"):
        assert "goal was edited" in (await refusal(export.send("Old,120", f"Old,{edited}")))["message"]


@pytest.mark.backends("simulator")
@pytest.mark.parametrize(
    "headings",
    [("ID", "price"), ("price", "name", "ID"), ("Code [ID]", "PRICE"), ("ID", "price", "category")],
    ids=["removed", "reordered", "renamed", "added"],
)
async def test_a_renamed_export_with_other_columns_keeps_newer_values(sales_writer, products, headings):
    await sales_writer.call("export_file", sql=f"select ID, name, price {products.where}", file="a.csv")
    products.change(0, price="77.00")
    await sales_writer.call("export_file", sql=f"select ID, name, price {products.where}", file="b.csv")
    cells = {"price": [10, 11, 12, 13, 99], "name": ["Old"] * 5, "category": [products.category] * 5}
    rows = zip(*(cells.get(each.lower(), products.keys) for each in headings), strict=True)
    answer = await bulk(sales_writer, "Products", "update", [headings, *rows])
    assert (counts(answer), products.values()) == (("done", 1, 4, 0), [77, 11, 12, 13, 99])


@pytest.mark.backends("simulator")
async def test_an_amount_is_skipped_if_a_currency_has_changed_that_the_file_lost(sales_writer, products):
    await sales_writer.call("export_file", sql=f"select ID, price {products.where}", file="a.csv")
    products.change(0, currency="USD")
    rows = [["ID", "price"], *zip(products.keys, [99, 11, 12, 13, 14], strict=True)]
    assert counts(await bulk(sales_writer, "Products", "update", rows)) == ("partial", 0, 4, 1)


@pytest.mark.backends("simulator")
async def test_an_outcome_file_saved_as_csv_is_no_export(sales_writer, products):
    await sales_writer.call("export_file", sql=f"select ID, name, price {products.where}", file="a.csv")
    products.change(0, price="77.00")
    rows = [["(outcome)", "ID", "name", "price"], ["conflict", products.keys[0], "Old", 99]]
    assert counts(await bulk(sales_writer, "Products", "update", rows)) == ("done", 1, 0, 0)


@pytest.mark.backends("simulator")
async def test_a_cover_sheet_is_refused_with_the_names_of_the_others(sales_writer, products):
    export = await exported(sales_writer, "Products", f"select ID, name {products.where}")
    export.path.with_name("book.xlsx").write_bytes(workbook([["Price list"]], [["ID", "name"]]))
    error = await refusal(bulk(sales_writer, "Products", "update", file="book.xlsx"))
    assert "also has 'Sheet2'" in error["message"]
