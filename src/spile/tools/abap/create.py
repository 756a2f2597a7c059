"""The `sap_create_object` tool. The policy and SAP judge every object before the first is made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from spile.abap.creation import (
    CLOUD_LANGUAGE_VERSION,
    create_empty,
    exists,
    is_cloud_system,
    read_package_settings,
    reference_to,
    require_possible,
    validate_new,
)
from spile.abap.deletion import content_fingerprint, read_backup, written_parts
from spile.abap.diff import unified_diff
from spile.abap.forms.new_objects import CreationEnvironment, NewObject, PackageSettings
from spile.abap.objects import (
    CLASS,
    GROUP,
    GROUP_INCLUDE,
    MAIN,
    OBJECT_TYPES,
    PACKAGE,
    ObjectReference,
    reference_by_name,
    uri_of,
)
from spile.abap.repository import find_by_name
from spile.abap.saving import SourceEdit, save_source
from spile.abap.source import label_of, read_latest
from spile.abap.text_edits import fingerprint
from spile.abap.transports import ChangeRecording, optional_transport_number, read_recording
from spile.core.partial_write import PartialWriteError
from spile.core.plan import Answer, Change, ObjectTouch, Plan
from spile.errors import SpileError
from spile.tools.abap.build_undo import CreatedObject, CreationUndo, transport_of
from spile.tools.abap.context import AbapContext, without_empty
from spile.tools.abap.new_objects import (
    OBJECT_FIELDS,
    behavior_pools,
    in_dependency_order,
    parse_new_objects,
    with_pools,
)
from spile.tools.abap.write import check_syntax_after_write
from spile.tools.arguments import PREVIEW, Argument, Arguments
from spile.tools.definition import Tool, ToolCall
from spile.util.concurrency import both, map_concurrently


@dataclass(frozen=True, slots=True)
class _PackagePlace:
    """A package that will hold new objects. It may itself be new."""

    path: tuple[str, ...]  # itself, then the packages above it
    settings: PackageSettings
    existing: str  # itself, or the nearest package above it that exists


@dataclass(frozen=True, slots=True)
class _CreationStep:
    """One object with all that its creation needs."""

    new: NewObject
    environment: CreationEnvironment
    transport: str


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    objects = parse_new_objects(arguments)
    transport = optional_transport_number(arguments.get("transport"))
    context = AbapContext(call, arguments.get("system"))
    pools, given = behavior_pools(objects), {each.key for each in objects}
    missing = [each for each in pools if each.key in given or not await find_by_name(context.adt, *each.key)]
    plan = await plan_creation(context, with_pools(objects, missing), transport)
    plan.preview = arguments.get("preview", False)
    return plan


async def plan_creation(
    context: AbapContext, given: Sequence[NewObject], transport: str, *, is_undo: bool = False
) -> Plan:
    """Return the plan that creates these objects, for a call or for the undo of their deletion."""
    ordered = in_dependency_order(given)
    (objects, places, touches), cloud_system = await both(
        _authorize(context, ordered), is_cloud_system(context.adt)
    )
    _, steps = await both(
        _require_absent(context, objects),
        _plan_steps(context, objects, places, transport, is_undo, cloud_system),
    )
    system = context.system.name
    undo = CreationUndo(
        system,
        (await context.system.identity()).parts,
        next((each.transport for each in steps if each.transport), ""),
        [CreatedObject(*each.key) for each in objects],
    )
    return Plan(
        _CreationRun(context, steps, undo).run,
        touches,
        writes=True,
        changes=[_change(system, each) for each in steps],
        row_count=len(steps),
        undo=undo.record(),
        audit_details={"objects": [each.label for each in objects], "transport": undo.transport},
    )


async def _authorize(
    context: AbapContext, ordered: Sequence[NewObject]
) -> tuple[list[NewObject], dict[str, _PackagePlace], list[ObjectTouch]]:
    """Return the objects with their packages, and raise unless the policy opens each name, type and place."""
    objects: list[NewObject] = []
    places: dict[str, _PackagePlace] = {}
    touches: list[ObjectTouch] = []
    for new in ordered:
        if new.group:
            new = msgspec.structs.replace(new, package=await _package_of_group(context, objects, new.group))
        if new.package not in places:
            places[new.package] = await _existing_place(context, new.package)
        above = places[new.package]
        own = [context.touch(reference_to(new), above.path, True)]
        if new.type == PACKAGE:  # it has to be open itself, too
            settings = msgspec.structs.replace(above.settings, is_structure=False)
            places[new.name] = _PackagePlace((new.name, *above.path), settings, above.existing)
            own.append(context.touch(reference_to(new), places[new.name].path, True))
        try:
            context.call.check_policy(own)
        except SpileError as error:
            if new.type == PACKAGE and error.code == "package_not_allowed":
                error.message += " An entry that ends in /** opens subpackages too."
            raise
        objects.append(new)
        touches += own
    return objects, places, touches


async def _package_of_group(context: AbapContext, earlier: Sequence[NewObject], group: str) -> str:
    own = next((each.package for each in earlier if each.key == (group, GROUP)), "")
    return own or (await context.resolve(group, GROUP, writes=True)).target.package


async def _existing_place(context: AbapContext, package: str) -> _PackagePlace:
    if (settings := await read_package_settings(context.adt, package)) is None:
        message = f"{context.system.name} has no package called {package}."
        raise SpileError("object_unresolved", message, target="package")
    target = reference_by_name(package, PACKAGE, package)
    return _PackagePlace(await context.packages_of(target), settings, package)


async def _require_absent(context: AbapContext, objects: Sequence[NewObject]) -> None:
    hits = await map_concurrently(lambda each: find_by_name(context.adt, *each.key), objects)
    if there := [each.label for each, found in zip(objects, hits, strict=True) if found]:
        message = (
            f"{', '.join(there)} exists already. Nothing was created; sap_write_source changes an object."
        )
        raise SpileError("conflict", message, target="objectName", existing=there)


async def _plan_steps(
    context: AbapContext,
    objects: Sequence[NewObject],
    places: dict[str, _PackagePlace],
    transport: str,
    is_undo: bool,
    cloud_system: bool,
) -> list[_CreationStep]:
    adt = context.adt
    user = await adt.user() if any(each.type == PACKAGE for each in objects) else ""
    new_groups = {each.name for each in objects if each.type == GROUP}

    async def validate(new: NewObject, environment: CreationEnvironment) -> None:
        if new.group not in new_groups:  # SAP can judge an object only in a group and a package that exist
            await validate_new(
                adt, msgspec.structs.replace(new, package=places[new.package].existing), environment
            )

    async def step_for(new: NewObject) -> _CreationStep:
        place = places[new.package]
        cloud = cloud_system or place.settings.language_version == CLOUD_LANGUAGE_VERSION
        language = adt.settings.language or place.settings.language or "EN"
        environment = CreationEnvironment(place.settings, language, cloud, user, uri_of(new.group, GROUP))
        require_possible(new, environment, cloud_system)
        uri = uri_of(new.group, GROUP) if new.group in new_groups else reference_to(new).uri
        target = ObjectReference(new.name, new.type, uri, place.existing)
        _, recording = await both(validate(new, environment), read_recording(adt, target, uri, is_new=True))
        return _CreationStep(new, environment, transport_of(recording, new.name, transport, is_undo))

    return await map_concurrently(step_for, objects)


def _change(system: str, step: _CreationStep) -> Change:
    new, target = step.new, reference_to(step.new)
    diffs = [unified_diff("", text, label_of(target, include)) for include, text in new.sources.items()]
    note = f"{new.type} in {new.group or new.package}: {new.description}."
    note += f" OData {new.binding.protocol} for {new.binding.definition}." if new.binding else ""
    note += f" Recorded in {step.transport}." if step.transport else ""
    return Change("create", system, new.name, diff="".join(diffs), note=note)


@dataclass(slots=True)
class _CreationRun:
    """The execution of a plan's steps, which stops at the first that fails."""

    context: AbapContext
    steps: list[_CreationStep]
    planned_undo: CreationUndo
    made: list[NewObject] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)  # the last one's includes that lack their source
    notes: list[str] = field(default_factory=list)

    async def run(self) -> Answer:
        async with self.context.write_lock() as lease:
            # What exists after an answer that proves nothing counts as this call's, so none may exist before.
            await _require_absent(self.context, [each.new for each in self.steps])
            for index, step in enumerate(self.steps):
                try:
                    await self.context.call.client.progress(index, len(self.steps), step.new.name)
                    lease.require_held()
                    await self._create(step)
                except SpileError as error:
                    raise await self._failure(error, index) from None
            undo, summary = await both(self._undo(), self._summary())
        return Answer(without_empty(summary), undo=undo.record())

    async def _create(self, step: _CreationStep) -> None:
        adt, new, target = self.context.adt, step.new, reference_to(step.new)
        # A new function group brings includes of its own.
        if not (new.type == GROUP_INCLUDE and await exists(adt, target)):
            await create_empty(adt, new, step.environment, step.transport)
        self.made.append(new)
        self.unsaved = list(new.sources)
        for include, text in new.sources.items():
            # On BTP, a new class cannot be read before its first write.
            unreadable = new.type == CLASS and include == MAIN
            before = "" if unreadable else await read_latest(adt, target, include) or ""
            if fingerprint(before) != fingerprint(text) or new.document:
                edit = SourceEdit(
                    target,
                    include,
                    before,
                    text,
                    ChangeRecording(),
                    step.transport,
                    is_first=unreadable,
                    document=new.document,
                )
                self.notes += (await save_source(adt, edit)).notes
            self.unsaved.remove(include)

    async def _undo(self, unknown: Sequence[NewObject] = ()) -> CreationUndo:
        adt = self.context.adt

        async def describe(target: ObjectReference) -> CreatedObject:
            with suppress(SpileError):
                backup, active = await read_backup(adt, target)
                return CreatedObject(*target.key, content_fingerprint(backup), active)
            return CreatedObject(*target.key)

        targets = {each.key: reference_to(each) for each in self.made}
        for group in [each for each in targets.values() if each.type == GROUP]:
            with suppress(SpileError):  # SAP gave it an include of its own
                targets |= {
                    each.key: replace(each, package=group.package) for each in await written_parts(adt, group)
                }
        objects = await map_concurrently(describe, targets.values())
        objects += [CreatedObject(*each.key) for each in unknown]
        return msgspec.structs.replace(self.planned_undo, objects=objects)

    async def _failure(self, error: SpileError, index: int) -> SpileError:
        """Return the error with exactly what exists now."""
        failed = self.steps[index].new
        is_made = failed in self.made
        unknown = [failed] if error.code == "outcome_unknown" and not is_made else []
        never_made = [each.new.label for each in self.steps if each.new not in [*self.made, *unknown]]
        state = "was created, but its source was not saved" if is_made else "was not created"
        if error.code == "outcome_unknown":
            state = "was created, and may lack its source" if is_made else "may have been created"
        left = "What is listed as created exists; undo_change deletes it." if self.made else ""
        error.message = f"{failed.name} {state}. {error.message} {left}".rstrip()
        error.details |= {"created": [each.label for each in self.made], "failed": failed.label}
        error.details |= without_empty({"withoutSource": self.unsaved, "notCreated": never_made})
        return (
            PartialWriteError(error, (await self._undo(unknown)).record()) if self.made or unknown else error
        )

    async def _summary(self) -> dict[str, Any]:
        inactive = [each for each in self.made if OBJECT_TYPES[each.type].has_drafts]
        transports = dict.fromkeys(each.transport for each in self.steps if each.transport)
        answer: dict[str, Any] = {
            "created": [each.label for each in self.made],
            "transport": ", ".join(transports),
            "toActivate": ",".join(each.label for each in inactive),
        }
        # Objects that build on each other can be checked only as they are activated together.
        if len(inactive) == 1 and OBJECT_TYPES[inactive[0].type].has_source and MAIN in inactive[0].sources:
            answer |= await check_syntax_after_write(
                self.context, reference_to(inactive[0]), inactive[0].sources[MAIN], self.notes
            )
        return answer | {"notes": self.notes}


TOOLS = (
    Tool(
        "sap_create_object",
        "Create an object, inactive. A class also takes includes {testclasses}, a module group, a binding "
        "serviceDefinition and bindingType (V4 UI).",
        (
            *OBJECT_FIELDS,
            Argument("objects", "objects", "Several: a JSON array with these keys"),
            Argument("transport"),
            PREVIEW,
        ),
        _plan,
        writes=True,
    ),
)
