"""The first request for a list, and the search for options that the service refuses without declaring so."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from spile.odata.paths import path_text
from spile.odata.read.capabilities import RequestPart
from spile.odata.read.condition_check import ConditionCheck
from spile.odata.read.ordering import Sort
from spile.odata.read.source import Options, is_refusal, list_options, order_option
from spile.odata.responses.errors import BackendError
from spile.odata.responses.payload import ResponsePage
from spile.odata.selection import Selection

_UNSUPPORTED = re.compile(r"\bnot (supported|implemented|filterable)|\bunsupported")


async def explain_refused_expand(
    error: BackendError, options: Options, works_with: Callable[[Options], Awaitable[bool]]
) -> None:
    """Add advice to the error of a read, if the read works without its `$expand`."""
    if "$expand" not in options or error.status not in (400, 501):
        return
    # In V2, `$select` names the expanded fields too.
    if await works_with({name: each for name, each in options.items() if name not in ("$expand", "$select")}):
        error.message = (
            f"{error.message.rstrip('.')}. It sends these rows without their related rows. Leave out expand"
            " and paths through a navigation; query_entity with key and navigation lists one row's"
            " related rows, and query_sql joins whole sets."
        )


@dataclass(frozen=True, slots=True)
class ListRequest:
    """A request for rows, with what its options were built from."""

    check: ConditionCheck
    selection: Selection
    sorts: Sequence[Sort]
    options: Options

    async def send(self, read: Callable[[], Awaitable[ResponsePage]]) -> ResponsePage | None:
        """The result of `read`; None if the service refuses an option, which is left out from then on."""
        accepts, parts = self.check.source.capabilities.accepts, self._optional_parts()
        try:
            page = await read()
        except BackendError as error:
            if not (refused := await self._refused_among(parts, error)):
                await explain_refused_expand(error, self.options, self._works_with)
                raise
            accepts.update(dict.fromkeys(refused, False))
            self.check.leave_out_refused()
            return None
        for part in parts:
            accepts.setdefault(part, True)
        return page

    def _optional_parts(self) -> dict[RequestPart, str]:
        """The parts that Spile can do without, each with a pattern for its name in an error message."""
        source, options = self.check.source, self.options
        parts: dict[RequestPart, str] = {name: name[1:] for name in ("$top", "$skip") if name in options}
        if "$select" in options and source.scope.type.semantics != "aggregate":  # there it decides the rows
            parts["$select"] = "select"
        if "$count" in options or "$inlinecount" in options:
            parts["$count"] = "(inline)?count"
        if source.search:
            parts["$search"] = "search"
        if self.sorts:
            parts[order_option(self.sorts)] = "orderby"
        if "$orderby" in options and options["$orderby"].count(",") >= len(self.sorts):
            parts["key order"] = "orderby"
        for condition in self.check.conditions:
            if not condition.is_select_option:
                parts["$filter", condition.shape] = "function"
        return {part: name for part, name in parts.items() if source.accepts(part)}

    async def _refused_among(self, parts: dict[RequestPart, str], error: BackendError) -> list[RequestPart]:
        """The parts that made the request fail; none if it failed for another reason."""
        source, said = self.check.source, " ".join(error.messages).lower()
        named = [part for part, name in parts.items() if re.search(rf"\b{name}\b", said)]
        untried = [
            part for part in parts if source.may_ignore_options and part not in source.capabilities.accepts
        ]
        if error.status in (400, 501):
            suspects = [part for part in parts if error.status == 501 or part in named or part in untried]
        else:
            # Spile adds the key order unasked, so it must not be what makes a read dump.
            suspects = [part for part in untried if part == "key order" and is_refusal(error)]
        for candidates in self._candidates(suspects, named, error):
            if await self._works_without(candidates):
                return await self._needed_among(candidates)
        return []

    def _candidates(
        self, suspects: list[RequestPart], named: list[RequestPart], error: BackendError
    ) -> list[tuple[RequestPart, ...]]:
        """The sets of parts to do without, in the order of trying.

        Without `$top` or a plain condition a service may send a whole table, so those go last.
        """
        source = self.check.source
        likely = named or ["$top"] * (error.status == 501 and source.model.dialect.some_sets_refuse_top)
        others = [part for part in suspects if part != "$top"]
        candidates = [[part for part in suspects if part in likely], others]
        if "$top" in named or not self._blames_filter(error):
            candidates.append(suspects)
        if source.may_ignore_options and self._may_refuse_filter(error):
            plain = [("$filter", each.shape) for each in self.check.conditions if each.is_select_option]
            sent = [part for part in dict.fromkeys(plain) if source.accepts(part)]
            candidates += [[*each, *sent] for each in candidates[1:]]
        return list(dict.fromkeys(tuple(each) for each in candidates if each))

    async def _needed_among(self, suspects: Sequence[RequestPart]) -> list[RequestPart]:
        """Of parts without which the request works, those that it fails with."""
        if len(suspects) == 1:
            return list(suspects)
        trials = (self._works_without([other for other in suspects if other != part]) for part in suspects)
        return [
            part for part, works in zip(suspects, await asyncio.gather(*trials), strict=True) if not works
        ]

    async def _works_without(self, parts: Sequence[RequestPart]) -> bool:
        source = self.check.source
        assumed = source.capabilities.assuming_refused(parts)
        trial = ConditionCheck(replace(source, capabilities=assumed)).source
        options = list_options(trial, self.selection, self.sorts) | trial.count_options()
        skip = int(self.options.get("$skip", 0)) if trial.can_skip else 0
        return (
            await trial.probe("options", options, skip, sample=int(self.options.get("$top", 1))) is not None
        )

    async def _works_with(self, options: Options) -> bool:
        return await self.check.source.probe("no expand", options) is not None

    def _blames_filter(self, error: BackendError) -> bool:
        names = [path_text(path) for each in self.check.conditions for path in each.fields]
        return error.status == 400 and any(name in f"{error.target} {error.message}" for name in names)

    def _may_refuse_filter(self, error: BackendError) -> bool:
        """Whether the service may be unable to filter in this way, rather than objecting to a value."""
        said = " ".join(error.messages).lower()
        about_filter = self._blames_filter(error) or (error.status == 400 and "filter" in said)
        return error.status == 501 or (about_filter and bool(_UNSUPPORTED.search(said)))
