"""The `list_entity_sets` tool, which lists a service's sets and operations, or the services."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spile.connect.request_limit import MAX_REQUESTS_PER_CALL
from spile.core.plan import Answer, Plan, SetTouch, constant_plan, with_notes
from spile.errors import SpileError
from spile.odata.model import EntitySet, Model
from spile.odata.paths import Scope
from spile.settings.schema import VIEWS
from spile.tools.answers.size_limit import page_of
from spile.tools.arguments import Arguments
from spile.tools.definition import ToolCall
from spile.tools.explore.formatting import distinct_label, operation_fields, signature, structure_lines
from spile.tools.explore.views import list_views
from spile.tools.read.view_names import sql_tool_name
from spile.util.concurrency import map_concurrently

if TYPE_CHECKING:
    from spile.odata.services.service import Service

MAX_SERVICES_LOADED = 25  # to list or refresh them; more are shown as far as they are known
_MAX_SETS_NAMED = 60  # in the list of services, over all of them; naming them saves a call
_MAX_SETS_COUNTED = 100  # in one call
_COUNT_BYTES = 16
_NULL_COUNTS = "A null count is one that the service did not give, or that needs a filter or a right."

# A section of the answer, and either a line for its list or a name with a text for its object.
ListingEntry = tuple[str, str, str] | tuple[str, str]


async def plan_listing(call: ToolCall, arguments: Arguments) -> Plan:
    """Plan `list_entity_sets`."""
    registry, skip = call.workspace.services, arguments.get("skip", 0)
    name, settings = arguments.get("service"), call.workspace.settings
    if name == VIEWS and settings.views and not settings.system(name):
        return constant_plan(_page({}, await _view_entries(call), skip, settings.max_response_bytes))
    if name:
        services = await registry.find_services(call.caller, name)
    else:
        services = await registry.list_services(call.caller, refresh=True)
        registry.raise_if_none_listed(call.caller, services)
    if len(services) != 1 or (not name and registry.listing_errors(call.caller)):
        return constant_plan(await _list_services(call, services, skip, arguments.get("counts", False)))
    service = services[0]
    model = await service.model(call.caller)
    details = {
        "service": service.name,
        "label": model.label or service.label,
        "hints": service.settings.hints,
    }
    head: dict[str, Any] = {key: text for key, text in details.items() if text} | {"entitySets": {}}
    is_only_one = not name or (len(settings.services) == 1 and not settings.gateways)
    entries = _entries(model) + (await _view_entries(call) if is_only_one else [])
    if not arguments.get("counts"):
        return constant_plan(_page(head, entries, skip, settings.max_response_bytes))
    return _plan_counts(call, service, model, head, entries, skip)


async def _view_entries(call: ToolCall) -> list[ListingEntry]:
    tag = f"(for {sql_tool_name(call.workspace.settings)})"
    return [(VIEWS, each.name, f"{each.description} {tag}".strip()) for each in await list_views(call)]


def _entries(model: Model) -> list[ListingEntry]:
    sets = sorted(model.sets.values(), key=lambda each: (each.bookkeeping, each.value_help))
    unbound = [each for each in model.operations if not each.bound_to and not each.bookkeeping]
    return [
        *(("entitySets", each.name, _summary(each)) for each in sets),
        *(("operations", signature(model, each)) for each in unbound),
        *(("types", line) for line in structure_lines(model, operation_fields(model, unbound)).values()),
    ]


def _summary(entity_set: EntitySet) -> str:
    kinds = {
        "single row": entity_set.singleton,
        "code list": entity_set.value_help,
        "needs parameters": entity_set.view,
        "technical": entity_set.bookkeeping,
    }
    tags = ", ".join(kind for kind, holds in kinds.items() if holds)
    text = distinct_label(entity_set.name, entity_set.label) or distinct_label(
        entity_set.name, entity_set.description
    )
    return f"{text} ({tags})".strip() if tags else text


def _page(head: dict[str, Any], entries: Sequence[Any], skip: int, limit: int) -> dict[str, Any]:
    """Return a page of the entries that fit, each in its section."""
    page = page_of(head, "entries", entries, skip, limit)
    paging = {name: page.pop(name) for name in ("nextSkip", "notes") if name in page}
    for section, first, *text in page.pop("entries"):
        if text:
            page[section] = page.get(section) or {}
            page[section][first] = text[0]
        else:
            page.setdefault(section, []).append(first)
    return page | paging


def _plan_counts(
    call: ToolCall,
    service: "Service",
    model: Model,
    head: dict[str, Any],
    listed: Sequence[ListingEntry],
    skip: int,
) -> Plan:
    # Each set is named again with its count, and room for that is kept beforehand.
    entries = [(*each, each[1] + " " * _COUNT_BYTES) if each[0] == "entitySets" else each for each in listed]
    end = skip + _MAX_SETS_COUNTED if len(model.sets) > skip + _MAX_SETS_COUNTED else len(entries)
    room = call.workspace.settings.max_response_bytes - len(_NULL_COUNTS)
    page = _page(head, entries[:end], skip, room)
    if "nextSkip" not in page and end < len(entries):
        page |= {
            "nextSkip": end,
            "notes": [f"{_MAX_SETS_COUNTED} sets are counted at a time; go on with skip={end}."],
        }
    touches = [
        touch for name in page["entitySets"] if (touch := _count_touch(call, service, model.sets[name]))
    ]

    async def run() -> Answer:
        counts = dict.fromkeys(page["entitySets"]) | await _count_all(call, service, model, touches)
        notes = [_NULL_COUNTS] if None in counts.values() else []
        return Answer(with_notes(page | {"counts": counts}, notes))

    return Plan(run, touches)


def _count_touch(call: ToolCall, service: "Service", entity_set: EntitySet) -> SetTouch | None:
    if entity_set.needs_arguments or entity_set.singleton or entity_set.bookkeeping:
        return None
    touch = SetTouch(service.name, entity_set.name, "read")
    try:
        call.check_policy([touch])
    except SpileError:
        return None
    return touch if entity_set.addressable and entity_set.countable else None


async def _count_all(
    call: ToolCall, service: "Service", model: Model, touches: Sequence[SetTouch]
) -> dict[str, int | None]:
    """Count each set's rows. One set that fails does not cost the others their counts."""
    counts: dict[str, int | None] = {}
    failures: list[SpileError] = []
    job = object()

    async def count(name: str) -> None:
        async with service.request_limit.slot(job):
            # A whole round of failures with no success is the backend's doing, not a set's.
            if counts or len(failures) < MAX_REQUESTS_PER_CALL:
                try:
                    counts[name] = await _count(call, service, Scope.of(model, model.sets[name]))
                except SpileError as error:
                    failures.append(error)

    await map_concurrently(count, (touch.entity_set for touch in touches))
    if failures and not counts:
        raise failures[0]
    return counts


