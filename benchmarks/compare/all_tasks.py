"""All tasks together over a slow line: the everyday ones, the SQL questions, an export and a mass change."""

from collections.abc import Sequence
from statistics import median

from benchmarks.compare import bulk, sql, tasks
from benchmarks.compare.run import Run, Seconds, behind_proxy, service
from benchmarks.driver.report import table
from benchmarks.driver.servers import PASS_THROUGH, PROXY, SPILE, running, server_command, spile
from benchmarks.suite.attempts import Attempt
from benchmarks.suite.peers import PEER_CLASSES

_DELAY = 0.05
_FIELDS = "ID,orderNo,orderDate,customer_ID,status,netAmount,currency"
_NOTE = (
    "Seconds with 50 ms of delay. Each part counts once, with the fastest peer that can do all of it. For "
    "the export, a peer only reads the rows: writing its workbook costs nothing. A peer's calls follow one "
    "another, and no time is counted for the model between them."
)


def _export_seconds(run: Run, name: str, url: str) -> float:
    """The median time to export all orders, after a first export."""
    ((count,),), times = run.cap.sql("select count(*) from sales_Orders"), []
    with running(spile(url, files_dir="files") if name == SPILE else server_command(name, url)) as client:
        for _ in range(1 + run.size(tasks.ROUNDS)):
            made = Attempt(client)
            if name == SPILE:
                found = made.json("export_file", sql=f"SELECT {_FIELDS} FROM Orders", file="all")["count"]
            else:
                found = len(PEER_CLASSES[name](made, url).read_all("Orders", select=_FIELDS))
            if found != count:
                raise RuntimeError(f"{name} exported {found} of {count} orders.")
            times.append(made.seconds)
    return median(times[1:])


def _export(run: Run) -> None:
    with behind_proxy(run.cap, delay=_DELAY) as origin:
        for version in 4, 2:
            url = service(origin, version)
            ours, *theirs = (_export_seconds(run, name, url) for name in (SPILE, PROXY, PASS_THROUGH))
            run.seconds["export", version] = Seconds(ours, min(theirs))


def _sum(run: Run, parts: Sequence[str], version: int) -> Seconds:
    return Seconds(*map(sum, zip(*(run.seconds[part, version] for part in parts), strict=True)))


def measure(run: Run) -> None:
    """Add up the times of the other sections, and run those that have not run."""
    sections = {"tasks": tasks.measure, "sql": sql.measure, "export": _export, "bulk": bulk.measure}
    for part, section in sections.items():
        if (part, 4) not in run.seconds:
            section(run)
    groups = {
        "The eleven tasks": ["tasks"],
        "The 16 SQL questions": ["sql"],
        "All orders as a workbook": ["export"],
        f"{run.size(bulk.ROWS):,} updates": ["bulk"],
        "All": ["tasks", "sql", "export", "bulk"],
        "All but the updates": ["tasks", "sql", "export"],
    }
    rows = [
        (title, *(str(_sum(run, parts, version)) for version in (4, 2))) for title, parts in groups.items()
    ]
    table("All tasks: Spile / the best peer", ("Part", "V4", "V2"), rows, _NOTE)
    for version in 4, 2:
        ours, theirs = _sum(run, groups["All"], version)
        run.targets.at_most(f"Time of all tasks, V{version}, against the best peer", ours / theirs, 1 / 3)
