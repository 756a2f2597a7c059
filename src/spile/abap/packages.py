"""Packages: their hierarchy and their contents."""

from spile.abap.client import ASX, AdtClient, none_if_absent
from spile.abap.documents import (
    asx_data,
    asx_document,
    parse_root,
    reference_of,
    text_at,
)
from spile.abap.objects import (
    ADT,
    GROUP,
    GROUP_INCLUDE,
    MODULE,
    PACKAGE,
    ObjectReference,
    object_of_uri,
    reference_by_name,
)
from spile.abap.repository import ObjectMetadata, read_metadata
from spile.errors import SpileError
from spile.util.xmlio import attributes


async def read_package(adt: AdtClient, name: str) -> ObjectMetadata | None:
    return await none_if_absent(read_metadata(adt, reference_by_name(name, PACKAGE)))


async def package_path(adt: AdtClient, target: ObjectReference) -> tuple[str, ...]:
    """Return the object's package, then those above it, as far as SAP tells.

    A path that stops short is safe, as it can only make the policy refuse more.
    """
    known = adt.cache.package_paths
    if not target.package:
        return ()
    if (path := known.get(target.package)) is None:
        path = await _path_from_super_packages(adt, target.package) or await _path_from_object(adt, target)
        known[target.package] = path
    return path


async def _path_from_super_packages(adt: AdtClient, name: str) -> tuple[str, ...]:
    path: list[str] = []
    while name and name not in path:
        if known := adt.cache.package_paths.get(name):
            return (*path, *known)
        try:
            package = await read_package(adt, name)
        except SpileError as error:
            if "status" not in error.details:
                raise
            package = None
        if package is None:
            return (*path, name) if path else ()
        path.append(name)
        name = package.super_package
    return tuple(path)


async def _path_from_object(adt: AdtClient, target: ObjectReference) -> tuple[str, ...]:
    """Return the package path of an object, on a release that has no resource for packages."""
    query, collections = {"uri": target.uri}, await adt.collections()
    properties = f"{ADT}/repository/informationsystem/objectproperties/values"
    path: list[str] = []
    if properties in collections:
        path = parse_package_path((await adt.get(properties, query | {"facet": "package"})).body)
    elif (nodes := f"{ADT}/repository/nodepath") in collections:
        steps = map(
            reference_of, parse_root((await adt.post_query(nodes, query)).body).iter("{*}objectLinkReference")
        )
        path = [step.name for step in steps if step.type == PACKAGE][::-1]
    return tuple(path) if path[:1] == [target.package] else (target.package,)


def parse_package_path(document: bytes) -> list[str]:
    properties = map(attributes, parse_root(document, "objectProperties").iter("{*}property"))
    return [each.get("name", "").upper() for each in properties if each.get("facet") == "PACKAGE"][::-1]


async def package_contents(adt: AdtClient, package: str) -> list[ObjectReference]:
    """Return the objects in a package. A package that does not exist has none."""
    return await _nodes_below(adt, PACKAGE, package, package)


async def group_parts(adt: AdtClient, group: ObjectReference) -> list[ObjectReference]:
    """Return a function group's modules and includes. The other rows of its tree point into them."""
    parts = set()
    for row in await _nodes_below(adt, GROUP, group.name, group.package):
        owner = object_of_uri(row.uri)
        # Release 7.50 lists links to SAP GUI.
        name, type_ = (owner or row).key
        is_part = owner.group == group.name if owner else type_ in (MODULE, GROUP_INCLUDE)
        if is_part:
            parts.add(reference_by_name(name, type_, group.package, group.name))
    return sorted(parts, key=lambda each: each.uri)


async def subpackages(adt: AdtClient, package: str) -> list[str]:
    """Return the packages directly below a package."""
    if (names := adt.cache.subpackages.get(package)) is None:
        rows = await _nodes_below(adt, PACKAGE, package, package, only=PACKAGE)
        names = adt.cache.subpackages[package] = [each.name for each in rows if each.type == PACKAGE]
    return names


async def _nodes_below(
    adt: AdtClient, type_: str, name: str, package: str, only: str = ""
) -> list[ObjectReference]:
    query = {"parent_type": type_, "parent_name": name, "withShortDescriptions": "true"}
    found: dict[tuple[str, str], ObjectReference] = {}
    nodes = [""]
    for node in nodes:
        body = asx_document(TV_NODEKEY=node) if node else ""
        response = await adt.post_query(
            f"{ADT}/repository/nodestructure", query, body, content_type=ASX, accept=ASX
        )
        objects, groups = parse_nodes(response.body, package, only)
        found |= {each.key: each for each in objects}
        nodes += [group for group in dict.fromkeys(groups) if group not in nodes]
    return sorted(found.values(), key=lambda each: (each.type, each.name))


def parse_nodes(document: bytes, package: str, only: str = "") -> tuple[list[ObjectReference], list[str]]:
    """Return a node list's objects, and the ids of the groups still to be opened, of `only` one type.

    Descriptions are left out, as SAP may put one on the wrong row.
    """
    if not document.strip():
        return [], []
    objects, groups = [], []
    for row in asx_data(document).iter("SEU_ADT_REPOSITORY_OBJ_NODE"):
        name, type_, uri = (text_at(row, f"OBJECT_{part}") for part in ("NAME", "TYPE", "URI"))
        if name:
            owner, own_package = object_of_uri(uri), name.upper() if type_ == PACKAGE else package
            objects.append(
                ObjectReference(name.upper(), type_, uri, own_package, group=owner.group if owner else "")
            )
        elif (node := text_at(row, "NODE_ID")) and only in ("", type_):
            groups.append(node)
    return objects, groups