async def _count(call: ToolCall, service: "Service", scope: Scope) -> int | None:
    from spile.odata.read.asked_conditions import apply_conditions
    from spile.odata.read.capabilities import Capabilities
    from spile.odata.read.counts import count_of_set
    from spile.odata.read.location import locate
    from spile.odata.read.source import RowSource

    location = locate(scope, None)
    source = RowSource(
        service.session(call.caller),
        scope,
        location.address,
        Capabilities(),
        call.workspace.settings.max_scan_rows,
    )
    apply_conditions(source, location, None, "", include_drafts=False)
    return await count_of_set(source)


async def _list_services(
    call: ToolCall, services: Sequence["Service"], skip: int, counts: bool
) -> dict[str, Any]:
    registry, caller, settings = call.workspace.services, call.caller, call.workspace.settings
    if few := len(services) <= MAX_SERVICES_LOADED:
        await registry.load_outlines(caller, services, refresh=True)
    known = {each.name: each.known_sets(caller) for each in services}
    with_names = few and sum(len(sets or ()) for sets in known.values()) <= _MAX_SETS_NAMED
    entries: list[ListingEntry] = [("problems", *each) for each in registry.listing_errors(caller).items()]
    entries += await _view_entries(call)
    for service in services:
        sets = known[service.name]
        if sets == [] and (settings.entity_allow or settings.entity_deny):
            continue
        if problem := service.load_error(caller):
            state = problem.message
        elif sets is None:
            state = "slow to answer, still being read" if few else ""
        else:
            state = f"sets: {', '.join(sets)}" if with_names else f"{len(sets)} sets"
        hints = "" if service.entry else service.settings.hints
        entries.append(("services", service.name, "; ".join(filter(None, (service.label, hints, state)))))
    advice = f"Name a service for its {'counts' if counts else 'sets and operations'}, or use search_model."
    return _page({"services": {}, "notes": [advice]}, entries, skip, settings.max_response_bytes)
