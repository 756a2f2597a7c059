"""The model of a service: one form for EDMX V2, V3 and V4, with annotations applied.

Types refer to each other by qualified name, so a model has no cycles and can be stored as it is.
Inheritance is resolved: a type lists its base's keys and members too.
The fields' names are keys in the disk cache and in `--print-model json`.
"""

import re
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from spile.odata.dialects import DIALECTS_BY_NAME, Dialect

Version = Literal[2, 4]  # the protocol on the wire; V3 is treated as V2


ACTIVE = "IsActiveEntity"  # the key field that tells a row from its draft
MEDIA = "$value"  # a row's own file, as opposed to that of a stream field


class ValueList(Struct, omit_defaults=True):
    """A reference to the entity set and field that hold a property's allowed codes."""

    entity_set: str = ""  # empty when another service holds the codes
    field: str = ""
    fixed: bool = False


class Property(Struct, omit_defaults=True):
    """A structural field, or a parameter or result of an operation."""

    name: str
    type: str  # `Edm.…`, or the qualified name of a complex, enum or (in operations) entity type
    collection: bool = False
    nullable: bool = True
    max_length: int | None = None
    precision: int | None = None
    scale: int | None = None  # None: variable or not stated
    default: str | None = None
    label: str = ""
    description: str = ""
    filterable: bool = True
    sortable: bool = True
    creatable: bool = True
    updatable: bool = True
    mandatory: bool = False
    sensitive: bool = False
    ui_hidden: bool = False
    bookkeeping: bool = False  # draft administration and message containers, not business data
    date_only: bool = False  # a V2 DateTime that stands for a date
    digits: bool = False  # a string of digits, which SAP pads with zeros
    upper_case: bool = False
    unit: str = ""  # path of the field with its currency or unit
    text: str = ""  # path of the field with its text
    semantics: str = ""  # as `sap:semantics` spells it: `currency-code`, `unit-of-measure`, …
    role: Literal["", "dimension", "measure"] = ""
    codes: dict[str, str] = {}  # allowed value -> its label
    value_list: ValueList | None = None
    readable: bool = True  # SuccessFactors lists fields that it refuses in `$select`


class Navigation(Struct, omit_defaults=True):
    """A navigation property."""

    name: str
    type: str
    collection: bool = False
    nullable: bool = True
    contained: bool = False
    composition: bool = False  # its rows go when the parent does
    partner: str = ""
    constraints: dict[str, str] = {}  # own field -> the target's field
    label: str = ""
    filterable: bool = True
    bookkeeping: bool = False
    sensitive: bool = False

    def as_property(self) -> Property:
        """Return a property of the same type, for code that needs only the type of the value."""
        return Property(self.name, self.type, self.collection)


class StructuredType(Struct, omit_defaults=True):
    """An entity type or a complex type."""

    name: str  # qualified
    is_entity: bool = True
    base: str = ""
    keys: tuple[str, ...] = ()  # a redacted key stays here, and its field is in `withheld`
    properties: dict[str, Property] = {}
    navigations: dict[str, Navigation] = {}
    withheld: dict[str, Property] = {}  # redacted fields; empty in the full model
    open: bool = False
    has_stream: bool = False
    label: str = ""
    description: str = ""
    semantics: str = ""  # `aggregate` or `parameters`
    list_fields: tuple[str, ...] = ()  # what the service's own UI shows in a list, title first
    messages: str = ""  # the field named by `Common.Messages`

    def members(self) -> list[Property | Navigation]:
        return [*self.properties.values(), *self.navigations.values()]

    def attachments(self) -> list[str]:
        """Return the names of a row's files: `$value` and the stream properties."""
        streams = [name for name, each in self.properties.items() if each.type == "Edm.Stream"]
        return [MEDIA, *streams] if self.has_stream else streams


class EnumType(Struct, omit_defaults=True):
    """An enumeration type."""

    name: str
    members: dict[str, int] = {}
    flags: bool = False


class Draft(Struct, omit_defaults=True):
    """The draft actions of an entity set: qualified names in V4, function import names in V2."""

    root: bool = False
    edit: str = ""
    prepare: str = ""
    activate: str = ""
    discard: str = ""
    new: str = ""


class ParameterView(Struct, omit_defaults=True):
    """A view with parameters, whose rows are read at `parameter_set(parameters)/navigation`."""

    parameter_set: str
    navigation: str
    parameters: tuple[Property, ...] = ()


class EntitySet(Struct, omit_defaults=True):
    """An entity set or singleton, with the restrictions that the service declares for it."""

    name: str
    type: str  # of its rows, also for a view with parameters
    singleton: bool = False
    label: str = ""
    description: str = ""
    bindings: dict[str, str] = {}  # navigation path -> entity set
    addressable: bool = True
    creatable: bool = True
    updatable: bool = True
    deletable: bool = True
    upsertable: bool = False
    updatable_path: str = ""
    deletable_path: str = ""
    searchable: bool = False
    # Free-text search may match a redacted field or a hidden set, so it must not reach the service.
    search_withheld: bool = False
    filterable: bool = True
    sortable: bool = True
    pageable: bool = True
    topable: bool = True
    countable: bool = True
    requires_filter: bool = False
    required_in_filter: tuple[str, ...] = ()
    non_filterable: tuple[str, ...] = ()
    non_sortable: tuple[str, ...] = ()
    non_expandable: tuple[str, ...] = ()
    filter_restrictions: dict[str, Literal["single-value", "multi-value", "interval"]] = {}
    apply_supported: bool | None = None  # None: the service does not say
    etag_fields: tuple[str, ...] = ()
    has_etag: bool = False
    etag_withheld: bool = False  # the ETag spells out a redacted field, so no answer may show it
    value_help: bool = False
    draft: Draft | None = None
    view: ParameterView | None = None
    bookkeeping: bool = False  # the framework's own, such as draft administration and export formats
    non_insertable: tuple[str, ...] = ()  # navigations through which no row may be created
    below: "dict[str, EntitySet]" = {}  # what annotations say of contained rows, by navigation

    @property
    def needs_arguments(self) -> bool:
        """Whether the set can be read only with a filter or parameters."""
        return bool(self.view or self.requires_filter or self.required_in_filter)

    def allows(self, op: Literal["create", "update", "delete"]) -> bool:
        """Whether the set takes this operation as a plain request; see also `upsertable`."""
        return {"create": self.creatable, "update": self.updatable, "delete": self.deletable}[op]

    def bindings_below(self, path: str) -> dict[str, str]:
        """Return the navigation bindings that start with `path`, relative to it."""
        prefix = f"{path}/"
        return {k.removeprefix(prefix): v for k, v in self.bindings.items() if k.startswith(prefix)}


