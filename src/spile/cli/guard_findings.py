"""What each guard in the settings and the policy matches, as `spile check` shows it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from spile.abap.client import AdtClient
from spile.abap.objects import OBJECT_TYPES, PACKAGE
from spile.abap.repository import search
from spile.cap.model import ProjectModel
from spile.core.caller import Caller
from spile.core.plan import SetTouch
from spile.core.service_names import ServiceNames
from spile.errors import SpileError
from spile.gate.policy.abap_allow_lists import namespace_glob, type_glob
from spile.gate.policy.model import WITH_SUBPACKAGES, Policy, Rule, as_list
from spile.gate.policy.odata_rules import RuleMatcher, matchers_for
from spile.odata.services.registry import MAX_IMPLICIT_LOADS
from spile.odata.visibility.matches import PatternMatches
from spile.settings.schema import Settings
from spile.tools.project.services import project_matches
from spile.tools.toolbox import Toolbox
from spile.tools.workspace import Workspace
from spile.util.concurrency import map_concurrently
from spile.util.globs import Globs
from spile.util.text import first_few

GuardFinding = tuple[str, bool, str]  # the guard, whether it matches as it is written, and what it matches
Finder = Callable[[PatternMatches, str], list[str]]
_MAX_SHOWN = 8
_MAX_SEARCH_HITS = 200
_RULE_KEYS = {"service": "service", "entitySet": "entity_set", "fields": "fields", "name": "name"}


async def guard_findings(toolbox: Toolbox, caller: Caller, *, load_models: bool) -> list[GuardFinding]:
    """Return a finding for each pattern. Without `load_models`, only services that were read count."""
    workspace = toolbox.workspace
    settings, policy = workspace.settings, workspace.gate.policy
    findings = []
    if policy.tools:
        known = {*toolbox.registry.tools, *(each.name for each in await toolbox.list_tools(caller))}
        findings += [
            _finding(f"tools {name}", ["the tool"] if name in known else []) for name in policy.tools
        ]
    lists = (settings.entity_allow, settings.entity_deny, settings.redact_fields, settings.reveal_fields)
    excludes = any(each.exclude for each in settings.gateways.values())
    if load_models:
        for name in settings.abap:
            findings += await _abap_findings(name, workspace.abap_systems.find(name).adt(caller), policy)
    matches: dict[str, PatternMatches] = {}
    if workspace.has_odata and (any(lists) or policy.rules or excludes):
        matches, about_services = await _load_services(workspace, caller, load_models)
        findings += about_services
    project = None
    if settings.project:
        with suppress(SpileError):  # the check of the project has said why
            project = await workspace.project.model()
    if matches or project:
        findings += _list_findings(settings, matches, project)
    if matches and policy.rules:
        names = {service: each.service_names() for service, each in matches.items()}
        findings += [
            each for index, rule in enumerate(policy.rules) for each in _rule_findings(index, rule, names)
        ]
    return findings


async def _load_services(
    workspace: Workspace, caller: Caller, load_models: bool
) -> tuple[dict[str, PatternMatches], list[GuardFinding]]:
    """Return a matcher for each service that can be read, and the findings about whole services."""
    settings, findings = workspace.settings, []
    services = await workspace.services.list_services(caller)
    all_services = {*settings.systems, *(each.name for each in services)}
    models = {}

    async def load(index: int) -> None:
        with suppress(SpileError):
            service = services[index]
            if load_models or (service.outline(caller) and not service.load_error(caller)):
                models[index] = PatternMatches(await service.full_model(caller), service.name, all_services)

    await map_concurrently(load, range(min(len(services), MAX_IMPLICIT_LOADS)))
    matches = {services[index].name: models[index] for index in sorted(models)}
    if len(matches) < len(services):
        findings.append(("services", False, f"only {len(matches)} of {len(services)} were read and compared"))
    for name, gateway in workspace.services.gateways.items():
        findings += [_finding(f"{name} exclude {each}", found) for each, found in gateway.excluded.items()]
    return matches, findings


async def _abap_findings(system: str, adt: AdtClient, policy: Policy) -> list[GuardFinding]:
    """Return a finding for each package pattern, and for the namespaces and types that the policy sets."""
    defaults = Policy()
    searches = [
        (f"{system} {key} {each}", each.removesuffix(WITH_SUBPACKAGES), PACKAGE)
        for key, patterns in (
            ("allowedPackages", policy.allowed_packages),
            ("readOnlyPackages", policy.read_only_packages),
        )
        for each in patterns
    ]
    if policy.allowed_namespaces != defaults.allowed_namespaces:
        searches += [
            (f"{system} allowedNamespaces {each}", namespace_glob(each), "")
            for each in policy.allowed_namespaces
        ]
    findings = await map_concurrently(lambda each: _search_finding(adt, *each), searches)
    if policy.allowed_object_types != defaults.allowed_object_types:
        findings += [
            _finding(
                f"{system} allowedObjectTypes {each}", filter(Globs(type_glob(each)).match, OBJECT_TYPES)
            )
            for each in policy.allowed_object_types
        ]
    return findings


async def _search_finding(adt: AdtClient, guard: str, pattern: str, object_type: str) -> GuardFinding:
    query = re.sub(r"[?\[].*", "*", pattern).upper()  # SAP's search knows no other wildcard
    try:
        hits, has_more = await search(adt, query, object_type, "", _MAX_SEARCH_HITS)
    except SpileError as error:
        return guard, False, f"could not be compared: {error.message}"
    found = list(dict.fromkeys(filter(Globs(pattern).match, (each.name for each in hits))))
    if not has_more:
        return _finding(guard, found)
    if found:
        return guard, True, f"matches {', '.join(found[:_MAX_SHOWN])} and perhaps more"
    return guard, False, f"matches none of the first {_MAX_SEARCH_HITS} names that SAP lists for {query}"


def _finding(guard: str, found: Iterable[str], nearly: Iterable[str] = ()) -> GuardFinding:
    found = list(dict.fromkeys(found))
    nearly = [each for each in dict.fromkeys(nearly) if each not in found]
    detail = f"matches {first_few(found, _MAX_SHOWN)}" if found else "matches nothing"
    if nearly:
        detail += (
            f"{'; also' if found else ' as written; it is'} taken to mean {first_few(nearly, _MAX_SHOWN)}"
        )
    return guard, bool(found) and not nearly, detail


def _list_findings(
    settings: Settings, matches: Mapping[str, PatternMatches], project: ProjectModel | None
) -> Iterator[GuardFinding]:
    finders: dict[str, tuple[Finder, Finder | None]] = {
        "entity_allow": (PatternMatches.allowed_sets, None),
        "entity_deny": (PatternMatches.sets, PatternMatches.meant_sets),
        "redact_fields": (PatternMatches.fields, PatternMatches.meant_fields),
        "reveal_fields": (PatternMatches.fields, None),
    }
    for setting, (find, respell) in finders.items():
        for pattern in getattr(settings, setting):
            found, nearly = [], []
            for service, each in matches.items():
                found += [f"{service}.{name}" for name in find(each, pattern)]
                respelled = respell(each, pattern) if respell else []
                nearly += [f"{service}.{name}" for meant in respelled for name in find(each, meant)]
            if project:
                as_written, with_near_misses = project_matches(project, settings, setting, pattern)
                found += as_written
                nearly += with_near_misses
            yield _finding(f"{setting} {pattern}", found, nearly)


def _rule_findings(index: int, rule: Rule, names: Mapping[str, ServiceNames]) -> Iterator[GuardFinding]:
    """Yield a finding for each name in a rule, with the rule's other keys as they are."""
    for key, attribute in _RULE_KEYS.items():
        for pattern in as_list(getattr(rule, attribute)):
            only: dict[str, Any] = {attribute: pattern}
            found: list[str] = []
            nearly: list[str] = []
            for service, own in names.items():
                for matcher in matchers_for([replace(rule, **only)], own):
                    (found if matcher.as_written else nearly).extend(_matched(matcher, rule, service, own))
            yield _finding(f"rules[{index}] {rule.effect} {key} {pattern}", found, nearly)


def _matched(matcher: RuleMatcher, rule: Rule, service: str, names: ServiceNames) -> Iterator[str]:
    operations = names.operations if matcher.names_operations else [""]
    for entity_set in ("", *names.types):
        for operation in operations:
            touch = SetTouch(service, entity_set, "read", name=operation)
            if not matcher.matches_place(touch):
                continue
            place = f"{service}.{operation or entity_set}" if operation or rule.entity_set else service
            if not matcher.fields:
                yield place
                continue
            named, holders = matcher.fields_in(touch, sorted(names.fields[entity_set]))
            yield from (".".join(filter(None, (service, entity_set, each))) for each in named or holders)
