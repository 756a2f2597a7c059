"""The dialect table: how each product's OData differs from the rest, and how the product is recognised.

Code elsewhere reads a trait, such as `model.dialect.deep_update`, and never compares a product's name.
To add a product, add a row to `DIALECTS`. To add a quirk, add a trait whose default is what an unknown
service gets, and set it in the rows that differ.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from lxml.etree import _Element


class RecognisableDocument(Protocol):
    """The parts of a `$metadata` document by which its product is recognised."""

    root: "_Element"
    namespaces: set[str]  # of its schemas
    aliases: dict[str, str]  # alias -> namespace, also of the vocabularies that it includes
    schemas: "list[_Element]"
    containers: "list[_Element]"  # at least one


@dataclass(frozen=True, slots=True)
class Dialect:
    """One product's traits. The defaults are what Spile assumes of a service that it does not recognise."""

    name: str
    """Stored with a cached model, and shown as `vendor` by `--print-model`."""
    recognises: Callable[[RecognisableDocument], bool]
    """Whether a `$metadata` document is this product's."""

    # Metadata
    v2_searchable_by_default: bool = False
    """A V2 set takes free-text search although it has no `sap:searchable`."""
    v4_searchable_by_default: bool = True
    """A V4 set takes `$search` unless an annotation says otherwise."""
    keyless_sets_are_analytical: bool = False
    """A set with no key totals its measures over the selected fields, as V2's analytical sets do."""
    framework_names: re.Pattern[str] | None = None
    """The names of further sets and navigations that belong to the framework and hold no business data."""
    undeclared_draft_actions: tuple[str, ...] = ()
    """Actions that are steps of the draft cycle although the draft annotation may not name them."""
    declares_compositions: bool = False
    """Only declared compositions own their rows. Otherwise so does a list whose key extends its parent's."""
    foreign_keys_by_name: bool = False
    """With no referential constraint, a navigation's foreign keys are the fields named `navigation_key`."""

    # Values
    plain_base64: bool = False
    """A body carries a binary in plain base64, where V4 prescribes the URL alphabet."""
    v2_whole_seconds_by_default: bool = False
    """In V2, as in V4, a time with no declared precision takes no fraction of a second."""
    pads_numeric_strings: bool = False
    """A string of digits may be stored with leading zeros, although its field is not marked so."""
    unscaled_decimals_are_doubles: bool = False
    """A decimal with no scale may be stored as a double, and come back with that type's rounding error."""
    amounts_in_three_currencies: bool = False
    """An amount is in the local currency, its twin `…FC` in the document's, and `…SC` in the system's."""

    # Filters
    in_operator: bool = False
    """A V4 service takes `in` although it declares version 4.0."""
    compares_text_exactly: bool = False
    """`eq` tells upper from lower case, which elsewhere depends on the database."""
    v2_any_operator: bool = False
    """A V2 filter can ask whether any row of a list meets a condition."""
    all_accepts_unknown: bool = False
    """`all` passes a member for which a null makes the condition unknown, so `not any` is sent instead."""
    v2_null_is_initial_value: bool = True
    """In V2, `eq null` may match a field's initial value, such as zero."""
    non_finite_literals: bool = True
    """A filter may hold `INF`, `-INF` and `NaN`."""
    v2_suffix_after_exponent: bool = True
    """In V2, a number such as `1e300` takes its type's letter, as one with no exponent does."""
    hand_coded_filters: bool = True
    """The code behind a set may read only one value of a list or range, and take it for `eq`."""
    v2_ranges_are_inclusive: bool = False
    """In V2, two bounds on a field become one range only if they are `ge` and `le`."""

    # Reads
    v4_applies_all_options: bool = False
    """The runtime applies every V4 query option itself, so none can be silently ignored."""
    usual_page_limit: int | None = None
    """The most rows that a page has unless the service is set up otherwise."""
    some_sets_refuse_top: bool = False
    """Some sets answer 501 to `$top` without naming it, so that is the first option to do without."""
    filter_to_include_drafts: str = ""
    """The filter without which a list has no drafts."""
    effective_start_keys: re.Pattern[str] | None = None
    """A set with such a key field has a row for each period, and lists today's unless it is sent dates."""
    matched_in_any_period: tuple[str, ...] = ()
    """A filter on these fields of such a set finds a record if any of its periods matches."""
    lists_only_active: tuple[str, ...] = ()
    """Sets of users that leave out inactive ones unless the filter names `status`."""
    v2_search_option: str = "search"
    """The query option for free-text search in V2."""
    search_takes_several_terms: bool = True
    """Free-text search finds the rows that have every one of several terms."""
    search_covers_to_many: bool = True
    """Free-text search may match on the rows behind a to-many navigation."""
    tolower_function: bool = True
    """Filters may take `tolower()`, so it is worth trying."""
    functions_only_read: bool = False
    """A function changes nothing, whatever its name says."""

    # Totals
    exact_decimal_totals: bool = False
    """`$apply` adds decimals exactly, with no detour through doubles."""
    groups_by_foreign_key: bool = False
    """`$apply` reads `currency/code` from the foreign key `currency_code`, even if there is no such row."""

    # Writes
    tunnels_merge: bool = False
    """A V2 update is sent as a POST with `X-HTTP-Method: MERGE`."""
    merges_lines: bool = False
    """An update merges a list of complex values into the stored one, unless a header says to replace it."""
    line_keys: tuple[str, ...] = ()
    """The fields by which it knows a line of such a list. The first that tells the lines apart counts."""
    upsert_function: bool = False
    """A set that can only be upserted is written through the service's `upsert` function."""
    deep_update: bool = False
    """One request can update a row and its children."""
    deep_insert_of_associations: bool = True
    """A create can also create rows that the new row does not own."""
    single_child_needs_parent: bool = False
    """The child of a to-one composition is created, and in V4 deleted, only in a request to its parent."""
    parent_overrides_child_restrictions: bool = False
    """A write through the parent may change children whose own set is not updatable or deletable."""
    links_only_by_foreign_key: bool = False
    """A navigation is set only through its foreign key fields, never with a link or `@odata.bind`."""
    client_assigns_uuid_keys: bool = False
    """A body cannot refer to an earlier change of its batch as `$1`, but the client may choose a UUID key."""
    media_is_a_field: bool = False
    """A media entity's content is one of its fields. Otherwise a POST of the content creates the row."""
    v2_create_returns_stored_row: bool = False
    """The response to a V2 create is the row as stored, so it need not be read back."""
    create_may_skip_draft: bool = False
    """A POST makes a draft for certain only if it says `IsActiveEntity: false`."""
    logs_failed_requests: bool = False
    """Administrators watch a log of failed requests, so none is sent to see where a batch stops."""
    localized_fields: bool = False
    """A field that the `localized` navigation also has is read translated, but written untranslated."""


