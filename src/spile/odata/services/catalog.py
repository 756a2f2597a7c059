"""The V2 and V4 service catalogs of an SAP Gateway."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from spile.connect.messages import TransportError
from spile.connect.sap_paths import V2_CATALOG
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.responses.errors import BackendError, raise_for_status
from spile.odata.responses.payload import RawRow, read_page

V4_CATALOG = "/sap/opu/odata4/iwfnd/config/default/iwfnd/catalog/0002"
MAX_CATALOG_PAGES = 2000
_TECHNICAL_NAME = re.compile(r"[A-Z0-9_/]+")
_V2_SERVICE_PATH = re.compile(r"(.*)/sap/opu/odata/(\w+)/(\w+)(;[^/]*)?", re.IGNORECASE | re.ASCII)
_VERSION_PARAMETER = re.compile(r";v=(\d{1,9})", re.IGNORECASE)
_URL_CHARACTERS = "/;=,()'$&:@+%*!?"


class CatalogEntry(Struct, frozen=True, omit_defaults=True):
    """One service in a catalog, with its path on the system."""

    name: str
    path: str
    label: str = ""
    version: int = 1
    technical_name: str = ""  # a V2 service that is registered as a copy has a `Z` before it
    catalog_id: str = ""  # V2 only
    updated: str = ""
    links_annotations: bool = False  # the catalog says that it has a list of annotation files


class GatewayPath(NamedTuple):
    """The parts of a V2 service's path on a Gateway."""

    prefix: str  # what a reverse proxy puts before the Gateway's own paths
    namespace: str
    name: str
    version: int

    @classmethod
    def of(cls, path: str) -> "GatewayPath | None":
        """Return the parts of a path; None if it is not that of such a service."""
        if not (found := _V2_SERVICE_PATH.fullmatch(path)):
            return None
        version = _VERSION_PARAMETER.search(found[4] or "")
        return cls(found[1], found[2].upper(), found[3].upper(), int(version[1]) if version else 1)


async def read_v2_catalog(session: Session) -> list[CatalogEntry]:
    return list(v2_entries(await _read_all_rows(session, f"{V2_CATALOG}/ServiceCollection", "$format=json")))


async def read_v4_catalog(session: Session) -> list[CatalogEntry]:
    query = "$expand=DefaultSystem($expand=Services)"
    return list(v4_entries(await _read_all_rows(session, f"{V4_CATALOG}/ServiceGroups", query)))


async def find_annotation_files(session: Session, service: GatewayPath) -> dict[str, str]:
    """Like `list_annotation_files`, for a service of which only the path is known."""
    catalog = service.prefix + V2_CATALOG
    query = f"$format=json&$filter=Title%20eq%20{_literal(service.name)}"
    try:
        rows = await _read_all_rows(session.for_optional_reads(), f"{catalog}/ServiceCollection", query)
    except TransportError:
        raise
    except SpileError as error:  # such as a proxy's own page, or its redirect
        # A catalog with no system alias answers 500 for good, with a text in the logon language.
        if isinstance(error, BackendError) and error.status != 500:
            raise
        raise SpileError("not_found", f"No catalog answers. {error.message}") from None
    for entry in v2_entries(rows):
        listed = GatewayPath.of(entry.path)
        if listed and listed._replace(prefix=service.prefix, version=entry.version) == service:
            return await list_annotation_files(session, entry.catalog_id, catalog)
    raise SpileError("not_found", f"The catalog does not list {service.name}.")


async def list_annotation_files(
    session: Session, catalog_id: str, catalog: str = V2_CATALOG
) -> dict[str, str]:
    """Return the name and path of each annotation file that the V2 catalog lists for a service."""
    path = f"{catalog}/ServiceCollection({_literal(catalog_id)})/Annotations"
    files = {}
    for row in await _read_all_rows(session, path, "$format=json"):
        name, version = _text(row, "TechnicalName"), _text(row, "Version")
        key = f"TechnicalName={_literal(name)},Version={_literal(version)}"
        files[f"{name} (version {version})"] = f"{catalog}/Annotations({key})/$value"
    return files


