"""The source of rows: requests for the pages and the count of one list at a service."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from urllib.parse import quote

from spile.connect.messages import HttpResponse
from spile.connect.session import Session
from spile.errors import SpileError
from spile.odata.filter import Filter
from spile.odata.filter.variants import shape
from spile.odata.model import Model, Property
from spile.odata.paths import Path, Scope, path_text
from spile.odata.read.capabilities import Capabilities, Order, RequestPart
from spile.odata.read.ordering import Row, Sort, tie_breakers
from spile.odata.responses.errors import BackendError, header_messages, raise_for_status
from spile.odata.responses.payload import RawRow, ResponsePage, read_headers, read_page, unreadable_response
from spile.odata.selection import Selection
from spile.odata.urls import query_string
from spile.util.concurrency import cancel_all

Options = Mapping[str, str]
RowPair = tuple[RawRow, Row]  # a row as the service sent it, and decoded

SAMPLE_ROWS = 26  # enough to show a fault that one or two rows may happen to hide
PAGES_AHEAD = 5  # bounds the memory that unread pages take, and the requests that a wrong guess costs
_MIN_PAGE_LIMIT = 10
_MAX_EMPTY_PAGES = 50
_ORIGIN = re.compile(r"^(\w+:)?//[^/]*")
_ALREADY_ENCODED = "%+&=$'(),/:;*@!?~"


async def fetch(
    session: Session, model: Model, target: str, notes: list[str], headers: Options | None = None
) -> HttpResponse:
    """Send one read and raise if it fails. The service's messages are added to `notes`."""
    response = await session.read(target, headers={**read_headers(model), **(headers or {})})
    raise_for_status(response.status, response.headers, response.body, model)
    notes += [message for message in header_messages(response.headers, model) if message not in notes]
    return response


class Probe(NamedTuple):
    """A window that only checks an answer. `name` is what it tests."""

    name: Hashable
    options: Options
    skip: int = 0
    size: int = 1
    sample: int = 0

    @property
    def request(self) -> Hashable:
        return *self.options.items(), self.skip, self.size, self.sample