def _is_successfactors(document: RecognisableDocument) -> bool:
    return (
        "http://www.successfactors.com/edm/sap" in document.containers[0].nsmap.values()
        or "SFOData" in document.namespaces
    )


def _is_abap(document: RecognisableDocument) -> bool:
    sap = "{http://www.sap.com/Protocols/SAPData}"
    return (
        any(name.startswith("com.sap.gateway.") for name in document.namespaces)
        or any(alias.startswith("SAP__") for alias in document.aliases)
        or any(schema.get(f"{sap}schema-version") for schema in document.schemas)
        or any(member.get(f"{sap}content-version") for member in document.containers[0])
    )


def _is_business_one(document: RecognisableDocument) -> bool:
    return "SAPB1" in document.namespaces


def _is_cloud_for_customer(document: RecognisableDocument) -> bool:
    return "http://www.sap.com/Protocols/C4CData" in document.containers[0].nsmap.values() or any(
        name.startswith(("c4codata", "http://sap.com/xi/")) for name in document.namespaces
    )


def _is_integration_suite(document: RecognisableDocument) -> bool:
    return "com.sap.hci.api" in document.namespaces


def _has_cds_container(document: RecognisableDocument) -> bool:
    """The CDS compiler, which CAP and Datasphere both use, gives every container this name."""
    return document.containers[0].get("Name") == "EntityContainer"


def _is_datasphere(document: RecognisableDocument) -> bool:
    """Datasphere's views and analytic models each have a fixed namespace, and the models have no key."""
    schema = document.schemas[0]
    return _has_cds_container(document) and (
        not document.namespaces.isdisjoint(("StandaloneService", "InaApplicationService"))
        or (
            schema.find("{*}EntityType/{*}Key") is None
            and schema.find(".//{*}Annotation[@Term='Analytics.measure']") is not None
        )
    )


