"""`file('…')` in SQL, where keys that Excel turned into numbers still join."""

from contextlib import asynccontextmanager
from urllib.parse import unquote

import pytest

from spile.files.sheet import CellError
from tests.files.test_reading import workbook
from tests.support.harness import agent_for

NUMBERS = [["Customer", "Limit"], [1008, 1.5], [1003, 2.25], [77, 3]]


@pytest.fixture
def with_files(tmp_path):
    @asynccontextmanager
    async def with_files(url, files, **settings):
        (tmp_path / "files").mkdir(exist_ok=True)
        for name, content in files.items():
            (tmp_path / "files" / name).write_bytes(content)
        async with agent_for(tmp_path, url, **settings) as agent:
            yield agent

    return with_files


async def rows(agent, sql):
    return [list(row.values()) for row in (await agent.call("query_sql", sql=sql, format="objects"))["rows"]]


@pytest.mark.parametrize(
    "content",
    [
        workbook(NUMBERS),
        b"Customer;Limit\n1008;1,5\n0000001003;2\n77;3\n",
        b"Customer\n1008 \n1003\n77\n",
        b"Customer,x\n1008.0,a\n1003.00,b\n77,c\n",
        b"Customer;x\n1.008;a\n1.003,00;b\n77;c\n",
    ],
    ids=["numbers", "some zeros", "text", "decimals", "thousands"],
)
async def test_which_of_these_numbers_do_not_exist(sample_system, with_files, content):
    async with with_files(sample_system.sales_url, {"list.xlsx": content}) as agent:
        for sql in (
            "SELECT Customer FROM file('list.xlsx') "
            "LEFT JOIN Customers ON CustomerID = Customer WHERE Name IS NULL",
            "SELECT Customer FROM file('list.xlsx') f "
            "ANTI JOIN Customers c ON c.CustomerID = f.Customer::VARCHAR",
            "SELECT Customer FROM file('list.xlsx') WHERE Customer NOT IN (SELECT CustomerID FROM Customers)",
            "SELECT Customer FROM file('list.xlsx') EXCEPT SELECT CustomerID FROM Customers",
            """WITH f AS (SELECT Customer AS CustomerID FROM FILE('list.xlsx'))
            SELECT CustomerID FROM f ANTI JOIN Customers USING (CustomerID)""",
            """SELECT Customer FROM file('list.xlsx')
            WHERE NOT EXISTS (FROM Customers WHERE CustomerID = Customer)""",
        ):
            assert await rows(agent, sql) == [["77"]], sql


async def test_the_keys_go_to_a_set_that_is_too_large_to_read(sample_system, with_files):
    wanted = [row for row in sample_system.rows("Orders") if int(row["CustomerID"]) in (1008, 1003)]
    async with with_files(sample_system.sales_url, {"a.xlsx": workbook(NUMBERS)}, max_scan_rows=200) as agent:
        for sql in (
            "SELECT count(*) FROM file('a.xlsx') JOIN Orders ON Customer = CustomerID",
            "SELECT count(*) FROM file('a.xlsx') "
            "JOIN Customers c ON Customer = c.CustomerID JOIN Orders USING (CustomerID)",
            "SELECT count(*) FROM file('a.xlsx') "
            "JOIN Customers ON Customer = CustomerID JOIN Orders USING (CustomerID)",
        ):
            assert await rows(agent, sql) == [[len(wanted)]] != [[0]], sql
            assert "'0000001008'" in unquote(sample_system.requests[-1].query)


async def test_a_formatted_number_is_asked_for_and_a_code_like_one_is_kept(sample_system, with_files):
    wanted = [row for row in sample_system.rows("Orders") if int(row["CustomerID"]) == 1008]
    files = {"a.csv": b"k,x\n1008.0,a\n2.0,b\n", "b.csv": b"v,x\n2.0,code\n2,number\nA,c\n"}
    async with with_files(sample_system.sales_url, files, max_scan_rows=200) as agent:
        sql = "SELECT count(*) FROM file('a.csv') JOIN Orders ON k = CustomerID"
        assert await rows(agent, sql) == [[len(wanted)]] != [[0]]
        assert await rows(agent, "SELECT b.x FROM file('a.csv') JOIN file('b.csv') b ON k = v") == [["code"]]


async def test_two_sheets_join_and_their_decimals_are_exact(sample_system, with_files):
    book = workbook(NUMBERS, [["Customer", "Factor"], ["0001008", 0.1], ["X1", 0.2], [1003, 0.3]])
    sql = """SELECT sum("Limit" * Factor)
        FROM file('b.xlsx') a JOIN file('b.xlsx', 'sheet2') b USING (Customer)"""
    async with with_files(sample_system.sales_url, {"b.xlsx": book}) as agent:
        assert await rows(agent, sql) == [["0.825"]]


