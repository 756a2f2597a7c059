"""Queries of the ABAP repository: an object's metadata, and the searches by name and by text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

from spile.abap.client import ANY_XML, AdtClient, none_if_absent, require_adt_path
from spile.abap.documents import (
    Element,
    parse_references,
    parse_root,
)
from spile.abap.forms.json_form import core
from spile.abap.objects import (
    ADT,
    GROUP_INCLUDE,
    MODULE,
    OBJECT_TYPES,
    PACKAGE,
    STRUCTURE,
    TABLE,
    ObjectReference,
    is_of_type,
    object_of_uri,
    uri_of,
)
from spile.errors import SpileError
from spile.util.xmlio import attributes, local_name

_PROPERTIES = ("description", "version", "responsible", "changedBy", "changedAt")
_NOT_CONTENT = {"link", "packageRef", "containerRef", "syntaxConfiguration", "include"}
_IGNORED_ATTRIBUTES = {"uri", "lastchangedby", "lastmodified", "isVisible", "isEditable"}
_MAX_NAME_MATCHES = 100


@dataclass(frozen=True, slots=True)
class ObjectMetadata:
    """An object's metadata: its author, package and version, and its content if it has no source code."""

    name: str
    type: str
    package: str
    properties: dict[str, str]
    includes: list[str]  # of a class
    inactive: bool  # the object, or one of those includes
    inactive_changed_by: frozenset[str]  # who last changed what is inactive
    super_package: str
    content: list[str]  # of a type without source code, one setting to a line


def parse_metadata(document: bytes) -> ObjectMetadata:
    root = parse_root(document)
    package = attributes(root.find(core("packageRef"))).get("name")
    container = attributes(root.find(core("containerRef"))).get("packageName", "")
    inactive = [each for each in root.iter() if each.get(core("version")) == "inactive"]
    return ObjectMetadata(
        name=root.get(core("name"), "").upper(),
        type=root.get(core("type"), ""),
        package=(package or container).upper(),
        properties={name: value for name in _PROPERTIES if (value := root.get(core(name)))},
        includes=[attributes(each).get("includeType", "") for each in root.iterfind("{*}include")],
        inactive=bool(inactive),
        inactive_changed_by=frozenset(each.get(core("changedBy"), "").upper() for each in inactive) - {""},
        super_package=attributes(root.find("{*}superPackage")).get("name", "").upper(),
        content=list(_content_lines(root, "")),
    )


def _content_lines(parent: Element, indent: str) -> Iterator[str]:
    for child in parent:
        if (name := local_name(child.tag)) in _NOT_CONTENT:
            continue
        values = [
            f"{key}={value}"
            for key, value in attributes(child).items()
            if value and key not in _IGNORED_ATTRIBUTES
        ]
        values += (child.text or "").split()
        below = list(_content_lines(child, indent + " "))
        if values or below:
            yield " ".join([f"{indent}{name}:", *values])
            yield from below


async def search(
    adt: AdtClient, pattern: str, type_: str, package: str, limit: int
) -> tuple[list[ObjectReference], bool]:
    """Search objects by name pattern. Return the hits, and whether SAP may have more."""
    filters = {"objectType": type_, "packageName": package}
    query = {"operation": "quickSearch", "query": pattern, "maxResults": str(limit)}
    query |= {name: value for name, value in filters.items() if value}
    response = await adt.get(f"{ADT}/repository/informationsystem/search", query, accept=ANY_XML)
    hits = parse_references(response.body)
    return [_with_own_package(hit) for hit in hits if is_of_type(hit.type, type_)], len(hits) >= limit


async def search_text(
    adt: AdtClient, text: str, package: str, limit: int
) -> tuple[list[ObjectReference], bool]:
    """Return the objects whose source SAP's index finds a text in, and whether it may have more."""
    query = {"searchString": text, "searchFromIndex": "1", "searchToIndex": str(limit)}
    query |= {"packageName": package} if package else {}
    hits = parse_text_search((await adt.get(f"{ADT}/repository/informationsystem/textsearch", query)).body)
    return list({each.key: each for each in hits}.values()), len(hits) >= limit


def parse_text_search(document: bytes) -> list[ObjectReference]:
    """Parse a search in source text. Rows without lines, such as packages, only structure the result."""
    hits = []
    for row in parse_root(document, "textSearchResult").iter("{*}textSearchObject"):
        if row.find(".//{*}textLine") is None:
            continue
        main, uri = attributes(row.find("{*}adtMainObject")), attributes(row).get("uri", "")
        if owner := object_of_uri(uri):  # the row itself may be a method
            hits.append(ObjectReference(*owner.key))
            continue
        named = re.search(r"objectName:([^,=&#]+)", unquote(uri))
        name = (named[1] if named else main.get("name", "")).strip().upper()
        hits.append(
            ObjectReference(name, main.get("type", "") if name == main.get("name", "").upper() else "")
        )
    return hits


def _with_own_package(hit: ObjectReference) -> ObjectReference:
    return replace(hit, package=hit.name) if hit.type == PACKAGE else hit


async def find_by_name(adt: AdtClient, name: str, type_: str) -> list[ObjectReference]:
    """Return the objects of exactly this name. If some have source code, return only those."""
    hits, _ = await search(adt, name, type_, "", _MAX_NAME_MATCHES)
    exact = list({hit.type: hit for hit in hits if hit.name == name}.values())
    return (
        [hit for hit in exact if hit.has_source]
        or [hit for hit in exact if hit.type in OBJECT_TYPES]
        or exact
    )


async def complete_reference(adt: AdtClient, hit: ObjectReference) -> ObjectReference:
    """Return the reference with its package, and with a URI built from its name.

    Release 7.50 lists links to SAP GUI instead of ADT URIs.
    """
    if hit.uri:
        require_adt_path(hit.uri.partition("#")[0].partition("?")[0])
    if hit.type not in OBJECT_TYPES:
        return hit
    if hit.type in (MODULE, GROUP_INCLUDE) and not hit.group:
        raise SpileError("object_unresolved", f"SAP did not tell the function group of {hit.name}.")
    # Below 7.52 a table can be read, though not written, as a structure.
    tables = ADT + OBJECT_TYPES[TABLE].collection
    as_structure = (
        hit.type == TABLE and not hit.uri.startswith(tables) and tables not in await adt.collections()
    )
    target = replace(hit, uri=uri_of(hit.name, STRUCTURE if as_structure else hit.type, hit.group))
    if target.package:
        return target
    metadata = await none_if_absent(read_metadata(adt, target))
    return replace(target, package=metadata.package) if metadata else target


async def read_metadata(adt: AdtClient, target: ObjectReference, version: str = "") -> ObjectMetadata:
    response = await adt.get(target.uri, {"version": version} if version else None)
    return parse_metadata(response.body)
