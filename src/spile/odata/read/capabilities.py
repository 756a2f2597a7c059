"""What Spile has learnt about an entity set from the service's answers, and the cache that keeps it.

Metadata does not say whether a service ignores an option, and a page that fits proves little about the rows
that are not in it. What is cached only saves probes: every page is still held against its request.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

Shape = Hashable  # a condition without its values, from `filter.variants.shape`; or `SEARCH`
Order = Hashable  # the fields of a sort order, from `source.order_option`
RequestPart = Hashable  # an option such as "$top", "key order", an `Order`, or ("$filter", `Shape`)
ApplyShape = tuple[frozenset[str], frozenset[str]]  # the filtered fields and the columns of an `$apply`
ListHash = int  # the hash of a list's address and conditions

SEARCH: Shape = "search"
_MAX_SETS = 5000
_TTL_SECONDS = 24 * 3600  # a service can be fixed with no change to its metadata


@dataclass(slots=True)
class Capabilities:
    """What one entity set was seen to do. None, or a missing key, means that nothing has shown it yet."""

    # Requests
    accepts: dict[RequestPart, bool] = field(default_factory=dict)
    """Whether the service answers a request that has this part, rather than refusing it."""
    refused_probes: set[Hashable] = field(default_factory=set)
    """The names of the probes that it has refused. They are not sent again, as each may cause a dump."""
    first_uses: set[Hashable] = field(default_factory=set)
    """The proofs that have had their one chance to be sent ahead, beside a first page."""
    refused_filter_lengths: set[int] = field(default_factory=set)
    """The limits on a filter's length that have proved too high for its URLs."""

    # Conditions
    applies: dict[Shape, bool] = field(default_factory=dict)
    """Whether it applies such a condition to its rows, rather than ignoring it."""
    reads_operator: dict[Shape, bool] = field(default_factory=dict)
    """Whether it reads such a list, range or `ne` as meant, rather than as `eq` with one value."""
    searches: bool = False
    """True once a search for nonsense has found nothing, which proves that it searches."""
    takes_tolower: bool = True
    """False once a search has failed with `tolower()` and worked without it."""

    # Order
    sorts_by: set[Order] = field(default_factory=set)
    """The orders that it is proven to apply."""
    all_rows_tie: dict[tuple[Order, int], bool] = field(default_factory=dict)
    """Whether all rows are alike in an order's fields, by the hash of the filter. Any order is right then."""

    # Paging
    skips: bool | None = None
    """Whether it applies `$skip`, rather than ignoring it."""
    first_rows: set[tuple[str | None, int]] = field(default_factory=set)
    """The `$orderby` and the hash of each row that began a list. No later page should begin with one."""
    parts_join: bool = True
    """False once a part of a long page was refused, or did not start where it was asked to."""

    # Counts
    has_count_path: bool = True
    """False once `/$count` has proved to be missing."""
    counts_beyond_page: bool = True
    """False once its inline count has proved to cover only the rows of the page."""
    count_applies: dict[Shape, bool] = field(default_factory=dict)
    """Whether its inline count heeds such a condition."""
    counts_past: int = 0
    """The highest of the usual limits on a count that one of its counts has exceeded."""
    count_limits: set[int] = field(default_factory=set)
    """The numbers at which its count has stopped although more rows came."""
    exact_counts: set[tuple[ListHash, int]] = field(default_factory=set)
    """The counts that look like a limit, but at which their list was proven to end."""
    unfiltered_counts: set[tuple[str, int]] = field(default_factory=set)
    """The counts of all rows, each with its address. A filter that gives the same may be ignored."""
    counts_like_unfiltered: set[tuple[ListHash, int]] = field(default_factory=set)
    """The filtered counts that equalled one of those, and have been questioned for it."""
    count_magnitudes: set[tuple[ListHash, int]] = field(default_factory=set)
    """The bit lengths that a filtered list's count has had, against which a leap shows."""

    # Totals
    has_apply: bool | None = None
    """Whether `$apply` works at all."""
    apply_works: dict[ApplyShape, bool] = field(default_factory=dict)
    """Whether such an `$apply` works. One may fail for a computed field where others do not."""
    plausible_totals: set[ApplyShape] = field(default_factory=set)
    """The `$apply` requests whose totals have passed the check for plausibility."""
    sums: dict[str, bool] = field(default_factory=dict)
    """Whether an analytical set sums this measure, rather than aggregating it in another way."""

    # Sizes, which only decide what is sent side by side and what waits
    page_limit: int | None = None
    """The length at which it cuts a page short, or 0 if it sent a long page whole."""
    list_sizes: dict[Hashable, int] = field(default_factory=dict)
    """How many rows the last list of each kind had."""
    small_lists: set[str] = field(default_factory=set)
    """The addresses whose rows SQL last read whole, with only a small part of `max_scan_rows`."""

    def is_first_use(self, proof: Hashable) -> bool:
        """True the first time that it is asked about a proof, and False from then on."""
        is_first = proof not in self.first_uses
        self.first_uses.add(proof)
        return is_first

    def assuming_refused(self, parts: Iterable[RequestPart]) -> "Capabilities":
        """A copy for one trial request without these parts. Its failure is not remembered."""
        accepts = self.accepts | dict.fromkeys(parts, False)
        return replace(self, accepts=accepts, refused_probes=set(self.refused_probes))


class CapabilityCache:
    """A cache of the capabilities of each entity set."""

    def __init__(self) -> None:
        self._sets: TTLCache[tuple[str, str, str], Capabilities] = TTLCache(_MAX_SETS, _TTL_SECONDS)

    def of(self, service: str, entity_set: str, viewer: str = "") -> Capabilities:
        """The set's capabilities per viewer, as one user's rows and rights prove nothing for another."""
        key = service, entity_set, viewer
        if (known := self._sets.get(key)) is None:
            known = self._sets[key] = Capabilities()
        return known
