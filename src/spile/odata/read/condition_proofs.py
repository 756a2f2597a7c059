"""The proofs that a service applies a read's conditions also to the rows that are not in hand.

A page can fit a condition by chance. So it is asked for again with a variant that leaves out its first row,
and the service applies the condition if that row then stays away. A proof is cached as a capability.
"""

from collections.abc import Sequence
from itertools import product

from spile.odata.filter.tree import ORDERINGS
from spile.odata.paths import path_text
from spile.odata.read.capabilities import SEARCH, Shape
from spile.odata.read.condition_check import ConditionCheck
from spile.odata.read.filter_terms import Condition
from spile.odata.read.ordering import Row, Sort
from spile.odata.read.source import SAMPLE_ROWS, Probe, list_options, verifiable_paths
from spile.odata.selection import Selection


class ConditionProofs:
    """The probes that prove the conditions of one read, and what they have proven so far."""

    def __init__(self, check: ConditionCheck) -> None:
        self._check = check

    def forget(self) -> None:
        """Have the conditions that the service was seen to apply proven again."""
        capabilities = self._check.asked.capabilities
        for proofs, shape in product((capabilities.applies, capabilities.count_applies), self._shapes):
            if proofs.get(shape):
                del proofs[shape]

    def unproven(self, row: Row, complete: bool) -> list[Condition]:
        """The conditions that decide about rows or fields not in hand, and are not known to be applied."""
        source = self._check.asked
        return [
            each
            for each in (self._check.conditions if source.may_ignore_options else ())
            if not source.capabilities.applies.get(each.shape)
            if not (complete and each.is_shown_in(row))
            if self._can_be_proven(each)
        ]

    def _can_be_proven(self, condition: Condition) -> bool:
        return any(
            not path[-1].member.bookkeeping for path in verifiable_paths(self._check.asked, condition.fields)
        )

    @property
    def names_keys(self) -> bool:
        """Whether the filter has values for each key field, so that its rows are likely to be few."""
        named = {
            path_text(each.fields[0]) for each in self._check.conditions if each.operator in ("eq", "in")
        }
        return bool(keys := self._check.asked.scope.type.keys) and named.issuperset(keys)

    def likely_probes(self, selection: Selection, sorts: Sequence[Sort]) -> list[Probe]:
        """The probes that a first page will need if rows follow it, on each condition's first use."""
        known = self._check.asked.capabilities
        probes = [
            self._variant_probe(each, variant, selection, sorts, 0)[0]
            for each in self._check.conditions
            if each.shape not in known.applies and known.is_first_use(("applies", each.shape))
            if self._can_be_proven(each)
            if each.operator != "ne"  # its variant takes a row's own value
            if not each.is_yes_or_no  # its variant may take in most of a table, too much to read on a guess
            if (variant := self._check.variant_excluding(each, _row_at_bound(each)))
        ]
        if self._check.search and SEARCH not in known.count_applies and known.is_first_use(SEARCH):
            probes.append(self._check.search_probe(selection, self._check.search))
        return probes

    def _variant_probe(
        self, condition: Condition, variant: Condition, selection: Selection, sorts: Sequence[Sort], skip: int
    ) -> tuple[Probe, Selection]:
        source = self._check.source_with(condition, variant)
        selection = selection.with_paths(verifiable_paths(source, condition.fields))
        options = list_options(source, selection, sorts) | source.count_options()
        return Probe(("applies", condition.shape), options, skip, sample=SAMPLE_ROWS), selection

    async def is_applied(
        self,
        condition: Condition,
        selection: Selection,
        sorts: Sequence[Sort],
        skip: int,
        row: Row,
        count: int | None,
    ) -> bool | None:
        """Whether the service applies a condition that the page at `skip` happens to fit; None if unknown.

        The page is asked for again with a variant that leaves out its first `row`.
        """
        # With no value in hand to exclude, `ne` is asked for as it is, with its field.
        unseen = condition.operator == "ne" and not condition.is_shown_in(row)
        if (variant := condition if unseen else self._check.variant_excluding(condition, row)) is None:
            return True
        capabilities = self._check.asked.capabilities
        probe, selection = self._variant_probe(condition, variant, selection, sorts, skip)
        if (page := await self._check.source.probe(*probe)) is None:
            return None
        in_doubt = self._check.is_in_doubt(condition)  # then rows contradict a variant as they do it
        if not in_doubt and any(variant.contradicts(selection.decode(raw)) for raw in page.rows):
            return False
        capabilities.applies[condition.shape] = True
        capabilities.count_applies[condition.shape] = unseen or not count or page.count != count
        return True

    async def search_is_applied(self, selection: Selection, complete: bool) -> bool | None:
        """Whether the service searches, and so also in the rows not in hand; None if unknown."""
        capabilities = self._check.asked.capabilities
        proven = complete or not self._check.asked.may_ignore_options or SEARCH in capabilities.count_applies
        if not self._check.search or proven:
            return True
        page = await self._check.search_for_nothing(selection, self._check.search)
        return None if page is None else not page.rows

    @property
    def all_proven(self) -> bool:
        """Whether the service is known to apply each condition, to its rows and to its count."""
        known = self._check.asked.capabilities
        return not self._check.search and all(
            known.count_applies.get(each.shape)
            and (each.operator in ("", "eq") or known.reads_operator.get(each.shape))
            for each in self._check.conditions
        )

    @property
    def count_is_filtered(self) -> bool:
        """False if the inline count was seen to stay the same when a condition changed."""
        return all(self._check.asked.capabilities.count_applies.get(each, True) for each in self._shapes)

    @property
    def _shapes(self) -> list[Shape]:
        return [*(each.shape for each in self._check.conditions), *([SEARCH] if self._check.search else [])]


def _row_at_bound(condition: Condition) -> Row:
    """A stand-in for a row that has not come yet: a variant that lets the bound pass would let most pass."""
    is_bound = condition.operator in ORDERINGS and len(condition.fields[0]) == 1
    return {path_text(condition.fields[0]): condition.values[0].value} if is_bound else {}