@dataclass(slots=True)
class RowSource:
    """A list of rows at a service: its address, the conditions on it, and its observed capabilities."""

    session: Session
    scope: Scope
    address: str
    capabilities: Capabilities
    max_scan_rows: int
    filter: Filter | None = None
    # Conditions that only the service can evaluate, so no row is checked against them.
    trusted_filter: str = ""
    search: Options = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    custom_options: Options = field(default_factory=dict)  # a product's own, sent with every request
    sent_ahead: dict[Hashable, asyncio.Task[ResponsePage]] = field(default_factory=dict)  # by `Probe.request`

    @property
    def model(self) -> Model:
        return self.scope.model

    @property
    def may_ignore_options(self) -> bool:
        """Whether the service might silently ignore a query option.

        CAP runs V4 queries itself. Elsewhere an option works only if the service's author coded it.
        """
        return not (self.model.version == 4 and self.model.dialect.v4_applies_all_options)

    @property
    def can_skip(self) -> bool:
        return (
            self.scope.entity_set.pageable and self.capabilities.skips is not False and self.accepts("$skip")
        )

    @property
    def can_top(self) -> bool:
        return self.scope.entity_set.topable and self.accepts("$top")

    @property
    def page_limit(self) -> int | None:
        """The most rows that the service is likely to send at once; 0 for any number, None if unknown."""
        seen = self.capabilities.page_limit
        return self.model.dialect.usual_page_limit if seen is None else seen

    @property
    def expected_rows(self) -> int | None:
        """How many rows the last list of this kind had."""
        sizes = self.capabilities.list_sizes
        return sizes.get(self._kind_of_list) if sizes else None

    @property
    def _kind_of_list(self) -> Hashable:
        """The conditions without their values. The length tells a long list of values from a short one."""
        return self.filter and shape(self.filter.root), len(self.filter_text()).bit_length(), *self.search

    def remember_count(self, count: int | None) -> None:
        if count is not None:
            self.capabilities.list_sizes[self._kind_of_list] = count

    def remember_sizes(self, first: ResponsePage, is_cut_short: bool) -> None:
        """Remember what the first page of a long read shows."""
        self.remember_count(first.count)
        if is_cut_short:
            self.capabilities.page_limit = len(first.rows)
        elif len(first.rows) > (self.page_limit or 0):
            self.capabilities.page_limit = 0

    def accepts(self, part: RequestPart) -> bool:
        """False if the service was seen to refuse this part of a request."""
        return self.capabilities.accepts.get(part, True)

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def filter_text(self) -> str:
        parts = [text for text in (self.filter.text() if self.filter else "", self.trusted_filter) if text]
        return parts[0] if len(parts) == 1 else " and ".join(f"({text})" for text in parts)

    def conditions(self) -> dict[str, str]:
        """The query options that choose rows: the filter and the search."""
        text = self.filter_text()
        return {**({"$filter": text} if text else {}), **self.search}

    def count_options(self) -> dict[str, str]:
        if not self.scope.entity_set.countable or not self.accepts("$count"):
            return {}
        return {"$count": "true"} if self.model.version == 4 else {"$inlinecount": "allpages"}

    def paging_options(self, skip: int, size: int) -> dict[str, str]:
        options = {"$top": str(size)} if self.can_top else {}
        return options | {"$skip": str(skip)} if skip else options

    async def page(self, options: Options) -> ResponsePage:
        return await self._page_at(self.address + query_string({**options, **self.custom_options}))

    async def _page_at(self, target: str) -> ResponsePage:
        response = await fetch(self.session, self.model, target, self.notes)
        return ResponsePage([]) if response.status == 204 else read_page(response.body, self.model)

    async def pages_after(self, page: ResponsePage) -> AsyncIterator[ResponsePage]:
        """The pages that the service's next links lead to."""
        followed: set[int] = set()
        shown = {self._fingerprint(page)}
        empty = 0
        while link := page.next_link:
            if hash(link) in followed or empty > _MAX_EMPTY_PAGES:
                raise unreadable_response("its next links go round in circles")
            followed.add(hash(link))
            page = await self._page_at(self._next_link_target(link))
            if (ends := self._fingerprint(page)) and ends in shown:
                raise unreadable_response("its next link leads to a page that it has sent already")
            shown.add(ends)
            empty = 0 if page.rows else empty + 1
            yield page

    def _fingerprint(self, page: ResponsePage) -> int | None:
        """A hash of the first and last row; None without keys, as different rows may then look alike."""
        keys = self.scope.type.keys
        if page.rows and keys and all(name in page.rows[0] for name in keys):
            return hash(repr((page.rows[0], page.rows[-1])))
        return None

    def _next_link_target(self, link: str) -> str:
        """The target for a next link. It may name an internal host, so only its query is used, undecoded."""
        path, _, query = link.partition("?")
        if not query:
            return quote(_ORIGIN.sub("", path), safe=_ALREADY_ENCODED)
        return f"{self.address}?{quote(query, safe=_ALREADY_ENCODED)}"

    async def window(self, options: Options, skip: int, size: int, sample: int = 0) -> ResponsePage:
        """`size` rows, however many pages the service needs; up to `sample` if one page has them."""
        limit = max(size, sample)
        return await self.read_on(await self.first_page(options, skip, limit), size, limit)

    async def first_page(self, options: Options, skip: int, size: int) -> ResponsePage:
        """As many of `size` rows as the service sends at once, with no count that is of the page alone."""
        page = await self.page({**options, **self.paging_options(skip, size)})
        return page._replace(count=None) if page.next_link and page.count == len(page.rows) else page

    async def read_on(
        self,
        first: ResponsePage,
        size: int,
        limit: int,
        check: Callable[[ResponsePage, ResponsePage], None] = lambda before, page: None,
    ) -> ResponsePage:
        """A page with those that its next links lead to: at least `size` rows, and at most `limit`."""
        rows, last = first.rows, first
        if len(rows) < size and first.next_link:
            async for page in self.pages_after(first):
                check(last, page)
                rows += page.rows
                last = page
                if len(rows) >= size:
                    break
        return ResponsePage(rows[:limit], first.count, last.next_link)

    def for_probes(self) -> "RowSource":
        """This source for requests that only check an answer: not retried, and with no messages passed on."""
        return replace(self, session=self.session.without_retries(), notes=[])

    async def probe(
        self, name: Hashable, options: Options, skip: int = 0, size: int = 1, sample: int = 0
    ) -> ResponsePage | None:
        """A window that only checks an answer; None if it fails. A probe that dumped is not sent again."""
        if name in self.capabilities.refused_probes:
            return None
        try:
            sent = self.sent_ahead.pop(Probe(name, options, skip, size, sample).request, None)
            return await (sent or self.for_probes().window(options, skip, size, sample))
        except SpileError as error:
            if isinstance(error, BackendError) and is_refusal(error):
                self.capabilities.refused_probes.add(name)
            return None

    @asynccontextmanager
    async def sending_ahead(self, probes: Sequence[Probe]) -> AsyncIterator[None]:
        """Send probes beside the request of this block. Only those that it then asks for count."""
        sent = {
            each.request: asyncio.create_task(
                self.for_probes().window(each.options, each.skip, each.size, each.sample)
            )
            for each in probes
            if each.name not in self.capabilities.refused_probes and each.request not in self.sent_ahead
        }
        self.sent_ahead.update(sent)
        try:
            yield
        finally:
            await cancel_all([task for request in sent if (task := self.sent_ahead.pop(request, None))])

    async def count_alone(self) -> int | None:
        """The count from `/$count`, for a service that leaves it out of its pages."""
        if not self.scope.entity_set.countable or not self.capabilities.has_count_path:
            return None
        options = {**self.conditions(), **self.custom_options}
        response = await self.session.read(f"{self.address}/$count{query_string(options)}")
        text = response.body[:20].decode("utf-8-sig", "replace").strip()
        if response.status == 200 and text.isdecimal():
            return int(text)
        # Any other failure may be temporary, or apply only to this caller or filter.
        self.capabilities.has_count_path = response.status not in (200, 404, 405, 501)
        return None


