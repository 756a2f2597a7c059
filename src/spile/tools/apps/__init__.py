"""The MCP App that draws rows as a table or a chart, from the same text that the model gets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from spile.core.plan import Answer, Plan, constant_plan
from spile.core.result_set import Column, unit_columns
from spile.tools.arguments import Arguments
from spile.tools.definition import McpResource, Tool, ToolCall, ToolRegistry
from spile.tools.workspace import Workspace

_URI = "ui://spile/rows.html"
_SCRIPTS = (
    "answer.js",
    "elements.js",
    "table.js",
    "chart_layout.js",
    "chart.js",
    "input_facts.js",
    "view.js",
    "host.js",
)


def contribute(registry: ToolRegistry, workspace: Workspace) -> None:
    for name in ("query_entity", "aggregate_entity", "query_sql"):
        registry.tools[name] = replace(registry.tools[name], meta={"ui": {"resourceUri": _URI}})
    registry.resources[_URI] = McpResource(
        _URI,
        "rows",
        "Shows rows as a table, and totals as a chart.",
        Tool("rows_page", "", (), _plan),
        "text/html;profile=mcp-app",
        {"ui": {"prefersBorder": True}},
    )


def page_facts(answer: Answer) -> dict[str, Any]:
    """What the page must know besides an answer's text. It travels in `_meta`, which costs no tokens."""
    facts = {
        "spile/entitySet": answer.entity_set,
        "spile/types": _types(answer.columns),
        "spile/measures": [each.name for each in answer.columns if each.role == "measure"],
        "spile/units": unit_columns(answer.columns),
        "spile/times": [each.name for each in answer.columns if each.is_time_axis],
    }
    return {name: fact for name, fact in facts.items() if fact}


def _types(columns: Sequence[Column], above: str = "") -> dict[str, str]:
    types: dict[str, str] = {}
    for each in columns:
        path = above + each.name
        types |= _types(each.columns, f"{path}/") if each.columns else {path: each.type}
    return types


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    return constant_plan(_page())


@cache
def _page() -> str:
    def read(name: str) -> str:
        return (files(__package__) / name).read_text(encoding="utf-8")

    styled = read("page.html").replace("/* style */", read("page.css"))
    return styled.replace("/* scripts */", "\n".join(map(read, _SCRIPTS)))
