"""The arguments of `sap_create_object` as a list of new objects, in the order of their dependencies."""

import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from spile.abap.forms.json_form import MAX_DESCRIPTION_LENGTH, one_line
from spile.abap.forms.new_objects import BindingSettings, NewObject
from spile.abap.objects import (
    BEHAVIOR,
    BINDING,
    CLASS,
    CLASS_INCLUDES,
    GROUP_INCLUDE,
    INCLUDE,
    MAIN,
    MODULE,
    OBJECT_TYPES,
    PACKAGE,
    STRUCTURE,
    group_include,
    is_of_type,
    object_name,
    object_type,
)
from spile.abap.source import canonical_source
from spile.errors import SpileError, invalid_argument, match_name
from spile.tools.abap.context import MAX_OBJECTS
from spile.tools.abap.source_arguments import validate_source
from spile.tools.arguments import Argument, Arguments, parse_arguments
from spile.util import jsonio

OBJECT_FIELDS = (
    Argument("objectName"),
    Argument("objectType"),
    Argument("package"),
    Argument("description"),
    Argument("source", schema={"type": "string"}, description="JSON for DTEL, DOMA, TTYP, MSAG"),
    Argument("includes", "object", listed=False),
    Argument("group", listed=False),
    Argument("serviceDefinition", listed=False),
    Argument("bindingType", listed=False),
)
_SHORT_KEYS = {"name": "objectName", "type": "objectType"}
# An object comes after those of the types before it, unless its source says otherwise.
_TYPE_ORDER = "DEVC DOMA DTEL MSAG TABL TTYP DDLS DCLS DDLX BDEF INTF CLAS FUGR PROG SRVD SRVB"
_NEW_NAME = re.compile(r"(/\w+/)?[A-Z]\w*", re.ASCII)
_WORD = re.compile(r"(?:/\w+/)?\w+", re.ASCII)
_COMMENT = re.compile(r"//.*|(?s:/\*.*?\*/)")
_DEFINES_STRUCTURE = re.compile(r"^[ \t]*define\s+structure\b", re.IGNORECASE | re.MULTILINE)
_POOL = re.compile(r"\bimplementation\s+in\s+class\s+([\w/]+)", re.IGNORECASE)


def parse_new_objects(arguments: Arguments) -> list[NewObject]:
    """Return the objects that the arguments describe. A module's package is still empty."""
    own = {each.name: arguments[each.name] for each in OBJECT_FIELDS if each.name in arguments}
    if "objects" not in arguments:
        return [_new_object(own)]
    if stray := own.keys() - {"package", "description"}:
        raise invalid_argument(min(stray), f"With objects, {min(stray)} belongs in each of them.")
    if not 0 < len(entries := arguments["objects"]) <= MAX_OBJECTS:
        raise invalid_argument("objects", f"Give 1 to {MAX_OBJECTS} objects.")
    objects: dict[tuple[str, str], NewObject] = {}
    for number, entry in enumerate(entries, 1):
        try:
            given = {_SHORT_KEYS.get(key, key): value for key, value in entry.items()}
            new = _new_object(own | parse_arguments("An object", OBJECT_FIELDS, given))
            if objects.setdefault(new.key, new) is not new:
                raise invalid_argument("objects", f"{new.name} is given twice.")
        except SpileError as error:
            error.message = f"Object {number}: {error.message}"
            raise
    return list(objects.values())


def _new_object(given: Mapping[str, Any]) -> NewObject:
    for needed in "objectName", "objectType":
        if not given.get(needed, "").strip():
            raise invalid_argument(needed, f"A new object needs {needed}.")
    name, type_ = object_name(given["objectName"]), _exact_type(given)
    if not _NEW_NAME.fullmatch(name.removeprefix("$") if type_ == PACKAGE else name):
        raise invalid_argument("objectName", f"{name} may hold only letters, digits and underscores.")
    one_line(name, f"The name {name}", OBJECT_TYPES[type_].creation.max_name_length, "objectName")
    place = "group" if type_ in (MODULE, GROUP_INCLUDE) else "package"
    if not given.get(place, "").strip():
        raise invalid_argument(place, f"{name} needs {place}.")
    for key, applies in ("group", place == "group"), ("serviceDefinition", type_ == BINDING):
        if given.get(key) and not applies:
            raise invalid_argument(key, f"A {type_} has no {key}.")
    # The policy judges such an include by its group's name, so its own must follow from that.
    if type_ == GROUP_INCLUDE and name[:-3] != (prefix := group_include(object_name(given["group"]), "")):
        message = f"The name of an include of this group is {prefix} and three characters, as in {prefix}F01."
        raise invalid_argument("objectName", message)
    description = one_line(given.get("description", ""), "description", MAX_DESCRIPTION_LENGTH, "description")
    return NewObject(
        name,
        type_,
        object_name(given["package"]) if place == "package" else "",
        description or name,
        _sources(given, type_, description or name),
        object_name(given["group"]) if place == "group" else "",
        _binding(name, given) if type_ == BINDING else None,
    )


