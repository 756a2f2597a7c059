"""An export to each format, beside reading the same rows."""

import tempfile
from statistics import median

from benchmarks.compare.run import Run
from benchmarks.driver.generated import generated_orders
from benchmarks.driver.report import table
from benchmarks.driver.servers import running, spile
from benchmarks.driver.usage import ResourceUsage, measure_usage

ROWS = 100_000
READING = "reading"
_SQL = """SELECT SalesOrder, SalesOrderType, SalesOrganization, SoldToParty, CreatedByUser, CreationDate,
    LastChangeDateTime, TotalNetAmount, TransactionCurrency, OverallSDProcessStatus FROM A_SalesOrder"""


def _usages(total: int, rounds: int) -> dict[str, list[ResourceUsage]]:
    """Reading is the same statement through `query_sql`, which loads every row and answers with none."""
    found: dict[str, list[ResourceUsage]] = {kind: [] for kind in (READING, "xlsx", "csv", "parquet")}
    with (
        generated_orders(total) as url,
        tempfile.TemporaryDirectory() as folder,
        running(spile(url, files_dir=folder)) as client,
    ):
        client.call("export_file", sql=f"{_SQL} LIMIT 1", file="warm.xlsx")
        for kind in [*found] * rounds:
            with measure_usage(client.process) as usage:
                if kind == READING:
                    answer = client.json("query_sql", sql=_SQL, top=0)
                else:
                    answer = client.json("export_file", sql=_SQL, file=f"orders.{kind}")
            if answer["count"] != total:
                raise RuntimeError(f"{kind} did not have {total} rows: {answer}")
            found[kind].append(usage)
    return found


def measure(run: Run) -> None:
    total = run.size(ROWS)
    few, all_rows = _usages(total // 4, 1), _usages(total, 2)
    seconds = {kind: median(each.wall for each in usages) for kind, usages in all_rows.items()}
    # The first round of each, since Parquet's writer then stays loaded and would count for the others.
    rows = [(kind, seconds[kind], few[kind][0].peak, usages[0].peak) for kind, usages in all_rows.items()]
    headings = ("", "Seconds", f"Peak MB at {total // 4:,} rows", f"Peak MB at {total:,}")
    note = "Ten columns of generated rows of S/4HANA's sales order API, with no delay."
    table(f"Exporting {total:,} rows", headings, rows, note)
    for kind in ("xlsx", "csv", "parquet"):
        run.targets.at_most(f"Time to export as {kind}, against reading", seconds[kind] / seconds[READING], 2)
