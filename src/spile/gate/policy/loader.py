"""The policy file's loader, whose errors name the line that is wrong."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from spile.errors import SetupError, match_name, nearest
from spile.gate.policy.model import Policy
from spile.settings.files import COMMENT_KEY, syntax_hint
from spile.settings.values import split_list
from spile.util.globs import check_one_name
from spile.util.spelling import is_near_miss

JsonPath = tuple[str | int, ...]

# The keys whose texts may list several names. A person's name can hold a comma, so `callers` is not one.
_NAME_LISTS = {
    *("service", "entitySet", "operations", "fields", "name"),
    *("allowedNamespaces", "allowedPackages", "allowedObjectTypes", "readOnlyPackages"),
}
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"\s*:?|[\[\]{}]|[^\s,\[\]{}"]+')


class _PolicyValueError(Exception):
    """A bad value in the policy, with its JSON path."""

    def __init__(self, json_path: JsonPath, cause: str) -> None:
        self.json_path, self.cause = json_path, cause


def read_policy_text(path: Path) -> str:
    """The text of a policy file in UTF-8, UTF-16 or UTF-32."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SetupError(f"Cannot read the policy {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: the text is not UTF-8.") from None


def parse_policy(text: str, source: Path) -> Policy:
    """The policy in a JSON text. `source` names its file in errors."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        hint = syntax_hint(text, error.lineno, error.colno)
        raise SetupError(f"{source}, line {error.lineno}: not valid JSON: {error.msg}.{hint}") from None
    except (RecursionError, ValueError):
        raise SetupError(f"{source}: the JSON is nested too deeply or holds too long a number.") from None
    lines: dict[JsonPath, int] = {}
    for json_path, line in _paths_with_lines(text):
        if json_path in lines and not any(COMMENT_KEY.match(str(step)) for step in json_path):
            raise SetupError(f"{source}, line {line}: {_format_path(json_path)} is given twice.")
        lines[json_path] = line
    try:
        return msgspec.convert(_normalize(document, inspect.type_info(Policy), ()), Policy)
    except _PolicyValueError as fault:
        where = f"{source}, line {lines[fault.json_path]}"
        raise SetupError(f"{where}: {_format_path(fault.json_path)}: {fault.cause}") from None


def load_policy(path: Path | None) -> Policy:
    """The policy in this file, or the default policy if there is no path."""
    return parse_policy(read_policy_text(path), path) if path else Policy()


def policy_schema() -> dict[str, Any]:
    """The JSON Schema of a policy file, which also allows comment keys."""
    schema = msgspec.json.schema(Policy)
    for definition in schema["$defs"].values():
        definition["patternProperties"] = {COMMENT_KEY.pattern: {}}
    for name in ("Policy", "tools"), ("Identity", "keys"):
        mapping = schema["$defs"][name[0]]["properties"][name[1]]
        mapping.get("anyOf", [mapping])[0]["patternProperties"] = {COMMENT_KEY.pattern: {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _paths_with_lines(text: str) -> Iterator[tuple[JsonPath, int]]:
    """The path and line number of each value in a valid JSON text."""
    steps: list[str | int] = []
    line, position = 1, 0
    for token in _TOKEN.finditer(text):
        line += text.count("\n", position, token.start())
        position, word = token.start(), token[0]
        if word in ("]", "}"):
            steps.pop()
        elif word.endswith(":"):
            steps[-1] = json.loads(word[:-1])
            yield tuple(steps), line
        else:
            if not steps:
                yield (), line
            elif isinstance(index := steps[-1], int):
                steps[-1] = index + 1
                yield tuple(steps), line
            if word in ("[", "{"):
                steps.append(-1 if word == "[" else "")


def _format_path(json_path: JsonPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in json_path)
    return "".join(steps).removeprefix(".") or "the policy"


def _normalize(value: Any, kind: inspect.Type, json_path: JsonPath) -> Any:
    """`value` without comments and stray spaces, and with its choices spelled as the format has them."""
    if isinstance(kind, inspect.UnionType):
        fitting = [
            each for each in kind.types if isinstance(each, inspect.ListType) == isinstance(value, list)
        ]
        return (
            None
            if value is None and kind.includes_none
            else _normalize(value, (fitting or kind.types)[0], json_path)
        )
    if isinstance(kind, inspect.StructType):
        _check_type(value, dict, json_path)
        return _normalize_section(value, kind, json_path)
    if isinstance(kind, inspect.DictType) and isinstance(value, dict):
        return _normalize_mapping(value, kind, json_path)
    if isinstance(kind, inspect.ListType) and isinstance(value, list):
        if kind.min_length and not value:
            raise _PolicyValueError(json_path, "the list is empty; leave the key out to match everything.")
        return [_normalize(each, kind.item_type, (*json_path, index)) for index, each in enumerate(value)]
    if isinstance(kind, inspect.LiteralType):
        return _match_choice(value, [str(each) for each in kind.values], json_path)
    return value.strip() if isinstance(value, str) else value


def _normalize_mapping(
    mapping: dict[str, Any], kind: inspect.DictType, json_path: JsonPath
) -> dict[str, Any]:
    normalized: dict[str, Any] = {}
    for key, value in _without_comments(mapping):
        place = (*json_path, key)
        for name in _split_names(key, place) if json_path == ("tools",) else [key.strip()]:
            if name in normalized:
                raise _PolicyValueError(place, f"{name} is given twice.")
            normalized[name] = _normalize(value, kind.value_type, place)
    return normalized


def _split_names(text: str, json_path: JsonPath) -> list[str]:
    """The names in a text that separates them with commas, as settings do."""
    names: list[str] = split_list(text) or [""]
    try:
        for name in names:
            check_one_name(name)
    except ValueError as error:
        raise _PolicyValueError(json_path, f"{error}.") from None
    return names


def _normalize_names(value: Any, kind: inspect.Type, json_path: JsonPath) -> Any:
    """A name or a list of names, in which a text with commas stands for several."""
    one_name = isinstance(value, str) and _split_names(value, json_path) == [value.strip()]
    if one_name or not (value and isinstance(value, str | list)):
        return _normalize(value, kind, json_path)
    places = (
        [(value, json_path)]
        if isinstance(value, str)
        else [(each, (*json_path, index)) for index, each in enumerate(value)]
    )
    lists = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    item_type = next(each.item_type for each in lists if isinstance(each, inspect.ListType))
    return [
        _normalize(name, item_type, place)
        for each, place in places
        for name in (_split_names(each, place) if isinstance(each, str) else [each])
    ]


def _check_callers(callers: Any, json_path: JsonPath) -> None:
    for caller in callers if isinstance(callers, list) else [callers]:
        prefix, colon, _ = str(caller).partition(":")
        if colon and prefix.lower() != "scope" and is_near_miss(prefix, "scope"):
            raise _PolicyValueError(json_path, f"{caller!r} is no scope. Write scope:NAME.")


def _normalize_section(
    section: dict[str, Any], kind: inspect.StructType, json_path: JsonPath
) -> dict[str, Any]:
    kinds = {each.encode_name: each.type for each in kind.fields}
    normalized = {}
    for key, value in _without_comments(section):
        if key not in kinds:
            raise _PolicyValueError(
                (*json_path, key), f"unknown key. Nearest: {', '.join(nearest(key, kinds))}."
            )
        normalize = _normalize_names if key in _NAME_LISTS else _normalize
        normalized[key] = normalize(value, kinds[key], (*json_path, key))
        if key == "callers":
            _check_callers(normalized[key], (*json_path, key))
    for each in msgspec.structs.fields(kind.cls):
        if each.encode_name in normalized:
            _check_type(normalized[each.encode_name], each.type, (*json_path, each.encode_name))
        elif each.required:
            raise _PolicyValueError(json_path, f"{each.encode_name} is missing.")
    return normalized


def _without_comments(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, value) for key, value in mapping.items() if not COMMENT_KEY.match(key)]


def _check_type(value: Any, annotation: Any, json_path: JsonPath) -> None:
    try:
        msgspec.convert(value, annotation)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _PolicyValueError(json_path, f"{error}.".replace("`", "")) from None


def _match_choice(value: Any, choices: Sequence[str], json_path: JsonPath) -> str:
    if isinstance(value, str) and (choice := match_name(value, choices)):
        return choice
    raise _PolicyValueError(
        json_path, f"{json.dumps(value, ensure_ascii=False)[:100]} is not one of {', '.join(choices)}."
    )