def _is_cap(document: RecognisableDocument) -> bool:
    """Newer compilers sign the schema. An older one's document is known by all its traits together."""
    container = document.containers[0]
    schema = next(container.iterancestors())
    if schema.find("{*}Annotation//{*}PropertyValue[@String='https://cap.cloud.sap']") is not None:
        return _has_cds_container(document)
    namespace, types = schema.get("Namespace"), ("{*}EntityType", "{*}ComplexType")
    references = document.root.iterfind("{*}Reference")
    return (
        _has_cds_container(document)
        and schema.get("Alias") is None
        and next(container.itersiblings(*types, preceding=True), None) is None
        and any(".github.io/odata-vocabularies/" in each.get("Uri", "") for each in references)
        and all(_is_named_as_its_type(each, namespace) for each in container.iterfind("{*}EntitySet"))
    )


def _is_named_as_its_type(entity_set: "_Element", namespace: str | None) -> bool:
    """A view with parameters has the types `…Parameters` and `…Type`, and in V2 also a set `…Set`."""
    name = f"{namespace}.{entity_set.get('Name')}"
    return entity_set.get("EntityType") in (name, f"{name}Parameters", f"{name.removesuffix('Set')}Type")


# The first row that recognises a document is its dialect, so a row with weaker signs comes later.
DIALECTS = (
    Dialect(
        "successfactors",
        _is_successfactors,
        framework_names=re.compile(r".+FieldControls(Nav)?"),
        declares_compositions=True,
        v2_any_operator=True,
        hand_coded_filters=False,
        effective_start_keys=re.compile(r"startDate|(\w+_|mdfSystem)?[eE]ffectiveStartDate"),
        matched_in_any_period=("lastModifiedDateTime", "lastModifiedOn"),
        lists_only_active=("User",),
        tunnels_merge=True,
        upsert_function=True,
    ),
    Dialect(
        "business-one",  # its Service Layer
        _is_business_one,
        amounts_in_three_currencies=True,
        hand_coded_filters=False,
        merges_lines=True,
        line_keys=(
            *("LineNum", "LineNumber", "LineId", "LineID", "Line_ID", "RowNumber", "RowNo", "RowNum"),
            *("InternalCode", "InternalKey", "PriceList", "WarehouseCode"),
        ),
    ),
    Dialect(
        "datasphere",
        _is_datasphere,
        v4_searchable_by_default=False,
        keyless_sets_are_analytical=True,
        hand_coded_filters=False,
        tolower_function=False,
    ),
    Dialect(
        "cloud-for-customer",  # and Business ByDesign, which has the same framework
        _is_cloud_for_customer,
        v2_searchable_by_default=True,
        hand_coded_filters=False,
        v2_search_option="$search",
        tolower_function=False,
    ),
    Dialect("integration-suite", _is_integration_suite, some_sets_refuse_top=True),
    Dialect(
        "abap",  # SAP Gateway and RAP
        _is_abap,
        undeclared_draft_actions=("Resume",),  # in older releases of RAP
        pads_numeric_strings=True,
        compares_text_exactly=True,
        v2_ranges_are_inclusive=True,
        search_covers_to_many=False,
        exact_decimal_totals=True,
        logs_failed_requests=True,
    ),
    Dialect(
        "cap",
        _is_cap,
        v2_searchable_by_default=True,
        declares_compositions=True,
        foreign_keys_by_name=True,  # its V2 metadata has no constraint for a target with drafts
        plain_base64=True,
        v2_whole_seconds_by_default=True,  # the V2 adapter hands precision on as it is in V4
        unscaled_decimals_are_doubles=True,  # on SQLite
        in_operator=True,
        compares_text_exactly=True,
        all_accepts_unknown=True,
        non_finite_literals=False,
        v2_suffix_after_exponent=False,
        v2_null_is_initial_value=False,
        hand_coded_filters=False,
        v4_applies_all_options=True,
        usual_page_limit=1000,
        # The only condition that it takes for this. A draft is listed in place of its active row.
        filter_to_include_drafts="IsActiveEntity eq false or SiblingEntity/IsActiveEntity eq null",
        # It takes the first term alone or all as one phrase, by database and OData version.
        search_takes_several_terms=False,
        functions_only_read=True,
        groups_by_foreign_key=True,
        deep_update=True,
        deep_insert_of_associations=False,
        single_child_needs_parent=True,
        parent_overrides_child_restrictions=True,
        links_only_by_foreign_key=True,
        client_assigns_uuid_keys=True,
        media_is_a_field=True,
        v2_create_returns_stored_row=True,
        create_may_skip_draft=True,  # depending on its configuration
        localized_fields=True,
    ),
    Dialect("", lambda document: True),  # any other service
)
DIALECTS_BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def recognise_dialect(document: RecognisableDocument) -> Dialect:
    """Return the dialect of a `$metadata` document."""
    return next(dialect for dialect in DIALECTS if dialect.recognises(document))
