"""The fields and navigations that a read selects: parsing them, `$select` and `$expand`, decoding rows."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from spile.errors import SpileError
from spile.odata import edm
from spile.odata.model import EntitySet, Model, Navigation, Operation, Property, StructuredType
from spile.odata.paths import Path, PathStep, Scope, path_text, resolve
from spile.odata.responses.payload import RawRow, raw_result, unreadable_response
from spile.util.text import split_top_level

MAX_EXPAND_DEPTH = 5
MAX_PATHS = 2000
# Proxies refuse long request lines. Past this all fields are fetched, and the rest dropped here.
_MAX_SELECT_LENGTH = 3000
_MAX_FACTS = 100
_FEW_EXTRAS = 4
_WITH_OPTIONS = re.compile(r"([^(]+)\((.*)\)", re.DOTALL)
_DYNAMIC_NAME = re.compile(r"(?!__)\w+")

Decode = Callable[[Any], Any]
Fact = TypeVar("Fact")


class Selection:
    """The selected members of one level of a read: the root, a navigation or a complex value.

    The service always sends a complex value whole.
    """

    def __init__(self, scope: Scope, step: PathStep | None = None, above: "Selection | None" = None) -> None:
        self.scope = scope
        self.step = step  # that leads here from the level above
        self.members: dict[str, PathStep] = {}
        self.children: dict[str, Selection] = {}
        self.all_fields = False  # every field, also those of derived and open types
        self.has_named_fields = False  # some field of this level was asked for by name
        self._facts: dict[Hashable, Any] = above._facts if above else {}  # of all levels

    def fact(self, name: Hashable, work_out: Callable[[], Fact]) -> Fact:
        """Return what follows from this selection alone. It is worked out once, so do not change it."""
        if (found := self._facts.get((self, name))) is None:
            if len(self._facts) >= _MAX_FACTS:
                self._facts.clear()
            found = self._facts[self, name] = work_out()
        return found

    def add(self, path: Path) -> "Selection":
        """Add a path, and return the last level on it."""
        self._facts.clear()
        level = self
        for step in path:
            name = step.member.name
            level.members.setdefault(name, step)
            if step.structured:
                level = level.children.get(name) or level.children.setdefault(
                    name, Selection(step.inner(), step, level)
                )
        return level

    def add_fields(self, fields: Iterable[Property], derived: Iterable[PathStep] = ()) -> None:
        """Add plain and complex fields, ahead of the navigations that are already selected."""
        self._facts.clear()
        before, self.members = self.members, {}
        for step in (*(PathStep(self.scope, field) for field in fields), *derived):
            # A complex type may hold itself; its levels are then built as deep as a value goes.
            if step.structured and self.scope.prefix.count("/") < MAX_EXPAND_DEPTH:
                self.add((step,)).add_all_fields()
            else:
                self.members[step.member.name] = step
        self.members |= before

    def add_all_fields(self) -> None:
        if not self.all_fields:
            self.all_fields = True
            derived = self.scope.derived_steps().values()
            self.add_fields(plain_fields(self.scope), (step for step in derived if _is_data(step.member)))

    @property
    def _derived_types(self) -> list[StructuredType]:
        return self.scope.model.derived_types(self.scope.type.name)

    def with_paths(self, paths: Iterable[Path]) -> "Selection":
        """Return a selection that also has `paths`, which is this one if it has them all."""
        if not (missing := [path for path in paths if not self.contains(path)]):
            return self

        def widen() -> Selection:
            wider = self._copy()
            for path in missing:
                wider.add(path)
            return wider

        return self.fact(("with", *map(path_text, missing)), widen)

    def contains(self, path: Path) -> bool:
        name = path[0].member.name
        return name in self.members and (len(path) == 1 or self.children[name].contains(path[1:]))

    def _copy(self, above: "Selection | None" = None) -> "Selection":
        copy = Selection(self.scope, self.step, above)
        copy.members, copy.all_fields, copy.has_named_fields = (
            dict(self.members),
            self.all_fields,
            self.has_named_fields,
        )
        copy.children = {name: child._copy(copy) for name, child in self.children.items()}
        return copy

    def levels(self) -> Iterator["Selection"]:
        """Yield this level and all below it."""
        yield self
        for child in self.children.values():
            yield from child.levels()

    def steps(self) -> list[PathStep]:
        """Return the selected members of all levels."""
        return [step for level in self.levels() for step in level.members.values()]

    @property
    def is_navigation(self) -> bool:
        return self.step is not None and isinstance(self.step.member, Navigation)

    def _navigations(self) -> Iterator[tuple[str, "Selection"]]:
        """Yield the expanded navigations of this entity, including those within its complex values."""
        for child in self.children.values():
            assert child.step is not None
            if child.is_navigation:
                yield child.step.segment, child
            else:
                yield from ((f"{child.step.segment}/{name}", each) for name, each in child._navigations())

    def _selected(self) -> list[str] | None:
        """Return the names for `$select`, or None when the option is better left out."""
        row_type = self.scope.type
        if self.all_fields and (not row_type.withheld or row_type.open or self._derived_types):
            return None
        steps = [step for step in self.members.values() if isinstance(step.member, Property)]
        if any(step.casts for step in steps):
            return None
        # A withheld key is never decoded, but it tells one row from the next while paging.
        withheld_keys = [
            name for name in row_type.keys if name in row_type.withheld and row_type.semantics != "aggregate"
        ]
        return [step.member.name for step in steps] + withheld_keys or list(row_type.keys) or None

    def query_options(self) -> dict[str, str]:
        """Return `$select` and `$expand` for the service's version."""
        return dict(self.fact("options", self._query_options))

    def _query_options(self) -> dict[str, str]:
        selected, expanded = self._v4_options() if self.scope.model.version == 4 else self._v2_options()
        options = {"$select": ",".join(selected), "$expand": ",".join(expanded)}
        if len(options["$select"]) > _MAX_SELECT_LENGTH and self.scope.type.semantics != "aggregate":
            del options["$select"]
        return {name: value for name, value in options.items() if value}

    def _v4_options(self) -> tuple[list[str], list[str]]:
        expanded = []
        for name, child in self._navigations():
            inner = ";".join(map("=".join, child.query_options().items()))
            expanded.append(f"{name}({inner})" if inner else name)
        return self._selected() or [], expanded

    def _v2_options(self) -> tuple[list[str], list[str]]:
        own, below, expanded, narrowed = self._selected(), [], [], False
        for name, child in self._navigations():
            selected, deeper = child._v2_options()
            narrowed |= bool(selected)
            below += [f"{name}/{each}" for each in selected] or [name]
            expanded += [name, *(f"{name}/{each}" for each in deeper)]
        if own is None and not narrowed:
            return [], expanded
        return (own or ["*"]) + below, expanded

    def _decoder(self, name: str, step: PathStep) -> Decode | None:
        """The decoder of a member; None if its wire values are canonical already."""
        model, member = self.scope.model, step.member
        decode: Decode | None
        if name in self.children:
            decode = self.children[name]._decode_nested
        elif step.structured:
            return lambda value: decode_value(model, member, "", value)
        elif isinstance(member, Property) and edm.family(model, member) != "untyped":
            decode = edm.decoder(model, member)
        else:
            return lambda value: _decode_untyped(model, value)
        return _list_decoder(decode) if member.collection else decode

    def _decode_nested(self, raw: Any) -> dict[str, Any] | None:
        if not isinstance(raw, dict):
            raise unreadable_response(f"{self.scope.entity_set.name} holds a plain value where fields belong")
        if "__deferred" in raw:
            raise _not_expanded_error()
        return self.decode(raw)

    @cached_property
    def decode(self) -> Callable[[RawRow], dict[str, Any]]:
        """The function that gives a row's selected fields as canonical values, without those not sent."""
        names, width = dict.fromkeys(self.members), len(self.members)
        decoders = [
            (name, each) for name, step in self.members.items() if (each := self._decoder(name, step))
        ]
        is_open = self.all_fields and self.scope.type.open

        def decode(raw: RawRow) -> dict[str, Any]:
            # Most rows hold all that was selected and little else, and merging is quicker than picking.
            if len(raw) <= width + _FEW_EXTRAS and len(row := names | raw) == len(raw):
                while len(row) > width:
                    row.popitem()
            else:
                row = {name: raw[name] for name in names if name in raw}
            for name, decoder in decoders:
                if (value := row.get(name)) is not None:
                    row[name] = decoder(value)
            if is_open:
                dynamic = {name: raw[name] for name in raw if self.is_dynamic(name)}
                row |= _decode_untyped(self.scope.model, dynamic)
            return row

        return decode

    def is_dynamic(self, name: str) -> bool:
        """Whether a row's field is one that only an open type can have."""
        return name not in self._declared

    @cached_property
    def _declared(self) -> set[str]:
        kinds = (self.scope.type, *self._derived_types)
        return {name for each in kinds for name in (*each.properties, *each.navigations, *each.withheld)}

    def truncated_expands(self, raw_rows: Sequence[RawRow]) -> Iterator[str]:
        """Yield the paths of the expanded lists of which the service sent only a first page."""
        for name, child in self.children.items():
            values = [value for raw in raw_rows if raw and (value := raw.get(name))]
            if any(isinstance(each, dict) and each.get("__next") for each in values) or any(
                f"{name}@odata.nextLink" in raw for raw in raw_rows if raw
            ):
                yield name
            if child.children:
                many = child.step is not None and child.step.member.collection
                inner = [row for value in values for row in _items(value)] if many else values
                yield from (f"{name}/{deeper}" for deeper in child.truncated_expands(inner))


