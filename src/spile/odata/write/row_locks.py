"""The names of the locks that a write to a row takes."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from spile.core.system_identity import SystemIdentity
from spile.odata.model import simple_name
from spile.odata.paths import Scope
from spile.odata.write.comparison import canonical_text
from spile.odata.write.rows import BackendRow, inherited_fields, is_part, row_identity


def lock_names(system: SystemIdentity, scope: Scope, values: Mapping[str, Any]) -> Iterator[str]:
    """The locks of the row with these values, and of the row that it is a part of.

    A write to the parent may replace or delete its list of parts, so it must not meet a write to that list.
    """
    yield from _lock_name(system, scope, values)
    for parent, inherited in _parents(scope):
        yield from _lock_name(system, parent, {name: values.get(own) for own, name in inherited.items()})


def _parents(scope: Scope) -> list[tuple[Scope, dict[str, str]]]:
    """The sets that have such rows as parts, each with the fields that a part takes from it."""
    model, key = scope.model, ("parents", scope.type.name)
    if key not in model.derived_facts:
        model.derived_facts[key] = [
            (parent, inherited_fields(parent, navigation))
            for parent in (Scope.of(model, each) for each in model.sets.values())
            for navigation in parent.type.navigations.values()
            if navigation.type == scope.type.name and is_part(parent, navigation)
        ]
    parents: list[tuple[Scope, dict[str, str]]] = model.derived_facts[key]
    return parents


def tree_lock_names(system: SystemIdentity, root: BackendRow) -> Iterator[str]:
    """The locks of a row that exists, and of the parts that were read with it."""
    yield from lock_names(system, root.scope, root.values | root.key)
    for row in root.walk():
        yield from _lock_name(system, row.scope, row.key)


def _lock_name(system: SystemIdentity, scope: Scope, values: Mapping[str, Any]) -> Iterator[str]:
    """The row's own lock, if its key is known. A contained row is written under its parent's lock.

    The name holds the host and the entity type, since several services and sets can show the same row.
    """
    identity = () if scope.entity_set.singleton else row_identity(scope, values)
    if None not in identity and "/" not in scope.entity_set.name:
        host = urlsplit(system.address).netloc.lower()
        yield canonical_text((host, system.location, system.client, simple_name(scope.type.name), identity))
