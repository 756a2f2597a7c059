"""The earlier versions of a source, from SAP's version management."""

from dataclasses import dataclass
from urllib.parse import urljoin

from spile.abap.client import AdtClient
from spile.abap.documents import parse_root, text_at
from spile.abap.objects import MAIN, ObjectReference, object_of_uri, path_of
from spile.abap.source import ACTIVE, INACTIVE, label_of, text_of
from spile.errors import SpileError
from spile.util.xmlio import attributes

_NAMES = {"0": ACTIVE, "99999": INACTIVE}


@dataclass(frozen=True, slots=True)
class SourceVersion:
    """One version of a source."""

    name: str  # active, inactive, or a number without leading zeros
    time: str
    author: str
    transport: str
    uri: str


def version_name(number: str) -> str:
    plain = number.lstrip("0") or "0"
    return _NAMES.get(plain, plain)


async def list_versions(adt: AdtClient, target: ObjectReference, include: str) -> list[SourceVersion]:
    if not (link := parse_versions_link((await adt.get(target.uri)).body, include)):
        raise SpileError("unsupported", f"SAP lists no versions of {label_of(target, include)}.")
    # A link that starts with ./ repeats the object's name.
    path = urljoin(target.uri if link.startswith("./") else f"{target.uri}/", path_of(link))
    return parse_versions((await adt.get(_below(target, path), accept="application/atom+xml;type=feed")).body)


async def read_earlier_version(adt: AdtClient, target: ObjectReference, version: SourceVersion) -> str:
    accept = "*/*" if target.form else "text/plain"
    return text_of(target, await adt.get(_below(target, version.uri), accept=accept))


def _below(target: ObjectReference, path: str) -> str:
    if (owner := object_of_uri(path)) is None or owner.name != target.name:
        raise SpileError("backend_error", f"SAP's link to a version leads away from {target.name}.")
    return path


def parse_versions_link(document: bytes, include: str) -> str:
    """Return the link to the versions in an object's metadata. A class has one for each include."""
    root = parse_root(document)
    includes = {attributes(each).get("includeType"): each for each in root.iterfind("{*}include")}
    holder = includes.get(include, root if include == MAIN else None)
    links = () if holder is None else holder.iterfind("{*}link")
    return next((each.get("href", "") for each in links if each.get("rel", "").endswith("/versions")), "")


def parse_versions(document: bytes) -> list[SourceVersion]:
    """Parse a feed of versions, which can repeat the active one dozens of times."""
    versions: dict[str, SourceVersion] = {}
    for entry in parse_root(document, "feed").iter("{*}entry"):
        links = (path_of(each.get("href", "")) for each in entry.iterfind("{*}link"))
        transport = next((each.rpartition("/")[2] for each in links if "/transportrequests/" in each), "")
        time, author = text_at(entry, "updated"), text_at(entry, "author/name")
        uri = path_of(attributes(entry.find("{*}content")).get("src", ""))
        name = version_name(text_at(entry, "id"))
        if name not in versions or (time and not versions[name].time):
            versions[name] = SourceVersion(name, time, author, transport, uri)
    return list(versions.values())
