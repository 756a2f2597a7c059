"""The tools that browse an ABAP system: connection test, metadata and where-used list."""

from typing import Any

from spile.abap.client import none_if_absent
from spile.abap.objects import (
    CLASS,
    GROUP,
    OBJECT_TYPES,
)
from spile.abap.outline import read_outline
from spile.abap.packages import group_parts
from spile.abap.positions import with_source_lines
from spile.abap.repository import read_metadata
from spile.abap.source import ACTIVE, INACTIVE
from spile.abap.where_used import ObjectUsage, UsageLine, find_usages, read_usage_lines
from spile.core.plan import Answer, Plan
from spile.errors import SpileError
from spile.tools.abap.context import (
    OBJECT_ARGUMENTS,
    POLICY_FILTER_NOTE,
    AbapContext,
    without_empty,
)
from spile.tools.arguments import SKIP, Arguments
from spile.tools.definition import Tool, ToolCall

_USERS_PER_PAGE = 100
_LINES_PER_USER = 10


async def _test_connection(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    gate = call.workspace.gate

    async def run() -> Answer:
        resources = len(await context.adt.discover())
        answer = {
            "system": context.system.name,
            "user": await context.adt.user(),
            "client": context.system.settings.client,
            "release": str(await context.adt.release() or ""),
            "adtResources": resources,
            "allowedPackages": gate.policy.allowed_packages,
            "readOnlyPackages": gate.policy.read_only_packages,
            "allowedObjectTypes": gate.policy.allowed_object_types,
            "hints": context.system.settings.hints,
        }
        return Answer({"connected": True, **without_empty(answer)})

    return Plan(run)


async def _read_metadata(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    found = await context.resolve_arguments(arguments)
    target, skip = found.target, arguments.get("skip", 0)

    async def run() -> Answer:
        answer: dict[str, Any] = {"name": target.name, "type": target.type, "package": target.package}
        if target.type not in OBJECT_TYPES:
            return Answer(without_empty(answer | {"description": target.description}))
        metadata = await read_metadata(context.adt, target)
        answer |= metadata.properties | {"group": target.group, "includes": metadata.includes}
        if target.type == CLASS:
            members = await read_outline(context.adt, target, INACTIVE if metadata.inactive else ACTIVE)
            rows = [member.to_row() for member in members]
            answer["columns"] = ["member", "kind", "declared in lines", "implemented in lines"]
            return Answer(context.page(answer, "outline", rows, skip))
        if target.type == GROUP:
            parts = await none_if_absent(group_parts(context.adt, target)) or []
            shown = await context.filter_readable(parts)
            answer |= {
                "columns": ["name", "type"],
                "notes": [POLICY_FILTER_NOTE] if len(shown) < len(parts) else [],
            }
            return Answer(context.page(answer, "parts", [[each.name, each.type] for each in shown], skip))
        if not target.has_source:
            return Answer(context.page(answer, "content", metadata.content, skip))
        return Answer(without_empty(answer))

    return Plan(run, [found.touch], audit_details=found.audit_details)


async def _where_used(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    found = await context.resolve_arguments(arguments)

    async def run() -> Answer:
        usages = await find_usages(context.adt, found.target)
        by_key, skip = {usage.used_by.key: usage for usage in usages}, arguments.get("skip", 0)
        shown = await context.filter_readable([usage.used_by for usage in usages])
        notes = [f"It has further users. {POLICY_FILTER_NOTE}"] if len(shown) < len(usages) else []
        end = skip + _USERS_PER_PAGE
        page = [by_key[each.key] for each in shown[skip:end]]
        lines = await _usage_lines(context, page, notes)
        rows = [
            [each.name, each.type, each.package, usage.parts, _line_texts(usage, lines)]
            for each, usage in zip(shown[skip:end], page, strict=True)
        ]
        head = {"columns": ["name", "type", "package", "in", "lines"], "count": len(shown), "notes": notes}
        head |= {"nextSkip": end} if end < len(shown) else {}
        return Answer(context.page(head, "rows", [*shown[:skip], *rows], skip))

    return Plan(run, [found.touch], audit_details=found.audit_details)


async def _usage_lines(context: AbapContext, usages: list[ObjectUsage], notes: list[str]) -> list[UsageLine]:
    identifiers = [identifier for usage in usages for identifier in usage.identifiers]
    try:
        lines = await read_usage_lines(context.adt, identifiers) if identifiers else []
    except SpileError as error:
        if error.details.get("status", 503) > 501:  # no refusal by SAP, so another try can give the lines
            raise
        notes.append(f"SAP does not give the lines. {error.message}")
        return []
    return await with_source_lines(context.adt, lines, ACTIVE)


def _line_texts(usage: ObjectUsage, lines: list[UsageLine]) -> list[str]:
    own = [each for each in lines if each.identifier in usage.identifiers]
    texts = list(
        dict.fromkeys(f"{each.position}: {each.text}".removeprefix(usage.used_by.name + ", ") for each in own)
    )
    rest = len(texts) - _LINES_PER_USER
    return texts[:_LINES_PER_USER] + ([f"and {rest} more, which a search for text lists"] if rest > 0 else [])


TOOLS = (
    Tool(
        "sap_test_connection",
        "Log on to the ABAP system; show the user and the packages and types that the policy opens.",
        (),
        _test_connection,
    ),
    Tool(
        "sap_read_metadata",
        "An object's type, package and version; a class's outline; a function group's modules.",
        (*OBJECT_ARGUMENTS, SKIP),
        _read_metadata,
    ),
    Tool(
        "sap_where_used", "The objects and lines that use an object.", (*OBJECT_ARGUMENTS, SKIP), _where_used
    ),
)
