"""Deleting an object, and reading the backup that brings it back."""

from spile.abap.client import AdtClient, none_if_absent
from spile.abap.creation import exists, wait_until
from spile.abap.forms.new_objects import NewObject
from spile.abap.objects import BINDING, GROUP_INCLUDE, OBJECT_TYPES, PACKAGE, ObjectReference
from spile.abap.packages import group_parts
from spile.abap.publishing import parse_binding
from spile.abap.repository import parse_metadata
from spile.abap.saving import locked
from spile.abap.source import INACTIVE, SourceRevision, read_revision, read_revisions
from spile.abap.text_edits import fingerprint
from spile.connect.messages import outcome_unknown
from spile.errors import SpileError
from spile.util.concurrency import both, map_concurrently


async def read_backup(adt: AdtClient, target: ObjectReference) -> tuple[NewObject, str]:
    """Return the object as it could be created again, and a fingerprint of its active version."""
    kind = OBJECT_TYPES[target.type]

    async def read_sources() -> list[SourceRevision]:
        return await read_revisions(adt, target) if kind.is_editable else []

    texts = map_concurrently(lambda part: read_revision(adt, target, part), kind.text_parts)
    response, (sources, text_parts) = await both(
        adt.get(target.uri, {"version": INACTIVE} if kind.form else None), both(read_sources(), texts)
    )
    document, revisions = response.body, sources + text_parts
    metadata = parse_metadata(document)
    backup = NewObject(
        target.name,
        target.type,
        metadata.super_package if target.type == PACKAGE else target.package,
        metadata.properties.get("description", target.name),
        {each.include: each.latest for each in revisions if each.latest.strip()},
        target.group,
        parse_binding(document).settings if target.type == BINDING else None,
        document.decode() if kind.form else "",
    )
    return backup, fingerprint(repr([metadata.inactive, *(fingerprint(each.active) for each in revisions)]))


async def written_parts(adt: AdtClient, group: ObjectReference) -> list[ObjectReference]:
    """Return a group's modules and includes, without the one that SAP generates to list the modules."""
    parts = await group_parts(adt, group)
    return [each for each in parts if not (each.type == GROUP_INCLUDE and each.name.endswith("UXX"))]


def content_fingerprint(backup: NewObject) -> str:
    sources = sorted((include, fingerprint(text)) for include, text in backup.sources.items())
    return fingerprint(repr((backup.key, backup.package, backup.binding, sources)))


async def delete_object(
    adt: AdtClient, target: ObjectReference, backup: NewObject, transport: str, notes: list[str]
) -> None:
    """Lock the object, delete it if it is still like its backup, and make sure that it is gone."""
    unknown = outcome_unknown(f"SAP reported success, but {target.name} can still be read.")
    try:
        async with adt.stateful() as stateful, locked(stateful, target, notes) as lock:
            if content_fingerprint((await read_backup(adt, target))[0]) != content_fingerprint(backup):
                raise SpileError("conflict", f"{target.name} has just changed, and was not deleted.")
            request = lock.request or ("" if lock.local else transport)
            await stateful.write(target.uri, lock.query(request), method="DELETE")
    except SpileError as error:
        if error.code == "not_found" and await none_if_absent(exists(adt, target)):
            message = f"SAP did not delete {target.name}. Release 7.50 answers 404 for a view that is in use."
            raise SpileError("conflict", message) from None
        if error.code != "outcome_unknown":
            raise
        unknown = error
    finally:
        if target.type == PACKAGE:
            adt.cache.package_paths.clear()
            adt.cache.subpackages.clear()
    if not await wait_until(adt, target, unknown, there=False):
        raise unknown