async def read_annotation_file(session: Session, path: str, max_bytes: int) -> bytes:
    response = await session.read(path, headers={"Accept": "*/*"}, max_bytes=max_bytes)
    raise_for_status(response.status, response.headers, response.body, None)
    return response.body


async def _read_all_rows(session: Session, path: str, query: str) -> list[RawRow]:
    rows: list[RawRow] = []
    requested: set[str] = set()
    while query not in requested and len(requested) < MAX_CATALOG_PAGES:
        requested.add(query)
        response = await session.read(f"{path}?{query}", headers={"Accept": "application/json"})
        raise_for_status(response.status, response.headers, response.body, None)
        page = read_page(response.body)
        rows += page.rows
        if not page.next_link:
            return rows
        # The link may name an internal host; only its query counts.
        query = quote(page.next_link.partition("?")[2], safe=_URL_CHARACTERS)
    raise SpileError("backend_error", "The catalog's pages do not end.")


def v2_entries(rows: Iterable[RawRow]) -> Iterator[CatalogEntry]:
    """Yield the services in rows of the V2 catalog's `ServiceCollection`."""
    for row in rows:
        title, technical = _text(row, "Title"), _text(row, "TechnicalServiceName")
        name = title if _TECHNICAL_NAME.fullmatch(title) else technical or _text(row, "ID")
        if name and (path := _path(row)):
            yield CatalogEntry(
                name.strip("/"),
                path,
                label=_text(row, "Description"),
                version=_version(row, "TechnicalServiceVersion"),
                technical_name=technical.strip("/"),
                catalog_id=_text(row, "ID"),
                updated=_text(row, "UpdatedDate"),
                links_annotations="Annotations" in row,
            )


def v4_entries(groups: Iterable[RawRow]) -> Iterator[CatalogEntry]:
    """Yield the services in rows of the V4 catalog's `ServiceGroups`."""
    for group in groups:
        system = group.get("DefaultSystem")
        rows = isinstance(system, dict) and (system.get("Services") or system.get("RecommendedServices"))
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict) and (name := _text(row, "ServiceId")) and (path := _path(row)):
                yield CatalogEntry(
                    name.strip("/"), path, _text(row, "Description"), _version(row, "ServiceVersion")
                )


def with_unique_names(entries: Iterable[CatalogEntry]) -> list[CatalogEntry]:
    """Return one entry per path, each with a unique name: `NAME`, `NAME;v=2`, or `NAME~2` on a clash."""
    by_path: dict[str, CatalogEntry] = {}
    for entry in entries:
        by_path.setdefault(entry.path, entry)
    uses: dict[str, int] = {}
    named = []
    for _, entry in sorted(by_path.items()):
        name = entry.name if entry.version == 1 else f"{entry.name};v={entry.version}"
        use = uses[name.casefold()] = uses.get(name.casefold(), 0) + 1
        named.append(replace(entry, name=name if use == 1 else f"{name}~{use}"))
    return sorted(named, key=lambda entry: entry.name)


def _text(row: dict[str, Any], name: str) -> str:
    value = row.get(name)
    return " ".join(str(value).split()) if isinstance(value, str | int) else ""


def _version(row: RawRow, name: str) -> int:
    text = _text(row, name)
    return int(text) if text.isdecimal() and len(text) < 10 else 1


def _path(row: RawRow) -> str:
    """Return the path of a `ServiceUrl`. Its host may be an internal name, and is never called."""
    try:
        path = urlsplit(_text(row, "ServiceUrl")).path.strip("/")
    except ValueError:
        return ""
    return f"/{quote(path, safe=_URL_CHARACTERS)}" if path else ""


def _literal(text: str) -> str:
    return "'" + quote(text.replace("'", "''"), safe="") + "'"
