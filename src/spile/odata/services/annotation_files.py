"""The annotation files that a backend has for a service, each with its last good copy.

A Gateway's catalog lists some, and `$metadata` may refer to others.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from urllib.parse import urljoin, urlsplit

from spile.connect.route import split_address
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.responses.errors import BackendError
from spile.odata.services.catalog import (
    CatalogEntry,
    GatewayPath,
    find_annotation_files,
    list_annotation_files,
    read_annotation_file,
)
from spile.odata.services.metadata_source import (
    MAX_METADATA_BYTES,
    AnnotationsUnavailableError,
    check_annotations,
)
from spile.odata.services.model_cache import DiskCache
from spile.util.concurrency import cancel_all, map_concurrently

Listing = Callable[[], Awaitable[dict[str, str]]]  # gives each file's name and path

_NEVER_READ = b""
_CLOSED = "The service stays closed, since annotations may mark fields as sensitive. Repair that,"
_ADVICE_IN_CATALOG = (
    f"{_CLOSED} or exclude the service and add its URL under [services], with a saved copy in `annotations`,"
    " or with `annotations = []` and its sensitive fields in `redact_fields`."
)
_ADVICE_BY_URL = (
    f"{_CLOSED} or give the service under [services] a saved copy in `annotations`,"
    " or `annotations = []` and its sensitive fields in `redact_fields`."
)


class BackendAnnotations:
    """One service's annotation files on its backend."""

    def __init__(self, disk: DiskCache, key: str, *, required: bool) -> None:
        """Unless they are `required`, the service opens without a file that was never read."""
        self._listed = _CopiedFiles(disk, f"{key}.annotations")
        self._referenced = _CopiedFiles(disk, f"{key}.references")
        self._required = required
        self.notes: list[str] = []  # on what the last read had to do without, or to take from a copy

    async def read(
        self, session: Session, entry: CatalogEntry | None, url: str, references: Awaitable[Sequence[str]]
    ) -> list[bytes]:
        """Return the files of the service at `url`.

        `references` gives the addresses in its `$metadata`. The catalog's files are read meanwhile.
        """
        paths: dict[str, str] = {}

        async def list_referenced() -> dict[str, str]:
            return {name: path for name, path in paths.items() if path}

        listed = asyncio.create_task(self._read_listed(session, entry, url))
        try:
            paths |= {each: _path_on_origin(url, each) for each in await references}
            referenced = [self._referenced] if any(paths.values()) else []
            for files in referenced:
                await files.read(session, list_referenced, _is_out_of_reach)
            sources = [*await listed, *referenced]
        finally:
            await cancel_all([listed])
        if self._required and (unread := [each for each in sources if not each.complete]):
            causes = [cause for each in unread for cause in each.problems][:5]
            raise AnnotationsUnavailableError(
                " ".join((*causes, _ADVICE_IN_CATALOG if entry else _ADVICE_BY_URL))
            )
        self.notes = [
            f"{cause} {'What it said before stays in use.' if each.complete else 'Its marks may be missing.'}"
            for each in sources
            for cause in each.problems
        ] + [
            f"The annotation file {name[:200]} is on another host, so its marks are not read."
            " Put a saved copy in `annotations`."
            for name, path in paths.items()
            if not path and self._required
        ]
        return [content for each in sources for content in each.contents.values() if content]

    async def _read_listed(
        self, session: Session, entry: CatalogEntry | None, url: str
    ) -> "list[_CopiedFiles]":
        """Read the files that the catalog lists. Empty if no catalog would know the service."""
        if entry is None and (on_gateway := GatewayPath.of(urlsplit(url).path)):
            listing = partial(find_annotation_files, session, on_gateway)
            await self._listed.read(session, listing, _is_out_of_reach)
        elif entry and entry.catalog_id:
            listing = partial(list_annotation_files, session, entry.catalog_id)
            await self._listed.read(session, listing, partial(_has_no_list, entry))
        else:
            return []
        return [self._listed]


def _path_on_origin(url: str, reference: str) -> str:
    """Return the path and query that a reference in `$metadata` leads to; empty if it leaves the origin."""
    try:
        address = urljoin(f"{url}/$metadata", reference)
        parts, same_origin = urlsplit(address), split_address(address)[0] == split_address(url)[0]
    except ValueError:
        return ""
    return f"{parts.path or '/'}?{parts.query}".removesuffix("?") if same_origin else ""


def _has_no_list(entry: CatalogEntry, error: SpileError) -> bool:
    return isinstance(error, BackendError) and error.status in (404, 501) and not entry.links_annotations


def _is_out_of_reach(error: SpileError) -> bool:
    """Whether there is no catalog for this user, as opposed to one that fails for the moment."""
    if not isinstance(error, BackendError):
        return error.code in ("auth_failed", "not_found")
    refused = error.status < 500 and error.status not in (408, 429)
    return refused or error.status == 501


class _CopiedFiles:
    """The annotation files of one list. A file that cannot be read counts as it was last read."""

    def __init__(self, disk: DiskCache, cache_file: str) -> None:
        self._disk = disk
        self._cache_file = cache_file
        self.contents: dict[str, bytes] = {}  # by name; the names outlast a cache that is deleted
        self.complete = False  # the list and each of its files have been read at some time
        self.problems: list[str] = []

    async def read(
        self, session: Session, listing: Listing, means_none: Callable[[SpileError], bool]
    ) -> None:
        """Read the files. `means_none` tells which errors of `listing` say that there is no such list."""
        stored = await asyncio.to_thread(self._disk.read, self._cache_file, dict[str, bytes])
        copies = dict.fromkeys(self.contents, _NEVER_READ) if stored is None else stored
        problems: dict[str, SpileError] = {}

        async def read_file(name: str) -> bytes:
            try:
                content = await read_annotation_file(session, paths[name], MAX_METADATA_BYTES)
                if not content or content != copies.get(name):
                    await asyncio.to_thread(check_annotations, content)
            except SpileError as error:
                problems[f"The annotation file {name}"] = error
                return copies.get(name, _NEVER_READ)
            return content

        try:
            paths = await listing()
        except SpileError as error:
            files, listed = copies, means_none(error) and not copies
            if not listed:
                problems["The catalog's list of annotation files"] = error
        else:
            files, listed = (
                dict(zip(paths, await map_concurrently(read_file, list(paths)), strict=True)),
                True,
            )
        if listed and files != stored:
            await asyncio.to_thread(self._store, files)
        self.contents, self.complete = files, (listed or stored is not None) and all(files.values())
        self.problems = [f"{what} cannot be read. {error.message}" for what, error in problems.items()]

    def _store(self, files: dict[str, bytes]) -> None:
        self._disk.remove(self._cache_file)  # older copies must not outlive a write that fails
        self._disk.write(self._cache_file, files)
