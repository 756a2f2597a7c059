"""The where-used list of an object, and the lines of source code that use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

from spile.abap.client import AdtClient
from spile.abap.documents import PROLOG, Element, SourcePosition, parse_root, position_of, text_at
from spile.abap.objects import ADT, PACKAGE, ObjectReference, object_of_uri
from spile.util.xmlio import attributes

_USAGE_NAMESPACE = "http://www.sap.com/adt/ris/usageReferences"


@dataclass(frozen=True, slots=True)
class ObjectUsage:
    """An entry of a where-used list."""

    used_by: ObjectReference
    parts: list[str] = field(default_factory=list)  # the methods and includes of `used_by`
    identifiers: list[str] = field(default_factory=list)  # by which SAP gives the lines


@dataclass(frozen=True, slots=True)
class UsageLine:
    """A line of source code that uses an object."""

    identifier: str
    position: SourcePosition
    text: str


def _usage_request(root: str, content: str = "") -> str:
    return (
        f'{PROLOG}<usagereferences:{root} xmlns:usagereferences="{_USAGE_NAMESPACE}">'
        f"{content}<usagereferences:affectedObjects/></usagereferences:{root}>"
    )


async def read_usage_lines(adt: AdtClient, identifiers: Sequence[str]) -> list[UsageLine]:
    wanted = "".join(
        f'<usagereferences:objectIdentifier optional="false">{escape(each)}'
        "</usagereferences:objectIdentifier>"
        for each in identifiers
    )
    body = _usage_request(
        "usageSnippetRequest",
        f"<usagereferences:objectIdentifiers>{wanted}</usagereferences:objectIdentifiers>",
    )
    return parse_usage_lines(
        (await adt.post_query(f"{ADT}/repository/informationsystem/usageSnippets", None, body)).body
    )


def parse_usage_lines(document: bytes) -> list[UsageLine]:
    return [
        UsageLine(
            text_at(user, "objectIdentifier"), position_of(each.get("uri", "")), text_at(each, "content")
        )
        for user in parse_root(document, "usageSnippetResult").iter("{*}codeSnippetObject")
        for each in user.iter("{*}codeSnippet")
    ]


async def find_usages(adt: AdtClient, target: ObjectReference) -> list[ObjectUsage]:
    path = f"{ADT}/repository/informationsystem/usageReferences"
    return parse_usages(
        (await adt.post_query(path, {"uri": target.uri}, _usage_request("usageReferenceRequest"))).body
    )


def parse_usages(document: bytes) -> list[ObjectUsage]:
    """Parse a where-used list.

    SAP sends a flattened tree of packages, objects and their parts, in which `isResult` means little.
    """
    rows = list(parse_root(document, "usageReferenceResult").iter("{*}referencedObject"))
    objects = {row.get("uri", ""): row for row in rows if _object_attributes(row).get("type") != PACKAGE}
    usages: dict[str, ObjectUsage] = {}
    for uri, row in objects.items():
        ancestry = [uri]
        while (parent := objects[ancestry[-1]].get("parentUri", "")) in objects and parent not in ancestry:
            ancestry.append(parent)
        usage = usages.setdefault(ancestry[-1], ObjectUsage(_usage_reference(objects[ancestry[-1]])))
        if len(ancestry) > 1:
            usage.parts.append(_object_attributes(row).get("name", ""))
        # A program's include may lie in another package, which the policy may close.
        in_same_package = _usage_reference(row).package in ("", usage.used_by.package)
        if in_same_package and (identifier := text_at(row, "objectIdentifier")):
            usage.identifiers.append(identifier)
    return list(usages.values())


def _object_attributes(row: Element) -> dict[str, str]:
    return attributes(row.find("{*}adtObject"))


def _usage_reference(row: Element) -> ObjectReference:
    uri, described = row.get("uri", ""), _object_attributes(row)
    package = attributes(row.find("{*}adtObject/{*}packageRef")).get("name", "").upper()
    owner = object_of_uri(uri) or ObjectReference("", "")
    name, type_ = (described.get("name", ""), described["type"]) if "type" in described else owner.key
    return ObjectReference(name.upper(), type_, uri, package, group=owner.group)
