"""The check of how a service treats each condition of one read.

A filter is not a plain test of rows: a field may be an input that comes back blank, or take a name for a
code. So a row that contradicts a condition only raises the question. The condition is ignored if the service
answers alike with other values and without it. If that changes the answer, or a probe fails, the rows stand
and a note names the doubt.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from spile.errors import SpileError
from spile.odata.filter import Filter, all_of, check_restrictions
from spile.odata.filter.tree import ORDERINGS, Node
from spile.odata.filter.variants import narrowed, negated, widened
from spile.odata.paths import Path, path_text
from spile.odata.read.capabilities import SEARCH
from spile.odata.read.filter_terms import Condition, TextSearch, conditions_of
from spile.odata.read.local_filter import LocalFilter
from spile.odata.read.ordering import Row
from spile.odata.read.source import SAMPLE_ROWS, Probe, RowSource, list_options, verifiable_paths
from spile.odata.responses.payload import ResponsePage
from spile.odata.selection import Selection

# Spile applies a condition that is ignored, refused or misread; the last two are not sent.
Treatment = Literal["ignored", "refused", "misread", "in doubt"]
_VERBS = {"ignored": "ignores", "refused": "refuses", "misread": "misreads"}


class ConditionCheck:
    """One read's check that the service applies its filter and its search."""

    def __init__(self, source: RowSource) -> None:
        self.asked = source  # with all of the call's conditions
        self.conditions = conditions_of(source)
        self.search = TextSearch(source) if source.search else None
        self._found: dict[Condition | TextSearch, Treatment] = {}
        self.source = source  # with only the conditions that are sent
        self.leave_out_refused()

    def leave_out_refused(self) -> None:
        """Stop sending what the service is known to refuse, as far as its restrictions allow."""
        for condition in self._sent:
            if not self.asked.accepts(("$filter", condition.shape)) and self._may_send(
                self._without([condition])
            ):
                self._found[condition] = "refused"
        if self.search and not self.asked.accepts("$search"):
            self._found[self.search] = "refused"
        self.source = self._sent_source()

    def _sent_source(self) -> RowSource:
        unsent = [each for each, found in self._found.items() if found in ("refused", "misread")]
        if not unsent:
            return self.asked
        search = {} if self.search in unsent else self.asked.search
        kept = [each for each in self.conditions if each not in unsent]
        return replace(self.asked, filter=all_of(*kept), search=search)

    @property
    def _sent(self) -> list[Condition]:
        return [each for each in self.conditions if self._found.get(each) not in ("refused", "misread")]

    @property
    def _local(self) -> list[Condition]:
        return [each for each in self.conditions if self._found.get(each) in _VERBS]

    @property
    def _local_search(self) -> TextSearch | None:
        return self.search if self.search and self._found.get(self.search) in _VERBS else None

    @property
    def faults(self) -> list[tuple[str, str]]:
        """What Spile applies in the service's place, and why: such as `("ignores", "filter")`."""
        named = [
            (_VERBS[found], "search" if each is self.search else "filter")
            for each, found in self._found.items()
            if found in _VERBS
        ]
        return list(dict.fromkeys(named))

    def with_fields(self, selection: Selection) -> Selection:
        """The selection with the fields that rows are held against or filtered by."""
        source = self.asked
        paths: list[Path] = [path for each in self._local for path in each.fields]
        analytical = source.scope.type.semantics == "aggregate"  # one more dimension would split its totals
        if not analytical:
            paths += verifiable_paths(source, [path for each in self.conditions for path in each.fields])
        if self.search and (self._local_search or (source.may_ignore_options and not analytical)):
            paths += self.search.fields
        return selection.with_paths(paths)

    def _without(self, left_out: Iterable[object]) -> list[Condition]:
        gone = list(left_out)
        return [each for each in self._sent if each not in gone]

    def _may_send(self, conditions: Sequence[Condition]) -> bool:
        """Whether these keep every declared restriction that the call's own filter keeps."""
        if conditions == self.conditions:
            return True
        return self._meets_restrictions(all_of(*conditions)) or not self._meets_restrictions(
            self.asked.filter
        )

    def _meets_restrictions(self, condition: Filter | None) -> bool:
        try:
            check_restrictions(self.asked.scope, condition)
        except SpileError:
            return False
        return True

    def _filtered_by(self, conditions: Sequence[Filter]) -> RowSource:
        return replace(self.source, filter=all_of(*conditions))

    def _replacing(self, condition: Condition, variant: Condition) -> list[Condition]:
        return [variant if each is condition else each for each in self._sent]

    def source_with(self, condition: Condition, variant: Condition) -> RowSource:
        """The source with a variant in place of one of its conditions."""
        return self._filtered_by(self._replacing(condition, variant))

    def _variants(self, condition: Condition, nodes: Iterable[Node | None]) -> Iterable[Condition]:
        variants = (Condition(condition.model, node) for node in nodes if node)
        return (each for each in variants if self._may_send(self._replacing(condition, each)))

    def variant_excluding(self, condition: Condition, row: Row) -> Condition | None:
        """A variant of the condition that leaves this row out."""
        upper = condition.operator in ("lt", "le")
        bounds = [
            each.values[0].value
            for each in self._sent
            if each.operator in ORDERINGS and (each.operator in ("lt", "le")) != upper
            if each.shares_field_with(condition)
        ]
        restricted = self.asked.scope.entity_set.filter_restrictions
        opposite = (
            None
            if any(path_text(path) in restricted for path in condition.fields)
            else negated(condition.root)
        )
        nodes = chain(narrowed(condition.model, condition.root, row, bounds), [opposite])
        return next(
            (
                each
                for each in self._variants(condition, nodes)
                if not condition.is_shown_in(row) or each.outcomes(row) == {False} or each.contradicts(row)
            ),
            None,
        )

    async def rows_stand(self, selection: Selection, rows: Sequence[Row], first: bool) -> bool:
        """Hold a page against the conditions. False if that showed a fault, so that it must be read again."""
        before = dict(self._found)
        unsettled = [each for each in self.conditions if each not in self._found]
        questioned = {each: wrong for each in unsettled if (wrong := list(filter(each.questions, rows)))}
        checks = [self._find_ignored(selection, questioned, rows)] if questioned else []
        if self.search and self.search not in self._found and self.asked.may_ignore_options:
            checks.append(self._check_search(selection, self.search, rows))
        if first and self.asked.model.dialect.hand_coded_filters and self.asked.may_ignore_options:
            others = [
                each for each in unsettled if each not in questioned and each.operator not in ("", "eq")
            ]
            checks += [self._check_operator(selection, each, rows) for each in others]
        if checks:
            await asyncio.gather(*checks)
        if all(found in (before.get(each), "in doubt") for each, found in self._found.items()):
            return True
        self.source = self._sent_source()
        _withdraw_unread_notes(self.asked, self.conditions)  # the fault may be why no row came
        return False

    def is_in_doubt(self, condition: Condition) -> bool:
        """Whether rows have contradicted a condition that is still sent."""
        return condition in self._found

    def _doubt(self, subject: Condition | TextSearch, note: str) -> None:
        if self._found.setdefault(subject, "in doubt") == "in doubt":
            self.asked.add_note(note)

    async def _check_search(self, selection: Selection, search: TextSearch, rows: Sequence[Row]) -> None:
        """A service may search more text than its rows show, or inexactly. But it cannot find nonsense."""
        capabilities = self.asked.capabilities
        if capabilities.searches or all(map(search.matches, rows)):
            return
        if (page := await self.search_for_nothing(selection, search)) is None:
            self._doubt(
                search, "In doubt: some rows do not show the search words, and the service may ignore search."
            )
        elif page.rows:
            self._found[search] = "ignored"
        else:
            capabilities.searches = True

    async def search_for_nothing(self, selection: Selection, search: TextSearch) -> ResponsePage | None:
        page = await self.source.probe(*self.search_probe(selection, search))
        if page and not page.rows:
            self.source.capabilities.count_applies[SEARCH] = not page.count
        return page

    def search_probe(self, selection: Selection, search: TextSearch) -> Probe:
        source = replace(self.source, search=search.for_nothing)
        return Probe("search", list_options(source, selection) | source.count_options())

    async def _check_operator(self, selection: Selection, condition: Condition, rows: Sequence[Row]) -> None:
        """Look for code that reads one value of a list or range as `eq`. It loses rows, and the rest fit."""
        reads_operator = self.asked.capabilities.reads_operator
        if condition.varies_in(rows):
            reads_operator[condition.shape] = True
        known = reads_operator.get(condition.shape)
        if known or (not rows and known is False and self._leave_out(condition)):
            return
        if not rows:
            self.asked.add_note(_unread_note(condition))
            return
        ends = condition.values[:1] + condition.values[1:][-1:]
        only = next((each for each in ends if condition.has_only(each, rows)), None)
        others = [
            each for each in self._without([condition]) if each.operator and each.shares_field_with(condition)
        ]
        if only is None or any(only in each.values for each in others):
            return
        variants = self._variants(condition, widened(condition.model, condition.root, only))
        if (wider := next((each for each in variants if each.outcomes(rows[0]) == {True}), None)) is None:
            return
        source = self.source_with(condition, wider)
        page = await source.probe(("reads", condition.shape), list_options(source, selection))
        if page is None:
            note = (
                f"In doubt: every row has one value of {condition.label}, and the service may read no other."
            )
            self._doubt(condition, note)
        elif page.rows:
            reads_operator[condition.shape] = True
        elif not self._leave_out(condition):
            message = (
                f"The service reads only one value of {condition.label}. Ask for one value per call, with eq."
            )
            raise SpileError("unsupported", message, target="filter")

    def _leave_out(self, condition: Condition) -> bool:
        """Stop sending a misread condition, and those that the service joins with it, if that is allowed."""
        joined = [
            each
            for each in self._sent
            if each is condition or (each.operator not in ("", "eq") and each.shares_field_with(condition))
        ]
        if not self._may_send(self._without(joined)):
            return False
        self._found |= dict.fromkeys(joined, "misread")
        self.asked.capabilities.reads_operator[condition.shape] = False
        return True

    async def _find_ignored(
        self, selection: Selection, questioned: dict[Condition, list[Row]], rows: Sequence[Row]
    ) -> None:
        """Decide for each condition that rows contradict whether the service ignores it."""
        capabilities = self.asked.capabilities
        sample_rows: dict[Condition, Row] = {}
        for condition, wrong in questioned.items():
            if condition in self._found:  # it was left out with another
                continue
            # Rows with just the excluded value show that the service compares by the wrong operator.
            excluded = condition.operator in ("ne", "gt", "lt") and condition.has_only(
                condition.values[0], wrong
            )
            excluded = excluded and not condition.is_blank_in(wrong) and condition.contradicts(wrong[0])
            if excluded and len(wrong) == len(rows) and self._leave_out(condition):
                continue
            known = capabilities.applies.get(condition.shape) is False and condition.varies_in(wrong)
            if known or (excluded and len(wrong) < len(rows)):
                self._found[condition] = "ignored"
            else:
                sample_rows[condition] = wrong[0]
        # A service that ignores one condition may ignore those too that no row can contradict.
        unseen = {
            each: rows[0]
            for each in self.conditions
            if each not in self._found and each not in questioned and not each.is_shown_in(rows[0])
        }
        if not (sample_rows := unseen | sample_rows) or "misread" in map(self._found.get, questioned):
            return
        blank = {each for each in questioned if each.is_blank_in(rows)}
        # No row shows such a value, so it may be an input, or the name of a code.
        unmet = blank | {
            each for each, wrong in questioned.items() if each.names_a_text and len(wrong) == len(rows)
        }
        are_ignored = await self._are_ignored(selection, sample_rows, bool(blank), unmet)
        for condition, ignored in zip(sample_rows, are_ignored, strict=True):
            if ignored:
                self._found[condition] = "ignored"
                capabilities.applies[condition.shape] = False
            elif condition in questioned:
                shown = "come back with that field blank" if condition in blank else "show other values"
                why = (
                    "it changes the service's answer"
                    if ignored is False
                    else "nothing shows that it is ignored"
                )
                note = f"In doubt: {condition.label}. Rows {shown}, but {why}, so all were kept as sent."
                self._doubt(condition, note)

    async def _are_ignored(
        self, selection: Selection, sample_rows: dict[Condition, Row], all_fields: bool, unmet: set[Condition]
    ) -> list[bool | None]:
        """Compare the answer with those for other values and for no condition. None means unknown."""
        scope = self.asked.scope
        if all_fields and scope.type.semantics != "aggregate":  # an input may change values, and not the rows
            selection = Selection(scope)
            selection.add_all_fields()
            selection = self.with_fields(selection)

        async def answer(name: object, conditions: Sequence[Condition] | None) -> object:
            if conditions is None or not self._may_send(conditions):
                return None
            source = self._filtered_by(conditions)
            options = list_options(source, selection) | source.count_options()
            page = await source.probe(
                (name, *(each.shape for each in conditions)), options, sample=SAMPLE_ROWS
            )
            return page and (page.count, sorted(repr(selection.decode(raw)) for raw in page.rows))

        def varied(condition: Condition) -> list[Condition] | None:
            variant = self.variant_excluding(condition, sample_rows[condition])
            return self._replacing(condition, variant) if variant else None

        asked, bare, with_others, left_out = await asyncio.gather(
            answer("as asked", self._sent),
            answer("left out", [] if len(self._sent) > 1 else None),
            asyncio.gather(*(answer(("varied", each.shape), varied(each)) for each in sample_rows)),
            asyncio.gather(*(answer("left out", self._without([each])) for each in sample_rows)),
        )

        def is_ignored(condition: Condition, other: object, without: object) -> bool | None:
            # One term can make a service ignore a whole filter. Without that term, it applies the rest.
            answers = [each for each in (other, asked if bare == asked else without) if each is not None]
            if asked is None or not answers:
                return None
            if any(each != asked for each in answers):
                return False
            # Every row may rightly meet it, so that only another value shows it to be ignored.
            return None if other is None and condition in unmet else True

        return list(map(is_ignored, sample_rows, with_others, left_out))

    def local_filter(self) -> LocalFilter | None:
        """A new filter for what Spile must apply itself; None if that is nothing."""
        return LocalFilter(self._local, self._local_search) if self.faults else None


def _unread_note(condition: Condition) -> str:
    field = path_text(condition.fields[0])
    kind = {"ne": "`ne`", "in": "a list"}.get(condition.operator, "a range")
    return f"In doubt: no row has shown yet that the service applies {kind} on {field}; some read it as `eq`."


def withdraw_settled_doubts(source: RowSource) -> None:
    """Take back what an empty part of a filter left in doubt, where the rows of another part settled it."""
    settled = [each for each in conditions_of(source) if source.capabilities.reads_operator.get(each.shape)]
    _withdraw_unread_notes(source, settled)


def _withdraw_unread_notes(source: RowSource, conditions: Sequence[Condition]) -> None:
    withdrawn = {_unread_note(each) for each in conditions if each.operator}
    source.notes[:] = [note for note in source.notes if note not in withdrawn]
