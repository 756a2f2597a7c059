"""The context of an ABAP tool call, which resolves object names and checks them against the policy."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from spile.abap.forms.text_elements import TEXT_PARTS
from spile.abap.objects import CLASS_INCLUDES, GROUP, GROUP_INCLUDE, ObjectReference, object_name, object_type
from spile.abap.packages import package_path
from spile.abap.repository import complete_reference, find_by_name
from spile.core.plan import ObjectTouch
from spile.errors import SpileError, invalid_argument
from spile.gate.policy.model import WITH_SUBPACKAGES
from spile.tools.abap.package_tree import OpenPackageTree
from spile.tools.answers.size_limit import page_of
from spile.tools.arguments import Argument, Arguments
from spile.tools.definition import ToolCall
from spile.util.concurrency import gather_settled, map_concurrently

if TYPE_CHECKING:
    from spile.store.locks import Lease
    from spile.store.read_versions import VersionKey

OBJECT_ARGUMENTS = (Argument("objectName", required=True), Argument("objectType"))
INCLUDE = Argument("include", choices=(*CLASS_INCLUDES, *TEXT_PARTS))
MAX_OBJECTS = 100
_TYPED_NAME = re.compile(r"([^:]+):\s*(\w[\w/]*)")
POLICY_FILTER_NOTE = "Objects that the policy closes are left out."
_FEW_LOOKUPS = 10
UNRESOLVABLE = ("object_unresolved", "path_outside_adt")


@dataclass(frozen=True, slots=True)
class ResolvedObject:
    """An object that SAP knows and the policy allows, with the touch that a plan declares for it."""

    target: ObjectReference
    touch: ObjectTouch

    @property
    def audit_details(self) -> dict[str, Any]:
        target = self.target
        return {"objectName": target.name, "objectType": target.type, "package": target.package}


class AbapContext:
    """One call's access to one ABAP system."""

    def __init__(self, call: ToolCall, system: str | None) -> None:
        self.call = call
        self.system = call.workspace.abap_systems.find(system)
        self.adt = self.system.adt(call.caller)
        self.max_bytes = call.workspace.settings.max_response_bytes
        policy = call.workspace.gate.policy
        self._tree = OpenPackageTree(self.adt, (*policy.allowed_packages, *policy.read_only_packages))

    async def read_version_key(self, target: ObjectReference, include: str) -> "VersionKey":
        """Return the key under which this caller's reads of an include are recorded."""
        return self.call.caller, await self.system.identity(), repr((*target.key, include))

    @asynccontextmanager
    async def write_lock(self) -> AsyncIterator["Lease"]:
        """Hold the lock that each change to this system takes, in whichever process it runs.

        SAP's own lock covers saving a source, but not the time between checking one and activating it.
        """
        system = await self.system.identity()
        async with self.call.workspace.store.locks.hold([f"abap {system.data_fingerprint}"]) as lease:
            yield lease

    async def resolve_arguments(self, arguments: Arguments, *, writes: bool = False) -> ResolvedObject:
        """Resolve the object that the `objectName` and `objectType` arguments name."""
        return await self.resolve(arguments["objectName"], arguments.get("objectType", ""), writes=writes)

    async def resolve_names(self, names: list[str], type_: str) -> list[ResolvedObject]:
        """Resolve, for writing, a list of names. Each may have its own type, as in `ZI_X:BDEF`."""
        if not 0 < len(names) <= MAX_OBJECTS:
            raise invalid_argument("objectName", f"Name 1 to {MAX_OBJECTS} objects.")
        split = (
            typed.groups() if (typed := _TYPED_NAME.fullmatch(each)) else (each, type_) for each in names
        )
        wanted = [(object_name(name), object_type(kind)) for name, kind in split]
        found = await gather_settled([partial(find_by_name, self.adt, *each) for each in wanted])
        objects = [await self._choose(*each, hits, True) for each, hits in zip(wanted, found, strict=True)]
        return list({each.target.uri: each for each in objects}.values())

    async def resolve(self, raw_name: str, raw_type: str, *, writes: bool = False) -> ResolvedObject:
        """Return the one object of this name, if the policy allows it. The type only narrows the search."""
        name, type_ = object_name(raw_name), object_type(raw_type)
        return await self._choose(name, type_, await find_by_name(self.adt, name, type_), writes)

    async def _choose(
        self, name: str, type_: str, hits: list[ObjectReference], writes: bool
    ) -> ResolvedObject:
        if not hits:
            message = f"{self.system.name} has no {type_ or 'object'} called {name}."
            raise SpileError("object_unresolved", message, target="objectName")
        if len(hits) > 1 and (shown := await self.filter_readable(hits)):
            options = [each.type for each in shown]
            message = f"Several objects are called {name}; give objectType."
            raise invalid_argument("objectType", message, options)
        return await self.authorize(hits[0], writes=writes)

    async def authorize(self, hit: ObjectReference, *, writes: bool = False) -> ResolvedObject:
        """Complete a search hit with its packages, and raise unless the policy allows it."""
        found = await self.locate(hit, writes=writes)
        self.call.check_policy([found.touch])
        return found

    async def locate(self, hit: ObjectReference, *, writes: bool = False) -> ResolvedObject:
        """Complete a search hit with its packages, without asking the policy."""
        target = await complete_reference(self.adt, hit)
        return ResolvedObject(target, self.touch(target, await self.packages_of(target), writes))

    def allows(self, touch: ObjectTouch) -> bool:
        """Return whether the policy allows a touch. Nothing is logged."""
        return self.call.workspace.gate.may_read(self.call.caller, touch)

    async def find_unique(self, name: str, type_: str) -> ObjectReference | None:
        """Return the object behind a name from one of SAP's own lists. None unless there is exactly one."""
        try:
            hits = await find_by_name(self.adt, object_name(name), type_)
        except SpileError as error:
            if error.code in UNRESOLVABLE:
                return None
            raise
        return hits[0] if len(hits) == 1 else None

    async def filter_readable(self, hits: Sequence[ObjectReference]) -> list[ObjectReference]:
        """Return the hits that the policy allows the caller to read, each with its package."""
        with_package = [each for each in await map_concurrently(self._with_package, hits) if each.package]
        # Most hits are decided by their own package; the rest need those above it, once for each package.
        if len(undecided := self._undecided(with_package)) > _FEW_LOOKUPS // 2:
            await self._tree.extend(max(len(undecided), _FEW_LOOKUPS))
            undecided = self._undecided(with_package)
        await map_concurrently(self.packages_of, undecided.values())
        return [each for each in with_package if self._is_known_readable(each)]

    async def first_readable(
        self, hits: Sequence[ObjectReference], wanted: int
    ) -> tuple[list[ObjectReference], int]:
        """Return at least the first `wanted` readable hits, and how many hits are left undecided.

        Hits beyond them are left if deciding them would take more than a few requests.
        """
        shown: list[ObjectReference] = []
        size = min(wanted, _FEW_LOOKUPS)
        while hits:
            if len(self._undecided(hits)) + sum(not each.package for each in hits) <= _FEW_LOOKUPS:
                size = len(hits)
            elif len(shown) >= wanted:
                break
            shown += await self.filter_readable(hits[:size])
            hits, size = hits[size:], 2 * size
        return shown, len(hits)

    def _undecided(self, hits: Sequence[ObjectReference]) -> dict[str, ObjectReference]:
        """Return one hit for each package whose ancestors are unknown and could open it."""
        if self._tree.is_complete:
            return {}
        known = self.adt.cache.package_paths
        return {
            each.package: each
            for each in hits
            if each.package and each.package not in known and not self._is_known_readable(each)
        }

    def _is_known_readable(self, hit: ObjectReference) -> bool:
        path = self.adt.cache.package_paths.get(hit.package) or self._tree.known_path(hit.package)
        return self.allows(self.touch(hit, path, False))

    async def _with_package(self, hit: ObjectReference) -> ObjectReference:
        try:
            return hit if hit.package else await complete_reference(self.adt, hit)
        except SpileError as error:
            if error.code in UNRESOLVABLE or "status" in error.details:
                return hit
            raise

    async def packages_of(self, target: ObjectReference) -> tuple[str, ...]:
        """Return the object's package, and those above it if the policy allows subpackages anywhere.

        Reading those above it costs requests.
        """
        policy = self.call.workspace.gate.policy
        if any(
            each.endswith(WITH_SUBPACKAGES) for each in (*policy.allowed_packages, *policy.read_only_packages)
        ):
            return await package_path(self.adt, target)
        return (target.package,)

    def touch(self, target: ObjectReference, packages: tuple[str, ...], writes: bool) -> ObjectTouch:
        if target.type == GROUP_INCLUDE and target.group:  # LZFOO_TOP is a part of ZFOO, whatever its name
            target = replace(target, name=target.group, type=GROUP)
        return ObjectTouch(self.system.name, target.name, target.type, packages, writes)

    def page(self, answer: dict[str, Any], name: str, items: Sequence[Any], skip: int = 0) -> dict[str, Any]:
        return page_of(without_empty(answer), name, items, skip, self.max_bytes)


def without_empty(answer: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in answer.items() if value not in ("", [], None)}
