"""The default columns of a wide entity set, shown when a query selects none."""

import re
from collections.abc import Collection, Iterable, Iterator

from spile.odata.model import Property, simple_name
from spile.odata.paths import Scope
from spile.odata.selection import plain_fields
from spile.odata.units import units_of

WIDE_FIELDS = 20
DEFAULT_COLUMNS = 12

_NAME_FACTS = (
    "{subject}fullname .*(full|formatted)name "
    "(card|item|account|product|company|external)?name(defaultvalue)? displayname",
    ".*itemtext ({subject}|item|product|short)?description|memo|subject (job|position)title",
)
# For services with no UI annotations: the facts that people look for in a list, most useful first.
# A fact is shown by one field: the shortest name, in lower case without `_`, that fits its earliest pattern.
_FACTS = (
    # What the row is called
    "doc(ument)?(num|number|no)|number|id",
    *_NAME_FACTS,
    # Who, what, how much and when
    "soldtoparty|cardcode (customer|supplier|vendor|invoicingparty)(id)?|buyerpartyid",
    "(material|product|item)(id|code)|material|product",
    "(total|item)?net(amount|value)|doctotal (total|invoice)?(gross)?amount|total currentaccountbalance",
    "(requested|order|actualdelivery)?quantity quantity(onstock|indays|inentryunit|inbaseunit)",
    "(net|standard|unit)?price(amount)? (avgstd|purchaserequisition)price",
    "overall(sd)?processstatus (doc|document|lifecycle|empl|effective)?status(code)? "
    "(sd)?process(ing)?status (approval|crossplant)status overall.*status",
    "(sales|purchase)?orderdate|doc(ument)?date (posting|reference|hire)date (effective|project)?startdate",
    # Where
    "street(name)?|addressline1 address",
    "housenumber",
    "(postal|zip|post)code",
    "city(name)?",
    "country(code)?",
    # What kind, and whose
    "plant productionplant|supplyingplant",
    "{subject}category {subject}type (card|item|time|doc|document)?type(code)? "
    ".*(order|document|requisition|project)type category",
    "(product|items)?group(code)? materialgroup .*accountgroup {subject}grouping",
    "(requested)?deliverydate|(doc)?duedate (effective|project)?enddate",
    "company(code)?",
    "(sales|purchasing)organization",
    "overall(total)?deliverystatus|deliverystatus overallgoodsmovementstatus|goodsmovementstatus",
    "email(address)?",
    "department",
    "firstname",
    "lastname",
    "(user|employee)id|personidexternal",
    "managerid",
    "(responsible)?costcenter",
    "currency(code)?",
    "base(unit|uom)|(inventory|sales)(unit|uom)",
    "(customer|supplier)?paymentterms",
    "reconciliationaccount",
    "movingaverageprice",
    "valuationclass",
    "mrptype",
    "procurementtype",
    "purchasinggroup",
    "purchaseorderbycustomer|numatcard",
    "shiptoparty",
    "customergroup",
    "(storage)?location",
    "region",
    "phone(1|number)?|businessphone",
    "profitcenter",
    "supplier|mainsupplier",
    # Whether it is in use, and since when
    "ismarkedfor(deletion|archiving)|deletionindicator|isdeleted|cancelled|frozen",
    "({subject}|posting)isblocked .*isblocked.*|paymentblockingreason",
    "searchterm1?",
    "industry",
    "vatregistration",
    "creationdate created(at|on|datetime)",
)
_AUTHOR = re.compile("(created|changed|modified|updated)_?by", re.IGNORECASE)
# Fields that say little in a list, and fill it last.
_TECHNICAL = re.compile(
    r"uuid|guid$|etag|authorization|timezone|\d$|^(additional|mdfsystem|cust_|attachment)|(created|changed|modified)"
    r"(by|on|date|time)|lastchange|lastmodified|creationtime|(fax|phone)number|internetaddress|url$|title$",
    re.IGNORECASE,
)


def default_fields(
    scope: Scope, wanted: Collection[str] = (), count: int = DEFAULT_COLUMNS
) -> list[Property]:
    """All fields of a narrow set; of a wide one the keys, the `wanted` fields and the most useful others."""
    fields = {each.name: each for each in plain_fields(scope)}
    if len(fields) <= WIDE_FIELDS or scope.type.semantics == "aggregate":
        return list(fields.values())
    chosen: set[str] = set()

    def choose(name: str) -> None:
        if name in fields:
            units = units_of((scope.step(name),)).paths
            chosen.update({name, *(unit[0].member.name for unit in units if len(unit) == 1)} & fields.keys())

    for name in (*scope.type.keys, *wanted):
        choose(name)
    for name in _ranked_names(scope):
        if len(chosen) >= count:
            break
        choose(name)
    return [each for name, each in fields.items() if name in chosen]


def name_fields(scope: Scope) -> tuple[str, ...]:
    """The fields by which people know a row, such as a customer's name; none if only its key names it."""
    kind = scope.type
    texts = [
        each
        for each in plain_fields(scope)
        if each.type == "Edm.String" and each.name not in kind.keys and not _AUTHOR.search(each.name)
    ]
    names = {each.name for each in texts}
    declared = (kind.properties[key].text for key in reversed(kind.keys) if key in kind.properties)
    own = re.sub(r"[\W_]|(type|s)$", "", simple_name(kind.name).lower())
    person = tuple(_telling_names(scope, texts, ("firstname", "lastname")))
    candidates = [
        *((each,) for each in declared if each in names),
        *((each,) for each in _telling_names(scope, texts, (f"{_NAME_FACTS[0]} {{subject}}name {own}name",))),
        *([person] if person else ()),
        *((each,) for each in _telling_names(scope, texts, ("title", _NAME_FACTS[1]))),
    ]
    return next(iter(candidates), ())


def _ranked_names(scope: Scope) -> list[str]:
    """The names of a type's fields, the most useful first. It is worked out once for each model."""
    key = "ranked fields", scope.type.name
    if key not in scope.model.derived_facts:
        shown = [
            each
            for each in plain_fields(scope)
            if not each.ui_hidden and not each.collection and each.type != "Edm.Binary"
        ]
        rest = sorted(shown, key=lambda each: (bool(_TECHNICAL.search(each.name)), _is_flag(scope, each)))
        ranked = [
            *scope.type.list_fields,
            *_telling_names(scope, shown, ("{subject}", *_FACTS)),
            *(each.name for each in rest),
        ]
        scope.model.derived_facts[key] = list(dict.fromkeys(ranked))
    names: list[str] = scope.model.derived_facts[key]
    return names


def _is_flag(scope: Scope, field: Property) -> bool:
    enum = scope.model.enums.get(field.type)
    return field.type == "Edm.Boolean" or (enum is not None and len(enum.members) == 2)


def _telling_names(scope: Scope, fields: list[Property], facts: Iterable[str]) -> Iterator[str]:
    """The field for each of these facts that the type has."""
    names = {
        each.name.lower().replace("_", ""): each.name for each in sorted(fields, key=lambda f: len(f.name))
    }
    # S/4HANA names a row's own fields after its key: BusinessPartner, BusinessPartnerCategory.
    subject = re.escape(scope.type.keys[-1].lower().removesuffix("uuid")) if scope.type.keys else ""
    for fact in facts:
        patterns = [each.replace("{subject}", subject) for each in fact.split()]
        matches = (name for each in patterns for plain, name in names.items() if re.fullmatch(each, plain))
        if found := next(matches, None):
            yield found
