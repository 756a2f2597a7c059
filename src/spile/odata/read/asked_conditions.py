"""The conditions that a call asks for: its filter, its free-text search, and whether drafts are included."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from spile.errors import SpileError
from spile.odata.edm.text import quoted
from spile.odata.filter import Filter, all_of, build_filter, compare, within_restrictions
from spile.odata.model import ACTIVE
from spile.odata.paths import PathStep, Scope, path_text
from spile.odata.read.empty_result import usual_spellings
from spile.odata.read.implied_conditions import apply_implied_conditions
from spile.odata.read.location import Location
from spile.odata.read.source import RowSource, is_refusal
from spile.odata.responses.errors import BackendError
from spile.odata.selection import plain_fields

Found = TypeVar("Found")

MAX_SEARCH_LENGTH = 500
_MAX_SEARCH_CONDITIONS = 60
_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')


def apply_conditions(
    source: RowSource,
    location: Location,
    raw_filter: Any,
    search: str,
    include_drafts: bool,
    may_read: Callable[[list[PathStep]], bool] = lambda _: True,
    parameters: Mapping[str, Any] | None = None,
) -> list[PathStep]:
    """Put the call's filter, search and draft state on `source`, and return the fields that they read."""
    scope = source.scope
    asked = raw_filter if isinstance(raw_filter, Filter) else None
    if not asked and raw_filter not in (None, {}, []):
        asked = build_filter(scope, raw_filter)
    paths = asked.paths() if asked else []
    steps = [step for path in paths for step in path]
    active = None
    if not location.steps:  # a parent's key settles both the required filters and the draft state
        asked = within_restrictions(scope, asked)
        if ACTIVE in scope.type.keys and ACTIVE not in map(path_text, paths):
            if not include_drafts:
                active = compare((scope.step(ACTIVE),), "eq", True)
            elif drafts_filter := scope.model.dialect.filter_to_include_drafts:
                source.trusted_filter = drafts_filter
    searched = None
    if search.strip():
        own, native = _text_fields(scope), may_read(_searchable_steps(scope))
        fields = own if native else [each for each in own if may_read([each])] or own
        steps += fields
        searched = _search(source, search, fields, native and not scope.entity_set.search_withheld)
    source.filter = all_of(asked, searched, active)
    apply_implied_conditions(source, location, parameters)
    return steps


def _text_fields(scope: Scope) -> list[PathStep]:
    fields = scope.type.properties.values()
    return [
        PathStep(scope, each)
        for each in fields
        if each.type == "Edm.String" and not each.collection and not each.bookkeeping
    ]


def _searchable_steps(scope: Scope) -> list[PathStep]:
    """The fields that a service's own search may match on: the row's, and those of its related rows."""
    near = [PathStep(scope, each).inner() for each in scope.type.navigations.values() if not each.bookkeeping]
    return [PathStep(level, field) for level in (scope, *near) for field in plain_fields(level)]


def _search(source: RowSource, text: str, fields: list[PathStep], safe: bool) -> Filter | None:
    """Use the service's own search where that is safe; else return a filter on the visible text fields."""
    if len(text) > MAX_SEARCH_LENGTH:
        raise SpileError("too_large", f"search may have {MAX_SEARCH_LENGTH} characters.", target="search")
    model, entity_set, scope_type, _ = source.scope
    if not (terms := [phrase or word for phrase, word in _TERM.findall(text)]):
        raise SpileError("invalid_argument", "search holds no word.", target="search")
    if entity_set.searchable and safe and (len(terms) == 1 or model.dialect.search_takes_several_terms):
        phrases = " ".join('"{}"'.format(term.replace("\\", "\\\\")) for term in terms)
        v2_search = {model.dialect.v2_search_option: " ".join(terms)}
        source.search = {"$search": phrases} if model.version == 4 else v2_search
        return None
    # Gateway refuses a literal that is longer than its field.
    names = [
        step.field
        for step in fields
        if step.filterable and entity_set.filterable
        if (scope_type.properties[step.field].max_length or MAX_SEARCH_LENGTH) >= max(map(len, terms))
    ]
    if not names or len(names) * len(terms) > _MAX_SEARCH_CONDITIONS:
        withheld = entity_set.searchable and not safe
        reason = "could match withheld data" if withheld else "is not offered by the service"
        raise SpileError(
            "redacted_field" if withheld else "unsupported",
            f"Free-text search on {entity_set.name} {reason}. Use a filter: contains(field,'text').",
            target="search",
            valid_options=names[:12],
        )
    lowered = model.dialect.tolower_function and source.capabilities.takes_tolower
    if not lowered:
        source.notes.append("search was matched as typed, in lower case, in upper case and with capitals.")

    def anywhere(term: str) -> str:
        return " or ".join(
            f"contains({f'tolower({name})' if lowered else name},{quoted(spelling)})"
            for name in names
            for spelling in _spellings(term, lowered, scope_type.properties[name].upper_case)
        )

    return build_filter(source.scope, " and ".join(f"({anywhere(term)})" for term in terms))


def _spellings(term: str, lowered: bool, upper_case_field: bool) -> list[str]:
    if lowered:  # SQLite lowers only the letters of ASCII
        return list(dict.fromkeys(each.encode().lower().decode() for each in usual_spellings(term)))
    return [term.upper()] if upper_case_field else usual_spellings(term)


async def with_search_fallback(
    source: RowSource, read: Callable[[], Awaitable[Found]], apply_again: Callable[[], object]
) -> Found:
    """Run a read that searches. If `tolower()` makes it fail, apply the conditions again without that."""
    try:
        return await read()
    except SpileError as error:
        refused = error.code == "too_large" or (isinstance(error, BackendError) and is_refusal(error))
        if not (refused and source.may_ignore_options and "tolower(" in source.filter_text()):
            raise
    source.capabilities.takes_tolower = False
    try:
        apply_again()
        return await read()
    except SpileError:
        source.capabilities.takes_tolower = True  # it was not the cause
        raise
