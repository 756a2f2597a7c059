"""SQL statements, exports and spreadsheets, on generated rows of S/4HANA's sales order API."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.driver.generated import CUSTOMERS, generated_orders
from benchmarks.driver.servers import spile
from benchmarks.scaling.scenario import CONSTANT, LINEAR, Meter, Scenario, expect

_SOME_FIELDS = """SELECT SalesOrder, SoldToParty, CreationDate, LastChangeDateTime, TotalNetAmount,
    TransactionCurrency, PurchaseOrderByCustomer FROM A_SalesOrder"""
_JOIN = """SELECT o.SoldToParty, sum(i.NetAmount) net FROM A_SalesOrder o
    JOIN A_SalesOrderItem i USING (SalesOrder) GROUP BY ALL"""
_RANKING = """SELECT SalesOrder, SoldToParty, TotalNetAmount FROM A_SalesOrder QUALIFY
    row_number() OVER (PARTITION BY SoldToParty ORDER BY TotalNetAmount DESC, SalesOrder) = 1"""


def _long_statements(scale: int) -> dict[str, str]:
    """Statements that grow in length, on a few rows."""
    few = "WITH t0 AS (SELECT SalesOrder, SoldToParty, TotalNetAmount FROM A_SalesOrder LIMIT 50)"
    sums = (f"sum(CASE WHEN SoldToParty = '{n}' THEN TotalNetAmount END) c{n}" for n in range(12 * scale))
    steps = (
        f", t{n + 1} AS (SELECT SalesOrder, SoldToParty, TotalNetAmount + {n} TotalNetAmount FROM t{n})"
        for n in range(3 * scale)
    )
    parts = (
        f"SELECT {n} n, sum(TotalNetAmount) s FROM t0 WHERE SoldToParty = '{n}'" for n in range(4 * scale)
    )
    values = ", ".join(f"'{n:010}'" for n in range(100 * scale))
    return {
        "12 and 120 sums": f"{few} SELECT {', '.join(sums)} FROM t0",
        "3 and 30 steps": f"{few}{''.join(steps)} SELECT sum(TotalNetAmount) FROM t{3 * scale}",
        "4 and 40 unions": f"{few} {' UNION ALL '.join(parts)}",
        "100 and 1,000 values": f"{few} SELECT * FROM t0 WHERE SalesOrder IN ({values})",
    }


@contextmanager
def statements(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        expect(json.loads(meter.read("query_sql, a ranking", sql=_RANKING))["count"], CUSTOMERS)
        expect(json.loads(meter.read("query_sql, a join", sql=_JOIN))["count"], CUSTOMERS)
        meter.read("query_sql, explained", CONSTANT, sql=_JOIN, explain=True)
        for title, statement in _long_statements(scale).items():
            meter.read(f"query_sql, {title}", sql=statement)
        meter.command("sql --csv", LINEAR, _SOME_FIELDS)

    with generated_orders(3_000 * scale) as url:
        yield Scenario("SQL on sets of 3,000 and 30,000 rows, and long statements", spile(url), steps)


@contextmanager
def files(scale: int) -> Iterator[Scenario]:
    rows = 6_000 * scale

    def steps(meter: Meter) -> None:
        for kind in "xlsx", "csv", "parquet":
            made = meter.json(f"export_file, {kind}", sql=_SOME_FIELDS, file=f"orders.{kind}")
            counted = f"SELECT count(DISTINCT SalesOrder) FROM file('{made['file']}')"
            expect(meter.json(f"query_sql, from {kind}", sql=counted)["rows"], [[rows]])
        wide = f"FROM A_SalesOrder LIMIT {rows // 10}"
        expect(meter.json("export_file, every field", sql=wide, file="wide.xlsx")["count"], rows // 10)
        meter.command("sql -o", LINEAR, "orders.csv", _SOME_FIELDS)

    with generated_orders(rows) as url:
        yield Scenario("Files of 6,000 and 60,000 rows", spile(url, files_dir="files"), steps)
