"""An entity set's filter restrictions: required fields, and the operators allowed on a field."""

from itertools import product

from spile.odata.filter.tree import TRUE, Apply, Field, Literal, Node, fields_in, filter_error, terms_of
from spile.odata.paths import Scope, path_text

_ALLOWED = {
    "single-value": ([["eq"]], "one eq"),
    "multi-value": ([["eq"], ["in"]], "eq or in"),
    "interval": ([["eq"], ["ge"], ["le"], ["ge", "le"]], "one eq, or a range of ge and le"),
}
# V4's SingleRange may also be open at either end.
_RANGES = [sorted(filter(None, each)) for each in product(("", "ge", "gt"), ("", "le", "lt"))]
_ALLOWED_IN_V4 = _ALLOWED | {"interval": ([["eq"], *_RANGES], "one eq, or one lower and one upper bound")}


def check(scope: Scope, node: Node) -> None:
    """Raise unless a checked filter meets the set's restrictions."""
    entity_set = scope.entity_set
    if not (entity_set.required_in_filter or entity_set.requires_filter or entity_set.filter_restrictions):
        return
    uses: dict[str, list[Node]] = {}
    for condition in terms_of("and", node):
        for name in {path_text(field.path) for field in fields_in(condition)}:
            uses.setdefault(name, []).append(condition)
    if missing := [name for name in entity_set.required_in_filter if name not in uses]:
        message = f"{entity_set.name} can only be read with a filter on {' and '.join(missing)}."
        raise filter_error(0, message, target="filter", valid_options=missing)
    if entity_set.requires_filter and node == TRUE:
        raise filter_error(0, f"{entity_set.name} can only be read with a filter.", target="filter")
    for name, restriction in entity_set.filter_restrictions.items():
        allowed, description = (_ALLOWED_IN_V4 if scope.model.version == 4 else _ALLOWED)[restriction]
        if name in uses and sorted(map(_operator_of, uses[name])) not in allowed:
            message = (
                f"{entity_set.name} can be filtered by {name} only with {description}, "
                "joined to the rest by and."
            )
            raise filter_error(0, message, target=name)


def _operator_of(condition: Node) -> str:
    match condition:
        case Apply(name, (Field(), Literal(), *_)):
            return name
        case Apply("or", terms) if len(set(fields_in(condition))) == 1:
            return "in" if {_operator_of(term) for term in terms} <= {"eq", "in"} else ""
    return ""
