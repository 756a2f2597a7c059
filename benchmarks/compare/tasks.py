"""The task suite: right or wrong, calls, tokens and time."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import median

from benchmarks.compare.run import Run, Seconds, behind_proxy, service
from benchmarks.driver.backends import requests_through
from benchmarks.driver.report import table
from benchmarks.driver.servers import PEERS, SPILE, UNIVERSAL, running, server_command
from benchmarks.driver.tokens import count_tokens
from benchmarks.suite.attempts import Attempt, attempt, initial_context
from benchmarks.suite.tasks import READS, WRITES

TASKS = READS | WRITES
DELAYS = (0, 0.05)
ROUNDS = 3
NOTE = (
    "Tokens are o200k_base's, of each call's arguments and answer; a total adds the instructions and the "
    "tool list (names, descriptions, input schemas) once. Times are medians on a running server. Peers use "
    "`$select`, pages of 1,000 and, on V4, `$apply`; they edit a draft by edit, change and activate. "
    f"{UNIVERSAL} cannot filter on CAP's V4, so it always uses V2."
)


@dataclass
class Result:
    """The figures of one task on one server."""

    outcome: str
    calls: int
    requests: int  # to the backend
    tokens: int
    milliseconds: list[float]  # for each delay, and last for the first attempt with the delay


@dataclass
class Results:
    """The figures of all tasks on one server."""

    tasks: dict[str, Result]
    initial_context: dict[bool, int]  # tokens, by whether writes are on

    def right(self, among: Collection[str]) -> list[str]:
        return [task for task in among if self.tasks[task].outcome == "right"]

    def totals(self, tasks: Collection[str]) -> list[float]:
        each = [self.tasks[task] for task in tasks]
        tokens = self.initial_context[not WRITES.keys().isdisjoint(tasks)] + sum(it.tokens for it in each)
        times = map(sum, zip(*(it.milliseconds for it in each), strict=True))
        return [sum(it.calls for it in each), tokens, *times]


def _rounds(run: Run, name: str, origin: str, version: int) -> dict[str, list[tuple[Attempt, int]]]:
    """Each task's attempts with their backend requests. The first meets a server that has just started."""
    url = service(origin, version)
    made: dict[str, list[tuple[Attempt, int]]] = {task: [] for task in TASKS}
    with running(server_command(name, url, write=True)) as client:
        for _ in range(1 + run.size(ROUNDS)):
            for title, task in TASKS.items():
                before = requests_through(origin)
                made[title].append(
                    (attempt(task, name, client, url, run.cap), requests_through(origin) - before)
                )
    return made


def _results(run: Run, name: str, proxies: list[str], version: int) -> Results:
    initial_contexts = []
    for write in False, True:
        with running(server_command(name, run.cap.v4, write)) as client:
            initial_contexts.append(initial_context(client))
    by_delay = [_rounds(run, name, origin, version) for origin in proxies]
    read_only, writing, *tokens = count_tokens(
        [*initial_contexts, *(by_delay[0][it][0][0].texts for it in TASKS)]
    )
    tasks = {}
    for task, used in zip(TASKS, tokens, strict=True):
        outcomes = {made.outcome for each in by_delay for made, _ in each[task]}
        times = [median(made.seconds for made, _ in each[task][1:]) * 1000 for each in by_delay]
        times.append(by_delay[-1][task][0][0].seconds * 1000)
        last, requests = by_delay[0][task][-1]
        tasks[task] = Result(min(outcomes - {"right"}, default="right"), last.calls, requests, used, times)
    return Results(tasks, {False: read_only, True: writing})


def _show_tasks(version: int, found: dict[str, Results]) -> None:
    def cell(result: Result) -> str:
        if result.outcome != "right":
            return result.outcome
        times = " / ".join(f"{each:.0f}" for each in result.milliseconds)
        return f"{result.calls} ({result.requests}); {result.tokens:,}; {times}"

    rows = [(task, *(cell(each.tasks[task]) for each in found.values())) for task in TASKS]
    for title, write in ("tool list, read-only", False), ("tool list, with writes", True):
        rows.append((title, *(f"{each.initial_context[write]:,}" for each in found.values())))
    note = (
        "A right answer shows: calls (backend requests); tokens; ms with no delay / with 50 ms of delay / "
        "with that delay, in the first round on a server that has just started."
    )
    table(f"Tasks on V{version}", ("Task", *found), rows, note)


def _show_totals(run: Run, version: int, found: dict[str, Results]) -> None:
    rows = []
    for suite, among in ("reads", READS), ("whole suite", TASKS):
        ratios = []
        for peer in PEERS:
            tasks = found[peer].right(among)
            pairs = list(zip(found[SPILE].totals(tasks), found[peer].totals(tasks), strict=True))
            cells = (f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}" for ours, theirs in pairs)
            rows.append((suite, peer, f"{len(tasks)} of {len(among)}", *cells))
            ratios.append([ours / theirs for ours, theirs in pairs])
        for what, column, limit in ("Tokens", 1, 0.5), ("Time with 50 ms of delay", 3, 1.0):
            worst = max(each[column] for each in ratios)
            run.targets.at_most(f"{what}, {suite}, V{version}, against the best peer", worst, limit)
    header = (
        "Suite",
        "Peer",
        "Tasks it can do",
        "Calls",
        "Tokens",
        "ms, no delay",
        "ms, 50 ms of delay",
        "ms, first round",
    )
    table(f"Spile / peer on V{version}, over the tasks that the peer can do", header, rows)


def measure(run: Run) -> None:
    with behind_proxy(run.cap, delay=DELAYS[0]) as near, behind_proxy(run.cap, delay=DELAYS[1]) as far:
        on_v2 = {name: _results(run, name, [near, far], 2) for name in (SPILE, *PEERS)}
        on_v4 = {name: _results(run, name, [near, far], 4) for name in on_v2 if name != UNIVERSAL}
    for version, found in (4, on_v2 | on_v4), (2, on_v2):
        right = len(found[SPILE].right(TASKS))
        run.targets.add(
            f"Tasks done right, V{version}", "all", f"{right} of {len(TASKS)}", right == len(TASKS)
        )
        ours, *theirs = (
            each.totals(TASKS)[3] / 1000
            for name, each in found.items()
            if name == SPILE or each.right(TASKS) == [*TASKS]
        )
        run.seconds["tasks", version] = Seconds(ours, min(theirs))
        _show_tasks(version, found)
        _show_totals(run, version, found)
    print(NOTE, end="\n\n")