class Operation(Struct, omit_defaults=True):
    """One overload of a function or action. A V2 function import that is not a GET is an action."""

    name: str  # an import's name when unbound, else the simple name
    kind: Literal["function", "action"]
    qualified: str = ""
    bound_to: str = ""  # an entity type; in V2 its keys are among the parameters
    bound_to_collection: bool = False
    binding_parameter: str = ""
    parameters: tuple[Property, ...] = ()
    returns: Property | None = None
    entity_set: str = ""  # of the rows it returns, where the service says
    http_method: str = ""  # V2, and GET for a function of any version that is treated as an action
    label: str = ""
    description: str = ""
    critical: bool = False
    available_path: str = ""
    bookkeeping: bool = False  # a step of the draft cycle

    @property
    def bound_to_row(self) -> bool:
        return bool(self.bound_to) and not self.bound_to_collection


class Model(Struct, omit_defaults=True, dict=True):
    """The types, entity sets and operations of one service."""

    version: Version
    odata_version: str  # as the document declares it: 2.0, 3.0, 4.0 or 4.01
    vendor: str = ""  # the name of its dialect; for behaviour, read the traits of `dialect`
    label: str = ""
    description: str = ""
    types: dict[str, StructuredType] = {}
    enums: dict[str, EnumType] = {}
    sets: dict[str, EntitySet] = {}  # singletons too
    operations: tuple[Operation, ...] = ()
    batch_supported: bool = True
    # A regular expression for redacted names, for the fields of open types that no document lists.
    withheld_names: str = ""
    warnings: tuple[str, ...] = ()
    declared: dict[str, int] = {}  # how many of each kind the document has, usable or not
    # Of hidden sets, types and operations. Only for keeping them out of a backend's messages.
    hidden_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.vendor not in DIALECTS_BY_NAME:  # so that a cached model of another dialect counts as absent
            raise ValueError(f"There is no dialect {self.vendor!r}.")

    @cached_property
    def dialect(self) -> Dialect:
        return DIALECTS_BY_NAME[self.vendor]

    @cached_property
    def derived_facts(self) -> dict[Hashable, Any]:
        """A cache for what other modules work out from this model alone. It is not stored."""
        return {}

    def withholds(self, field_name: str) -> bool:
        """Whether a field that no document declares has a redacted name."""
        return bool(self.withheld_names) and re.search(self.withheld_names, field_name) is not None

    def type_of(self, entity_set: EntitySet) -> StructuredType:
        return self.types[entity_set.type]

    def sets_of_type(self, type_name: str) -> list[str]:
        """Return the names of the sets whose rows have exactly this type."""
        return [each.name for each in self.sets.values() if each.type == type_name]

    def type_and_bases(self, type_name: str) -> list[str]:
        """Return the names of a type and its bases, nearest first."""
        names: list[str] = []
        while type_name in self.types and type_name not in names:
            names.append(type_name)
            type_name = self.types[type_name].base
        return names

    def derived_types(self, type_name: str) -> list[StructuredType]:
        """Return the types that inherit from one, directly or not. Call it only on a complete model."""
        return self._derived_by_base.get(type_name, [])

    @cached_property
    def _derived_by_base(self) -> dict[str, list[StructuredType]]:
        derived: dict[str, list[StructuredType]] = {}
        for each in self.types.values():
            for base in self.type_and_bases(each.base):
                derived.setdefault(base, []).append(each)
        return derived

    def navigation_target(self, entity_set: EntitySet, path: str, navigation: Navigation) -> EntitySet:
        """Return the set behind a navigation. Rows with no set get a placeholder named `Parent/path`."""
        if (bound := self.sets.get(entity_set.bindings.get(path, ""))) is not None:
            return bound
        if not navigation.contained and len(set_names := self.sets_of_type(navigation.type)) == 1:
            return self.sets[set_names[0]]
        return replace(
            entity_set.below.get(path) or EntitySet("", navigation.type),
            name=f"{entity_set.name}/{path}",
            bindings=entity_set.bindings_below(path),
            draft=Draft() if ACTIVE in self.types[navigation.type].keys else None,
            search_withheld=True,
        )

    def members_along(self, type_name: str, path: str) -> list[tuple[StructuredType, Property | Navigation]]:
        """Return each member along an exactly spelled path, with its owner; empty if there is none."""
        steps: list[tuple[StructuredType, Property | Navigation]] = []
        for name in path.split("/"):
            if name in self.types:  # a cast to a derived type
                type_name = name
                continue
            owner = self.types.get(type_name)
            if owner is None or (member := owner.properties.get(name) or owner.navigations.get(name)) is None:
                return []
            steps.append((owner, member))
            type_name = member.type
        return steps


def simple_name(qualified: str) -> str:
    """Return a qualified name without its namespace."""
    return qualified.rpartition(".")[2]