async def test_a_bad_cell_is_refused_only_if_its_column_is_used(sample_system, with_files):
    book = workbook(
        [["a", "b", "c", "d"], [1, CellError("#REF!"), "1.234", 5], [2, 2, "7", "n/a"], [3, 3, "8", 6]]
    )
    async with with_files(sample_system.sales_url, {"b.xlsx": book}) as agent:
        assert await rows(agent, "SELECT sum(a) FROM file('b.xlsx')") == [[6]]
        for column, cause in ("b", "Row 2: The cell holds the error #REF!"), ("c", "Row 2: 1.234 could be"):
            assert (
                cause
                in (await agent.error("query_sql", sql=f"SELECT {column} FROM file('b.xlsx')"))["message"]
            )
        answer = await agent.call("query_sql", sql="SELECT max(d) FROM file('b.xlsx')")
    assert answer["notes"] == ["d is text, since row 3 holds 'n/a'."]


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ("file('lost.csv')", "not_found"),
        ("file('../state/state.key')", "invalid_argument"),
        ("file('a.csv', 'Sheet1')", "invalid_argument"),
        ("file()", "invalid_sql"),
        ("file('a' || '.csv')", "invalid_sql"),
    ],
)
async def test_a_file_is_named_by_its_name_alone(sample_system, with_files, table, code):
    async with with_files(sample_system.sales_url, {"a.csv": b"a\n1\n"}) as agent:
        assert (await agent.error("query_sql", sql=f"FROM {table}"))["code"] == code


async def test_a_file_joins_the_real_runtime_s_integer_keys(cap, with_files):
    for url in cap.v4, cap.v2:
        async with with_files(url, {"a.csv": b"ID\n1\n987654\n"}) as agent:
            assert await rows(agent, "SELECT ID FROM file('a.csv') ANTI JOIN Customers USING (ID)") == [
                [987654]
            ]
            count = (await agent.call("export_file", sql="FROM Orders", file="orders"))["count"]
            assert await rows(
                agent, "SELECT count(*) FROM (FROM file('orders.xlsx') INTERSECT FROM Orders)"
            ) == [[count]]


@pytest.mark.parametrize("units", ["-,,$,-", ",,EUR,kg", "[-],[text],[in 1000],(t)", "Unit,,,kWh", "-,,-,-"])
async def test_a_row_of_units_is_no_data(sample_system, with_files, units):
    content = f"ID,Name,Amount,Weight\n{units}\n1,a,10.5,2\n2,b,9,3\n".encode()
    async with with_files(sample_system.sales_url, {"list.csv": content}) as agent:
        answer = await agent.call("query_sql", sql="SELECT count(*), max(Amount) FROM file('list.csv')")
    assert answer["rows"] == [[2, "10.5"]]
    assert "Row 2 of list.csv holds units" in answer["notes"][0]


@pytest.mark.parametrize(
    ("row", "is_data"),
    [
        ("MATNR,NETPR,BRGEW", False),
        ("Text,EUR,", False),
        ("a,n/a,tbd", True),
        ("a,free,", True),
        (",n/a,", True),
        ("a,free,2", True),
    ],
)
async def test_a_second_header_is_refused_and_a_row_with_gaps_is_kept(
    sample_system, with_files, row, is_data
):
    content = f"Name,Amount,Weight\n{row}\nb,10.5,2\nc,9,3\n".encode()
    sql = "SELECT count(*) FROM file('list.csv')"
    async with with_files(sample_system.sales_url, {"list.csv": content}) as agent:
        if is_data:
            assert await rows(agent, sql) == [[3]]
        else:
            assert (
                "Row 2 of list.csv looks like a second"
                in (await agent.error("query_sql", sql=sql))["message"]
            )


async def test_a_cover_sheet_and_units_in_cells_are_named(sample_system, with_files):
    book = workbook([["Price list"]], [["ID", "Price"], [1, "$9.50"], [2, "$10"]])
    async with with_files(sample_system.sales_url, {"book.xlsx": book}) as agent:
        error = await agent.error("query_sql", sql="SELECT Price FROM file('book.xlsx')")
        answer = await agent.call("query_sql", sql="SELECT max(Price) FROM file('book.xlsx', 'Sheet2')")
    assert "also has 'Sheet2'" in error["message"]
    assert answer["notes"] == ["Price is text, since row 2 holds '$9.50'."]
