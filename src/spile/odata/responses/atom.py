"""A reader for Atom feeds and entries, which gives them the shape of V2 JSON."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from lxml.etree import _Element

from spile.errors import SpileError
from spile.odata.model import Model
from spile.util.xmlio import attributes, local_name, parse_xml

_MAX_ENTRIES = 200_000  # real ones have more tags than an answer may, long before this
_NON_STRING_PARSERS: dict[str, Callable[[str], Any]] = {
    "Edm.Boolean": lambda text: text in ("true", "1"),
    "Edm.Int16": int,
    "Edm.Int32": int,
}


def read_atom(body: bytes, model: Model) -> dict[str, Any]:
    """Return a feed or an entry as the document that the service would have sent in JSON.

    Raises ValueError if the body is not Atom.
    """
    try:
        root = parse_xml(body)
    except SpileError:
        raise ValueError from None
    if next(islice(root.iter("{*}entry"), _MAX_ENTRIES, None), None) is not None:
        raise SpileError("too_large", f"The answer is larger than the limit of {_MAX_ENTRIES:,} entries.")
    return {"d": _read_feed_or_entry(root, model)}


def _read_feed_or_entry(element: _Element, model: Model) -> dict[str, Any]:
    if local_name(element.tag) == "entry":
        return _read_entry(element, model)
    if local_name(element.tag) != "feed":
        raise ValueError
    link = element.find("{*}link[@rel='next']")
    return {
        "results": [_read_entry(entry, model) for entry in element.iterfind("{*}entry")],
        "__count": element.findtext("{*}count"),
        "__next": None if link is None else link.get("href"),
    }


def _read_entry(entry: _Element, model: Model) -> dict[str, Any]:
    category = entry.find("{*}category")
    type_name = "" if category is None else category.get("term", "")
    row: dict[str, Any] = {"__metadata": {"type": type_name, "etag": attributes(entry).get("etag")}}
    for container in (*entry.iterfind("{*}content/{*}properties"), *entry.iterfind("{*}properties")):
        row |= _read_properties(container, type_name, model)
    for link in entry.iterfind("{*}link[{*}inline]"):
        inner = link.find("{*}inline/*")
        row[link.get("rel", "").rpartition("/")[2]] = (
            None if inner is None else _read_feed_or_entry(inner, model)
        )
    return row


def _read_properties(container: _Element, type_name: str, model: Model) -> dict[str, Any]:
    known = model.types[type_name].properties if type_name in model.types else {}
    values: dict[str, Any] = {}
    for element in container.iterfind("*"):
        name, xml_attributes = local_name(element.tag), attributes(element)
        edm_type = known[name].type if name in known else xml_attributes.get("type", "")
        if xml_attributes.get("null") == "true":
            values[name] = None
        elif len(element):
            values[name] = _read_properties(element, edm_type, model)
        else:
            values[name] = _NON_STRING_PARSERS.get(edm_type, str)(element.text or "")
    return values