def is_cut_short(page: ResponsePage, skip: int, asked: int) -> bool:
    """Whether a page seems to end at the service's own limit. With no next link, that is a round number."""
    length = len(page.rows)
    goes_on = bool(page.next_link) or (length % 50 == 0 and (page.count or 0) > skip + length)
    return goes_on and _MIN_PAGE_LIMIT <= length < asked


def identity_fields(selection: Selection) -> list[str]:
    """The fields that identify a row: the keys, or the dimensions by which an analytical set groups."""
    kind = selection.scope.type
    if kind.semantics != "aggregate":
        return list(kind.keys)
    return [
        name
        for name, field in kind.properties.items()
        if name in selection.members and field.role == "dimension"
    ]


def row_identifier(selection: Selection) -> Callable[[RawRow], Hashable]:
    """A function that tells rows apart: by what identifies them or, without that, by all of their values."""
    names = identity_fields(selection)
    return lambda raw: repr([raw.get(name) for name in names] if names else raw)


def verifiable_paths(source: RowSource, paths: Sequence[Path]) -> list[Path]:
    """The paths whose values are worth fetching with each row, to check it against the request."""
    return [
        path
        for path in paths
        if not any(
            step.member.collection or step.field in step.scope.entity_set.non_expandable for step in path
        )
        if isinstance(path[-1].member, Property) and (len(path) == 1 or source.may_ignore_options)
    ]


def order_option(sorts: Sequence[Sort]) -> Order:
    return "$orderby", *(path_text(sort.path) for sort in sorts)


def list_options(
    source: RowSource, selection: Selection, sorts: Sequence[Sort] = (), ties_descend: bool = False
) -> dict[str, str]:
    """The options for a source's rows in a stable order, without those that the service refuses."""
    options = selection.query_options() | source.conditions()
    if not source.accepts("$select"):
        options.pop("$select", None)
    order = [sort.text() for sort in sorts] if source.accepts(order_option(sorts)) else []
    if source.accepts("key order"):
        ties = selection.fact(
            ("ties", source.scope.entity_set.name, order_option(sorts)),
            lambda: tie_breakers(source.scope, sorts, identity_fields(selection)),
        )
        order += [f"{name} desc" for name in ties] if ties_descend else ties
    return options | {"$orderby": ",".join(order)} if order else options


def is_refusal(error: BackendError) -> bool:
    """Whether a service may be objecting to the form of a request, and could serve it in another."""
    return error.status in (400, 405, 500, 501)