def _not_expanded_error() -> SpileError:
    message = "The service ignored an expand. Use query_entity with key and navigation for those rows."
    return SpileError("unsupported", message, target="expand")


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        if "__deferred" in value:
            raise _not_expanded_error()
        value = value.get("results")
    if not isinstance(value, list):
        raise unreadable_response("a single value stands where a list belongs")
    return value


def _list_decoder(decode: Decode | None) -> Decode:
    return lambda value: [decode(item) if decode and item is not None else item for item in _items(value)]


def _decode_untyped(model: Model, value: Any) -> Any:
    """Return an untyped value without protocol annotations and members that have a redacted name."""
    if isinstance(value, list):
        return [_decode_untyped(model, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _decode_untyped(model, inner)
        for name, inner in value.items()
        if _DYNAMIC_NAME.fullmatch(name) and not model.withholds(name) and name not in model.hidden_names
        if not (isinstance(inner, dict) and "__deferred" in inner)
    }


def _is_data(field: Property | Navigation) -> bool:
    return (
        isinstance(field, Property)
        and field.readable
        and not field.bookkeeping
        and field.type != "Edm.Stream"
    )


def plain_fields(scope: Scope) -> list[Property]:
    """Return the readable business fields: no streams, and none of the framework's own."""
    return [field for field in scope.type.properties.values() if _is_data(field)]


def decode_value(model: Model, declaration: Property | Navigation, entity_set: str, value: Any) -> Any:
    """Decode a value that is not a row of a read, such as a function's result."""
    name = declaration.name or "value"
    if declaration.type in model.types:
        level = Selection(
            Scope(
                model,
                model.sets.get(entity_set) or EntitySet(name, declaration.type),
                model.types[declaration.type],
            )
        )
        level.add_all_fields()
        return (_list_decoder(level._decode_nested) if declaration.collection else level._decode_nested)(
            value
        )
    holder = StructuredType("")
    scope = Scope(model, EntitySet(name, ""), holder)
    decode = Selection(scope)._decoder(name, PathStep(scope, declaration))
    return decode(value) if decode else value


def decode_result(model: Model, operation: Operation, body: bytes) -> Any:
    """Decode an operation's result, projected through the model like any row."""
    return decode_first_page(model, operation, body)[0]


def decode_first_page(model: Model, operation: Operation, body: bytes) -> tuple[Any, str | None]:
    """The same as `decode_result`, with the link to the rest of a list."""
    result, next_link = raw_result(model, operation, body)
    if result is None or operation.returns is None:
        return None, None
    return decode_value(model, operation.returns, operation.entity_set, result), next_link


def select(
    scope: Scope,
    select: Sequence[str] = (),
    expand: Sequence[str] = (),
    fill: Callable[[Selection], None] = Selection.add_all_fields,
) -> Selection:
    """Read the `select` and `expand` arguments. `fill` chooses the fields of a level that names none."""
    if len(select) + len(expand) > MAX_PATHS:
        raise SpileError("too_large", f"select and expand may name at most {MAX_PATHS} paths.")
    root = Selection(scope)
    unnamed: dict[Selection, None] = {} if select else {root: None}
    for text in select:
        _add_select(root, text, unnamed)
    for text in expand:
        _add_expand(root, text, unnamed)
    for level in unnamed:
        if level.has_named_fields:
            continue
        if level.is_navigation or level is root:
            fill(level)
        else:
            level.add_all_fields()
    return root


def _resolve_checked(root: Selection, text: str, depth: int = 0) -> Path:
    path = resolve(root.scope, text, Scope.step_including_derived)
    navigations = [step for step in path if isinstance(step.member, Navigation)]
    if depth + len(navigations) > MAX_EXPAND_DEPTH:
        raise SpileError("too_large", f"An expand may go {MAX_EXPAND_DEPTH} navigations deep.", target=text)
    for step in navigations:
        if step.field in step.scope.entity_set.non_expandable:
            message = f"The service does not expand {step.field}. Use query_entity with key and navigation."
            raise SpileError("unsupported", message, target=text)
    if path[-1].member.type == "Edm.Stream":
        message = f"{path[-1].field} is a file; get_entity reads it as an attachment."
        raise SpileError("invalid_argument", message, target=text)
    return path


def _add_select(root: Selection, text: str, unnamed: dict[Selection, None]) -> None:
    if text == "*" or text.endswith("/*"):
        path = _resolve_checked(root, text[:-2]) if text != "*" else ()
        if path:
            path[-1].inner()
        level = root.add(path)
        level.add_all_fields()
        level.has_named_fields = True
        return
    path = _resolve_checked(root, text)
    level = root.add(path)
    if not path[-1].structured:
        level.has_named_fields = True
    elif level.is_navigation:
        unnamed[level] = None
    else:
        level.add_all_fields()


def _add_expand(root: Selection, text: str, unnamed: dict[Selection, None], depth: int = 0) -> None:
    found = _WITH_OPTIONS.fullmatch(text)
    path = _resolve_checked(root, found[1] if found else text, depth)
    if not any(isinstance(step.member, Navigation) for step in path):
        raise SpileError(
            "invalid_argument",
            f"{path[-1].field} is a field, not a navigation; name it in select.",
            target="expand",
            valid_options=[
                name for name, each in root.scope.type.navigations.items() if not each.bookkeeping
            ],
        )
    level = root.add(path)
    level.has_named_fields |= not path[-1].structured
    unnamed |= {root.add(path[:end]): None for end, step in enumerate(path, 1) if step.structured}
    for option in split_top_level(found[2], ";") if found else ():
        name, _, value = option.partition("=")
        name = name.strip().lower().removeprefix("$")
        if name not in ("select", "expand"):
            message = "An expand takes only $select and $expand. To filter, sort or page children, use "
            raise SpileError(
                "unsupported", f"{message}query_entity with key and navigation.", target="expand"
            )
        for inner in split_top_level(value):
            if name == "select":
                _add_select(level, inner, unnamed)
            else:
                _add_expand(level, inner, unnamed, depth + len(path))