def _exact_type(given: Mapping[str, Any]) -> str:
    """Return the type that is meant. A short code means the first of its types, unless other keys tell."""
    wanted = object_type(given["objectType"])
    if given.get("group") and wanted in ("PROG", INCLUDE):
        return GROUP_INCLUDE
    if wanted == "TABL" and _DEFINES_STRUCTURE.search(_COMMENT.sub("", str(given.get("source", "")))):
        return STRUCTURE
    if found := next((each for each in OBJECT_TYPES if wanted and is_of_type(each, wanted)), None):
        return found
    raise SpileError("unsupported", f"Spile cannot create a {wanted}.", valid_options=OBJECT_TYPES)


def _sources(given: Mapping[str, Any], type_: str, description: str) -> dict[str, str]:
    kind, source = OBJECT_TYPES[type_], given.get("source", "")
    if kind.form:
        source = jsonio.as_text(source) if isinstance(source, dict) else source or "{}"
    known = [*(CLASS_INCLUDES[1:] if type_ == CLASS else ()), *kind.text_parts]
    texts = {MAIN: source}
    for include, text in given.get("includes", {}).items():
        if (found := match_name(include, known)) is None:
            raise invalid_argument("includes", f"A {type_} has no include {include[:50]!r}.", known)
        texts[found] = text
    if not all(isinstance(each, str) for each in texts.values()):
        raise invalid_argument("source", "A source must be text.")
    if source and not kind.is_editable:
        raise invalid_argument("source", f"A {type_} has no source.")
    blank = jsonio.as_text({"description": description})
    return {
        include: canonical_source(type_, include, validate_source(text), blank if kind.form else "")
        for include, text in texts.items()
        if text.strip()
    }


def _binding(name: str, given: Mapping[str, Any]) -> BindingSettings:
    if not given.get("serviceDefinition"):
        raise invalid_argument("serviceDefinition", f"{name} needs serviceDefinition.")
    spelled = re.sub(r"[\W_]|ODATA|WEB", "", given.get("bindingType", "").upper())
    if not (kind := re.fullmatch("(V2|V4)?(UI|API)?", spelled)):
        raise invalid_argument(
            "bindingType", "That is no binding type.", ["V4 UI", "V4 API", "V2 UI", "V2 API"]
        )
    category = "1" if kind[2] == "API" else "0"
    return BindingSettings(object_name(given["serviceDefinition"]), name, kind[1] or "V4", category)


def behavior_pools(objects: Sequence[NewObject]) -> list[NewObject]:
    """Return an empty pool for each class that a behaviour definition names as its implementation."""
    pools = {}
    for new in (each for each in objects if each.type == BEHAVIOR):
        for name in map(object_name, _POOL.findall(_COMMENT.sub("", new.sources.get(MAIN, "")))):
            source = (
                f"CLASS {name} DEFINITION PUBLIC ABSTRACT FINAL FOR BEHAVIOR OF {new.name}.\nENDCLASS.\n\n"
                f"CLASS {name} IMPLEMENTATION.\nENDCLASS.\n"
            )
            pools[name] = NewObject(name, CLASS, new.package, f"Behaviour of {new.name}", {MAIN: source})
    return list(pools.values())


def with_pools(objects: Sequence[NewObject], pools: Sequence[NewObject]) -> list[NewObject]:
    """Return the objects and the pools. One that is among the objects gets its main source, if missing."""
    merged = {each.key: each for each in objects}
    for pool in pools:
        own = merged.get(pool.key, pool)
        merged[pool.key] = replace(own, sources=pool.sources | own.sources)
    return list(merged.values())


def in_dependency_order(objects: Sequence[NewObject]) -> list[NewObject]:
    """Return the objects so that each comes after its package, its group and what its source names."""
    ranked = sorted(objects, key=lambda each: (_TYPE_ORDER.index(each.type[:4]), bool(each.group)))
    ordered: list[NewObject] = []
    for prefix in dict.fromkeys(each.type[:4] for each in ranked):
        peers = [each for each in ranked if each.type[:4] == prefix]
        needs = {index: _needed(each, peers) for index, each in enumerate(peers)}
        try:
            ordered += [peers[index] for index in TopologicalSorter(needs).static_order()]
        except CycleError:
            if prefix == PACKAGE[:4]:
                raise invalid_argument("package", "The packages lie within each other.") from None
            ordered += peers  # as do a parent and a child view, which SAP activates together
    return ordered


def _needed(new: NewObject, peers: Sequence[NewObject]) -> list[int]:
    if new.type == PACKAGE:
        return [index for index, each in enumerate(peers) if each.name == new.package]
    if new.type[:4] == MODULE[:4]:
        return [index for index, each in enumerate(peers) if not each.group and each.name == new.group]
    words = set(_WORD.findall(" ".join(new.sources.values()).upper()))
    return [index for index, each in enumerate(peers) if each is not new and each.name in words]
