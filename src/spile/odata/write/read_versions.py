"""The read versions of OData rows: which parts of a row a caller was shown, and which have changed since."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from spile.core.caller import Caller
from spile.core.system_identity import SystemIdentity
from spile.odata.paths import Scope
from spile.odata.responses.payload import RawRow, raw_etag
from spile.odata.selection import Selection, select
from spile.odata.urls import Key
from spile.odata.write.changes import Upload
from spile.odata.write.comparison import canonical_text, to_field_text
from spile.odata.write.rows import BackendRow, RowId, child_scope, expanded_rows, key_of, link_text, row_id_of
from spile.util import jsonio

if TYPE_CHECKING:
    from spile.store.read_versions import ReadVersion, ReadVersionStore, VersionKey

# The parts of a version beside its fields. No field can have such a name.
_ETAG = "@etag"
_SHOWN = "@shown"
_LIST = "@list/"
_LINK = "@link/"
_ATTACHMENT = "@attachment/"


def bare_etag(etag: str) -> str:
    """An ETag for comparing, given that an agent may drop the quotes and a proxy may make an ETag weak."""
    return etag.strip().removeprefix("W/").strip('"')


@dataclass(frozen=True, slots=True)
class RowVersion:
    """The result of comparing a current row with the version that the caller last read."""

    changed_fields: list[str]  # with the navigations that lead to another row than they did
    other_etag: bool
    lists: list[str]  # the navigations whose rows were read with it
    expired: bool
    inherited: bool  # it was read in another process


@dataclass(frozen=True, slots=True)
class RowReadVersions:
    """One caller's read versions of the rows of one service.

    Every scope given here is of the visible model, so no redacted value goes into a fingerprint.
    """

    store: "ReadVersionStore"
    caller: Caller
    system: SystemIdentity
    service_name: str

    def remember_read(
        self,
        selection: Selection,
        raws: Sequence[RawRow],
        etag: str | None,
        parents: Iterable[tuple[Scope, Key]] = (),
        whole_list: str = "",
    ) -> None:
        """Record the rows that a read showed, and those expanded below them.

        `parents` lead to the rows, from the top. `whole_list` is the last one's navigation, if these are all.
        """
        parent: RowId = None
        for scope, key in parents:
            parent = row_id_of(scope, key, parent)
        if parent and whole_list:
            self.store.record(self._key(parent), lambda version: version.update({_LIST + whole_list: ""}))
        self._remember_level(selection, [(parent, raw) for raw in raws], etag)

    def _remember_level(
        self, selection: Selection, rows: list[tuple[RowId, RawRow]], etag: str | None
    ) -> None:
        """`rows` each come with the ID of their parent."""
        scope = selection.scope
        lists = {name: level for name, level in selection.children.items() if level.is_navigation}
        fields = [name for name in selection.members if name not in lists]
        decode, parts_of = selection.fact("versions", lambda: (_decoder(scope), _PartTexts(scope)))
        links, is_open = _links(scope, lists), selection.all_fields and scope.type.open
        identified = [(row_id_of(scope, key_of(scope, raw), parent), raw) for parent, raw in rows]
        for row_id, raw in identified:
            values = decode(raw, [*fields, *filter(selection.is_dynamic, raw)] if is_open else fields)
            self._remember(row_id, parts_of.row(values, etag or raw_etag(raw), lists))
            if links:
                self._remember_links(row_id, links, raw)
        for name, level in lists.items():
            children = [
                (row_id, each) for row_id, raw in identified for each in expanded_rows(raw, name) or ()
            ]
            self._remember_level(level, children, None)

    def remember_result(self, scope: Scope, result: Any) -> None:
        """Record the rows that a function or action returned, with the fields that each came with."""
        decode, parts_of = _decoder(scope), _PartTexts(scope)
        for raw in jsonio.as_list(result):
            if isinstance(raw, dict):
                row_id = row_id_of(scope, key_of(scope, raw))
                self._remember(row_id, parts_of.row(decode(raw, raw), raw_etag(raw)))

    def remember_values(self, scope: Scope, rows: Iterable[dict[str, Any]]) -> None:
        """Record rows that were shown as canonical values, with no ETag. One without its key is left out."""
        parts_of = _PartTexts(scope)
        for values in rows:
            self._remember(row_id_of(scope, values), parts_of.row(values))

    def remember_row(
        self, scope: Scope, row: BackendRow, fields: Iterable[str], lists: Iterable[str]
    ) -> None:
        """Record the fields, links and child lists of a row that a write or a preview showed."""
        names = list(fields)
        own = [name for name in names if name not in scope.type.navigations]
        self._remember(row.id, _PartTexts(scope).row(_decoder(scope)(row.raw, own), row.etag, lists))
        self._remember_links(row.id, _links(scope, names), row.raw)

    def remember_sent(
        self, scope: Scope, row: BackendRow, values: Mapping[str, Any], links: Iterable[str]
    ) -> None:
        """Record a write whose row could not be read back. Its new ETag is not known."""
        self._remember(row.id, _PartTexts(scope).row(values))
        self._remember_links(row.id, _links(scope, links), {})

    def remember_attachment(self, scope: Scope, key: Key, field: str, content: bytes | None) -> None:
        """Record the content of an attachment that was read or uploaded."""
        if row_id := row_id_of(scope, key):
            part = {_ATTACHMENT + field: Upload(field, content).digest()}
            self.store.record(self._key(row_id), lambda version: version.update(part))

    async def attachment_differs(self, row: BackendRow, current: Upload) -> bool:
        """Whether the caller has read this attachment, and it had another content."""
        [version] = await self.store.get([self._key(row.id)])
        return version.differs(_ATTACHMENT + current.field, current.digest())

    def forget(self, row: BackendRow) -> None:
        if row.id:
            self.store.record(self._key(row.id), lambda version: version.clear())

    async def compare(self, rows: Sequence[tuple[Scope, BackendRow]]) -> dict[RowId, RowVersion]:
        """Compare each row that the caller has read with the version that they read."""
        known = [(scope, row) for scope, row in rows if row.id]
        versions = await self.store.get([self._key(row.id) for _, row in known])
        released = await self.store.get_released([self._released_key(row) for _, row in known])
        compared = {}
        for (scope, row), version in zip(known, versions, strict=True):
            if record := released.get(self._released_key(row)):
                _add_released(version, scope, record)
            if version.was_read:
                compared[row.id] = _compare(version, scope, row)
        return compared

    def _remember(self, row_id: RowId, parts: Mapping[str, str]) -> None:
        if row_id:
            self.store.record(self._key(row_id), partial(_update, parts))

    def _remember_links(self, row_id: RowId, links: Mapping[str, Scope], raw: RawRow) -> None:
        if row_id and links:
            targets = {name: link_text(target, raw, name) for name, target in links.items()}
            self.store.record(self._key(row_id), partial(_update_links, targets))

    def _key(self, row_id: RowId) -> "VersionKey":
        return self.caller, self.system, canonical_text(row_id)

    def _released_key(self, row: BackendRow) -> str:
        return f"1:{hashlib.sha256(repr((self.caller.id, self.service_name, row.id)).encode()).hexdigest()}"


def _decoder(scope: Scope) -> Callable[[RawRow, Iterable[str]], dict[str, Any]]:
    """A function that gives some fields of a raw row. One that was not sent is null, as answers show it."""
    selection = select(scope)

    def decode(raw: RawRow, fields: Iterable[str]) -> dict[str, Any]:
        return selection.decode({name: raw.get(name) for name in fields})

    return decode


class _PartTexts:
    """The texts of the parts of a version, for the rows of one type."""

    def __init__(self, scope: Scope) -> None:
        self._to_text = lru_cache(1000)(partial(to_field_text, scope))

    def row(
        self, values: Mapping[str, Any], etag: str | None = None, lists: Iterable[str] = ()
    ) -> dict[str, str]:
        to_text = self._to_text
        parts = {name: to_text(name)(value) for name, value in values.items()}
        for name in lists:
            parts[_LIST + name] = ""
        parts[_SHOWN] = ""
        if etag:
            parts[_ETAG] = bare_etag(etag)
        return parts


def _update(parts: Mapping[str, str], version: "ReadVersion") -> None:
    """Fields that were not shown this time stay as they were last read, but an older ETag does not."""
    version.discard(_ETAG)
    version.update(parts)


def _links(scope: Scope, names: Iterable[str]) -> dict[str, Scope]:
    """Those of the names that lead to one row which no foreign key field names, each with its target."""
    navigations = scope.type.navigations
    return {
        name: child_scope(scope, name)
        for name in names
        if name in navigations and not (navigations[name].collection or navigations[name].constraints)
    }


def _update_links(targets: Mapping[str, str | None], version: "ReadVersion") -> None:
    for name, text in targets.items():
        if text is None:
            version.discard(_LINK + name)
        else:
            version.update({_LINK + name: text})


def _compare(version: "ReadVersion", scope: Scope, row: BackendRow) -> RowVersion:
    names = [name for name in {**scope.type.properties, **row.values} if version.has(name)]
    current = _PartTexts(scope).row(_decoder(scope)(row.raw, names))
    relinked = [
        name
        for name, target in _links(scope, row.nested).items()
        if (text := link_text(target, row.raw, name)) is not None and version.differs(_LINK + name, text)
    ]
    return RowVersion(
        [name for name, text in current.items() if version.differs(name, text)] + relinked,
        bool(row.etag and version.differs(_ETAG, bare_etag(row.etag))),
        [name for name in scope.type.navigations if version.has(_LIST + name)],
        version.expired,
        version.inherited,
    )


def _add_released(version: "ReadVersion", scope: Scope, record: bytes) -> None:
    """Add the parts that were last read before the upgrade from the first release, which kept raw rows."""
    raw, etag, lists, _ = jsonio.decode(record)
    if raw is not None:
        etag = None if version.has(_SHOWN) else etag
        parts = _PartTexts(scope).row(_decoder(scope)(raw, raw), etag, lists)
        version.update({part: text for part, text in parts.items() if not version.has(part)})
