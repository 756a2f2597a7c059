"""The objects that a call covers: one object, a transport request, or packages."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

from spile.abap.client import none_if_absent
from spile.abap.objects import (
    GROUP,
    INCLUDE,
    PACKAGE,
    ObjectReference,
    object_name,
    reference_by_name,
)
from spile.abap.packages import package_contents, read_package
from spile.abap.parts import main_programs
from spile.abap.transports import TransportRequest, read_transport, transport_number
from spile.errors import SpileError, invalid_argument
from spile.gate.policy.model import WITH_SUBPACKAGES
from spile.tools.abap.context import POLICY_FILTER_NOTE, AbapContext, ResolvedObject
from spile.tools.abap.transport_contents import identify_entries
from spile.tools.arguments import Argument, Arguments
from spile.util.concurrency import map_concurrently
from spile.util.globs import has_wildcard

SCOPE_ARGUMENTS = (Argument("objectName"), Argument("objectType"), Argument("package"), Argument("transport"))
MAX_RUN_OBJECTS = 500


@dataclass(frozen=True, slots=True)
class RunScope:
    """The objects of a run, all of which the policy allows."""

    label: str
    objects: list[ResolvedObject]
    audit_details: dict[str, Any]
    is_single: bool = False
    is_partial: bool = False  # the policy closes some of the objects that were asked for
    notes: list[str] = field(default_factory=list)


async def resolve_package(context: AbapContext, raw_name: str) -> ResolvedObject:
    name = object_name(raw_name)
    if await read_package(context.adt, name) is None:  # a release may lack the resource; search knows all
        return await context.resolve(name, PACKAGE)
    return await context.authorize(reference_by_name(name, PACKAGE, name))


async def _walk_packages(
    context: AbapContext, top: str, closed: list[str]
) -> AsyncIterator[list[ObjectReference]]:
    """Yield the contents of a package and of each open one below it. The others are added to `closed`."""
    names = [top]
    for name in names:
        yield (contents := await package_contents(context.adt, name))
        below = [each for each in contents if each.type == PACKAGE and each.name not in names]
        readable = [each.name for each in await context.filter_readable(below)]
        names += readable
        closed += [each.name for each in below if each.name not in readable]


async def allowed_package_contents(
    context: AbapContext, only: str = ""
) -> AsyncIterator[list[ObjectReference]]:
    """Yield the contents of `only` one package, else of each that the policy allows by name."""
    patterns = [only] if only else context.call.workspace.gate.policy.allowed_packages
    names = [
        (each.removesuffix(WITH_SUBPACKAGES).upper(), each.endswith(WITH_SUBPACKAGES))
        for each in patterns
        if not has_wildcard(each.removesuffix(WITH_SUBPACKAGES))
    ]
    for name, with_subpackages in names:
        yield (contents := await none_if_absent(package_contents(context.adt, name)) or [])
        below = ((each.name, True) for each in contents if with_subpackages and each.type == PACKAGE)
        names += [each for each in below if each not in names]


async def resolve_scope(
    context: AbapContext, arguments: Arguments, applies_to: Callable[[ObjectReference], bool], *, writes: bool
) -> RunScope:
    """Return what the arguments name.

    A package is never passed to SAP, which would process all in and below it, unseen by the policy.
    """
    if sum(bool(arguments.get(name)) for name in ("objectName", "package", "transport")) != 1:
        raise invalid_argument("objectName", "Give one of objectName, package and transport.")
    closed: list[str] = []
    if arguments.get("transport"):
        transport = await read_transport(context.adt, transport_number(arguments["transport"]))
        hits = await _objects_of_request(context, transport, applies_to)
        label, details = transport.number, {"transport": transport.number}
    else:
        if arguments.get("objectName"):
            found = await context.resolve_arguments(arguments, writes=writes)
            if found.target.type != PACKAGE:
                return RunScope(found.target.name, [found], found.audit_details, is_single=True)
        else:
            found = await resolve_package(context, arguments["package"])
        label, details = found.target.name, found.audit_details
        hits = [each async for contents in _walk_packages(context, label, closed) for each in contents]
    wanted = list({each.key: each for each in hits if applies_to(each)}.values())
    if len(wanted) > MAX_RUN_OBJECTS:
        raise SpileError(
            "too_large", f"{label} has over {MAX_RUN_OBJECTS} objects to run on; name a smaller package."
        )
    located = await map_concurrently(lambda each: context.locate(each, writes=writes), wanted)
    objects = [each for each in located if context.allows(each.touch)]
    # An include is checked with its program.
    refused = [each for each in located if each not in objects and each.target.type != INCLUDE]
    if refused and not objects:
        context.call.check_policy([refused[0].touch])
    notes = [POLICY_FILTER_NOTE] if refused else []
    notes += ["Subpackages that the policy closes are left out."] if closed else []
    return RunScope(label, objects, details, is_partial=bool(refused), notes=notes)


async def _objects_of_request(
    context: AbapContext, transport: TransportRequest, applies_to: Callable[[ObjectReference], bool]
) -> list[ObjectReference]:
    held = (await identify_entries(context, transport.all_entries)).values()
    hits = [await _whole(context, each.target) for each in held if each.exists]
    # An include's tests run with its programs, which the request need not hold.
    includes = [each for each in hits if each.type == INCLUDE and not applies_to(each)]
    for programs in await map_concurrently(lambda each: main_programs(context.adt, each), includes):
        hits += programs
    return hits


async def _whole(context: AbapContext, part: ObjectReference) -> ObjectReference:
    """Return the function group of a module or group include, on which its tests and checks run."""
    return (part.group and await context.find_unique(part.group, GROUP)) or part
