"""The tools for the syntax check, ABAP Unit and ATC.

None reports success unless the check ran, and ran on the latest text.
"""

from spile.abap.atc import run_atc
from spile.abap.documents import has_error
from spile.abap.forms.text_elements import TEXT_PARTS
from spile.abap.objects import CLASS, GROUP, MAIN, OBJECT_TYPES, PACKAGE, PROGRAM, ObjectReference
from spile.abap.parts import ObjectSources, read_running_sources, read_sources
from spile.abap.source import ACTIVE, INACTIVE
from spile.abap.text_edits import fingerprint
from spile.abap.unit_tests import run_unit_tests
from spile.core.plan import Answer, Change, Plan
from spile.errors import SpileError, invalid_argument
from spile.tools.abap.context import INCLUDE, OBJECT_ARGUMENTS, AbapContext, without_empty
from spile.tools.abap.messages import leading_messages, worst_first
from spile.tools.abap.scope import SCOPE_ARGUMENTS, RunScope, resolve_scope
from spile.tools.abap.source_arguments import validate_source
from spile.tools.abap.syntax import check_object
from spile.tools.arguments import SKIP, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, map_concurrently
from spile.util.text import first_few

_MAX_NAMED = 20


def require_single_object(target: ObjectReference) -> None:
    """Raise for a package: SAP would process all in and below it, which the policy has not seen."""
    if target.type == PACKAGE:
        message = f"{target.name} is a package. Name one of its objects; sap_search_objects lists them."
        raise invalid_argument("objectName", message)


async def _check_syntax(call: ToolCall, arguments: Arguments) -> Plan:
    unsaved = validate_source(arguments["source"]) if "source" in arguments else None
    context = AbapContext(call, arguments.get("system"))
    found = await context.resolve_arguments(arguments)
    require_single_object(found.target)
    if arguments.get("include") in TEXT_PARTS or (unsaved is not None and not found.target.has_source):
        raise SpileError(
            "unsupported", "That is no source code. sap_write_source with preview checks its form."
        )

    async def run() -> Answer:
        sources = await read_sources(context.adt, found.target)
        version = INACTIVE if any(each.is_inactive for each in sources.own) else ACTIVE
        result = await check_object(
            context, found.target, version, sources.inactive_parts, unsaved, arguments.get("include", MAIN)
        )
        messages = result.messages
        head = {
            "syntax": "errors" if has_error(messages) else "ok",
            "checked": "unsaved" if unsaved is not None else INACTIVE if sources.has_drafts else ACTIVE,
            "inactiveParts": [each.name for each in sources.inactive_parts],
            "mainPrograms": result.programs,
            "notes": result.notes,
        }
        return Answer(context.page(head, "messages", worst_first(messages), arguments.get("skip", 0)))

    return Plan(run, [found.touch], audit_details=found.audit_details)


async def _read_scope(context: AbapContext, scope: RunScope) -> list[ObjectSources]:
    targets = [each.target for each in scope.objects]
    return await map_concurrently(lambda each: read_running_sources(context.adt, each), targets)


def _outdated_notes(objects: list[ObjectSources]) -> list[str]:
    names = [each.target.name for each in objects if any(own.is_inactive for own in each.own)]
    names = list(dict.fromkeys(names + [part.name for each in objects for part in each.inactive_parts]))
    drafts = f"the inactive changes of {first_few(names, _MAX_NAMED)}"
    return [f"This ran on the active version; {drafts} were not part of it. Activate first."] if names else []


async def _run_unit_tests(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    scope = await resolve_scope(
        context, arguments, lambda each: each.type in (CLASS, PROGRAM, GROUP), writes=True
    )
    objects, risk_level = await _read_scope(context, scope), call.workspace.gate.policy.test_risk_level
    outdated = _outdated_notes(objects)

    async def run() -> Answer:
        result = await run_unit_tests(context.adt, objects, risk_level, call.client.progress)
        notes = outdated + scope.notes
        if result.skipped:
            notes.append(f"The policy allows tests up to risk level {risk_level}.")
        status = result.status
        if status == "passed":
            status = "outdated" if outdated else "incomplete" if scope.is_partial else status
        # Among several objects, one without tests is no news.
        alerts = [each for each in result.alerts if scope.is_single or each.kind != "noTestClasses"]
        answer = {
            "status": status,
            "objects": None if scope.is_single else len(objects),
            "passed": result.passed,
            "failed": result.failed,
            "skipped": result.skipped,
            "messages": leading_messages(context, alerts, notes, "fix these and run again"),
        }
        return Answer(without_empty(answer | {"notes": notes}))

    note = f"Runs code, up to risk level {risk_level}."
    return Plan(
        run,
        [each.touch for each in scope.objects],
        writes=True,
        changes=[Change("run tests", context.system.name, scope.label, note=note)],
        state_fingerprint=fingerprint(
            "".join(fingerprint(revision.active) for each in objects for revision in each.revisions)
        ),
        audit_details=scope.audit_details | {"riskLevel": risk_level},
    )


async def _run_atc(call: ToolCall, arguments: Arguments) -> Plan:
    context = AbapContext(call, arguments.get("system"))
    scope = await resolve_scope(
        context, arguments, lambda each: each.type in OBJECT_TYPES and each.type != PACKAGE, writes=False
    )
    if not scope.objects:
        raise SpileError("not_found", f"{scope.label} holds no object for ATC to check.")

    async def run() -> Answer:
        targets = [each.target for each in scope.objects]
        variant = arguments.get("variant", "").strip().upper()
        result, objects = await both(
            run_atc(context.adt, targets, variant, call.client.progress), _read_scope(context, scope)
        )
        gaps = result.incomplete_reasons + _outdated_notes(objects)
        outcome = "findings" if result.findings else "clean"
        head = {
            "status": "incomplete" if gaps or scope.is_partial else outcome,
            "objects": None if scope.is_single else len(targets),
            "variant": result.variant,
            "notes": gaps + scope.notes,
        }
        return Answer(context.page(head, "messages", worst_first(result.findings), arguments.get("skip", 0)))

    return Plan(run, [each.touch for each in scope.objects], audit_details=scope.audit_details)


TOOLS = (
    Tool(
        "sap_check_syntax",
        "Check the saved source, or a whole unsaved one.",
        (*OBJECT_ARGUMENTS, Argument("source"), INCLUDE, SKIP),
        _check_syntax,
    ),
    Tool(
        "sap_run_unit_tests",
        "Run the ABAP Unit tests of an object, package or request, on active code.",
        SCOPE_ARGUMENTS,
        _run_unit_tests,
        writes=True,
    ),
    Tool(
        "sap_run_atc",
        "Run ATC checks on active code.",
        (*SCOPE_ARGUMENTS, Argument("variant"), SKIP),
        _run_atc,
    ),
)
