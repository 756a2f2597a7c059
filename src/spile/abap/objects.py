"""ABAP object types, names and references, and the ADT URI of each object."""

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

from spile.abap.forms.dictionary import DataElementForm, DomainForm, MessageClassForm, TableTypeForm
from spile.abap.forms.json_form import JsonForm
from spile.abap.forms.new_objects import CreationFormat, binding_content, in_group, package_content
from spile.abap.forms.text_elements import SYMBOLS, TEXT_PARTS
from spile.errors import SpileError, invalid_argument

ADT = "/sap/bc/adt"
CLASS, INCLUDE, TABLE, STRUCTURE, PACKAGE = "CLAS/OC", "PROG/I", "TABL/DT", "TABL/DS", "DEVC/K"
PROGRAM, GROUP, MODULE, GROUP_INCLUDE = "PROG/P", "FUGR/F", "FUGR/FF", "FUGR/I"
BEHAVIOR, SERVICE_DEFINITION, BINDING = "BDEF/BDO", "SRVD/SRV", "SRVB/SVB"
MAIN = "main"
CLASS_INCLUDES = (MAIN, "definitions", "implementations", "macros", "testclasses", "localtypes")


@dataclass(frozen=True, slots=True)
class ObjectTypeInfo:
    """An object type's ADT collection and aliases, and the handlers that read, write and create it."""

    collection: str
    aliases: tuple[str, ...]  # words that a caller may give for the type
    creation: CreationFormat
    has_source: bool = True  # it is read and written as the text that SAP keeps
    form: JsonForm | None = None  # it is read and written as JSON, though SAP keeps XML
    has_drafts: bool = True  # a change waits for its activation
    text_pool: str = ""  # the collection of its text elements
    media_on_740: str = ""  # the media type of its metadata there, where a wildcard is refused

    @property
    def is_editable(self) -> bool:
        return self.has_source or self.form is not None

    @property
    def text_parts(self) -> tuple[str, ...]:
        """The parts of its text pool. A class has no screens, and so only symbols."""
        return {"": (), "classes": (SYMBOLS,)}.get(self.text_pool, tuple(TEXT_PARTS))


_BLUE = CreationFormat("blue:blueSource", "wbobj/blue")
_OO_VALIDATION, _FUNCTION_VALIDATION = "/oo/validation/objectname", "/functions/validation"
OBJECT_TYPES = {
    PROGRAM: ObjectTypeInfo(
        "/programs/programs",
        ("PROGRAM", "REPORT"),
        CreationFormat(
            "program:abapProgram", "adt/programs/programs", validation="/programs/validation", in_cloud=False
        ),
        text_pool="programs",
        media_on_740="programs.programs",
    ),
    INCLUDE: ObjectTypeInfo(
        "/programs/includes",
        ("INCLUDE", "INCL"),
        CreationFormat(
            "include:abapInclude", "adt/programs/includes", validation="/includes/validation", in_cloud=False
        ),
        media_on_740="programs.includes",
    ),
    CLASS: ObjectTypeInfo(
        "/oo/classes",
        ("CLASS",),
        CreationFormat(
            "class:abapClass",
            "adt/oo/classes",
            validation=_OO_VALIDATION,
            cloud_attributes=(
                ("class:final", "true"),
                ("class:visibility", "public"),
                ("class:category", "generalObjectType"),
            ),
        ),
        text_pool="classes",
        media_on_740="oo.classes",
    ),
    "INTF/OI": ObjectTypeInfo(
        "/oo/interfaces",
        ("INTERFACE",),
        CreationFormat(
            "intf:abapInterface",
            "adt/oo/interfaces",
            validation=_OO_VALIDATION,
            cloud_media="oo.interfaces.v5",
        ),
        media_on_740="oo.interfaces",
    ),
    GROUP: ObjectTypeInfo(
        "/functions/groups",
        ("FUNCTIONGROUP", "FUGR"),
        CreationFormat(
            "group:abapFunctionGroup", "adt/functions/groups", "functions.groups.v3", 26, _FUNCTION_VALIDATION
        ),
        text_pool="functiongroups",
        media_on_740="functions.groups",
    ),
    MODULE: ObjectTypeInfo(
        "/functions/groups/{group}/fmodules",
        ("FUNCTIONMODULE", "FUNCTION", "FUNC"),
        CreationFormat(
            "fmodule:abapFunctionModule",
            "adt/functions/fmodules",
            "functions.fmodules",
            30,
            _FUNCTION_VALIDATION,
            in_group,
        ),
        media_on_740="functions.fmodules",
    ),
    GROUP_INCLUDE: ObjectTypeInfo(
        "/functions/groups/{group}/includes",
        (),
        CreationFormat(
            "finclude:abapFunctionGroupInclude",
            "adt/functions/fincludes",
            "",
            40,
            _FUNCTION_VALIDATION,
            in_group,
        ),
        media_on_740="functions.fincludes",
    ),
    "DDLS/DF": ObjectTypeInfo(
        "/ddic/ddl/sources",
        ("CDS", "CDSVIEW"),
        CreationFormat("ddl:ddlSource", "adt/ddic/ddlsources", validation="/ddic/ddl/validation"),
    ),
    "DDLX/EX": ObjectTypeInfo(
        "/ddic/ddlx/sources",
        ("METADATAEXTENSION",),
        CreationFormat("ddlx:ddlxSource", "adt/ddic/ddlxsources"),
    ),
    "DCLS/DL": ObjectTypeInfo(
        "/acm/dcl/sources",
        ("ACCESSCONTROL",),
        CreationFormat("dcl:dclSource", "adt/acm/dclsources", validation="/acm/dcl/validation"),
    ),
    BEHAVIOR: ObjectTypeInfo(
        "/bo/behaviordefinitions",
        ("BEHAVIORDEFINITION", "BEHAVIOURDEFINITION"),
        replace(_BLUE, media="blues.v1"),
    ),
    SERVICE_DEFINITION: ObjectTypeInfo(
        "/ddic/srvd/sources",
        ("SERVICEDEFINITION",),
        CreationFormat(
            "srvd:srvdSource", "adt/ddic/srvdsources", root_attributes=(("srvd:srvdSourceType", "S"),)
        ),
    ),
    TABLE: ObjectTypeInfo("/ddic/tables", ("TABLE",), replace(_BLUE, max_name_length=16)),
    STRUCTURE: ObjectTypeInfo("/ddic/structures", ("STRUCTURE",), _BLUE),
    BINDING: ObjectTypeInfo(
        "/businessservices/bindings",
        ("SERVICEBINDING",),
        CreationFormat("srvb:serviceBinding", "adt/ddic/ServiceBindings", "", 26, content=binding_content),
        has_source=False,
    ),
    "TTYP/DA": ObjectTypeInfo(
        "/ddic/tabletypes",
        ("TABLETYPE",),
        CreationFormat("ttyp:tableType", "dictionary/tabletype", "tabletype.v1"),
        has_source=False,
        form=TableTypeForm(),
    ),
    "DTEL/DE": ObjectTypeInfo(
        "/ddic/dataelements",
        ("DATAELEMENT",),
        CreationFormat("blue:wbobj", "wbobj/dictionary/dtel", "dataelements.v2"),
        has_source=False,
        form=DataElementForm(),
    ),
    "DOMA/DD": ObjectTypeInfo(
        "/ddic/domains",
        ("DOMAIN",),
        CreationFormat("doma:domain", "dictionary/domain", "domains.v2"),
        has_source=False,
        form=DomainForm(),
    ),
    "MSAG/N": ObjectTypeInfo(
        "/messageclass",
        ("MESSAGECLASS",),
        CreationFormat("mc:messageClass", "adt/MessageClass", "mc.messageclass", 20),
        has_source=False,
        form=MessageClassForm(),
        has_drafts=False,
    ),
    PACKAGE: ObjectTypeInfo(
        "/packages",
        ("PACKAGE", "SUBPACKAGE"),
        CreationFormat("pak:package", "adt/packages", "packages.v2", content=package_content),
        has_source=False,
        has_drafts=False,
    ),
}

_NAME = re.compile(r"(/\w{1,10}/)?[\w$][\w$=-]{0,119}", re.ASCII)
_PATH_LIKE = re.compile(r"[/\\?#%]|\.\.")
_TYPE = re.compile(r"[A-Z0-9]{4}(/[A-Z0-9]{1,3})?")
_TYPE_BY_ALIAS = {word: type_ for type_, kind in OBJECT_TYPES.items() for word in kind.aliases}
# Modules and includes lie below their group, so they are tried first.
_URI_PATTERNS = {
    type_: re.compile(
        ADT + kind.collection.format(group="(?P<group>[^/?#]+)") + "/(?P<name>[^/?#]+)", re.IGNORECASE
    )
    for type_, kind in sorted(OBJECT_TYPES.items(), key=lambda item: "{group}" not in item[1].collection)
}


@dataclass(frozen=True, slots=True)
class ObjectReference:
    """A reference to a repository object, as one of SAP's lists gives it."""

    name: str
    type: str
    uri: str = ""
    package: str = ""
    description: str = ""
    group: str = ""  # the function group of a module or include
    parent_uri: str = ""

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.type

    @property
    def has_source(self) -> bool:
        return self.type in OBJECT_TYPES and OBJECT_TYPES[self.type].has_source

    @property
    def form(self) -> JsonForm | None:
        return OBJECT_TYPES[self.type].form if self.type in OBJECT_TYPES else None


def object_name(raw: str) -> str:
    """Return a name as SAP spells it. Raise for anything that could be read as a path or a pattern."""
    name = raw.strip()
    if _NAME.fullmatch(name):
        return name.upper()
    if _PATH_LIKE.search(name):
        raise SpileError("path_outside_adt", f"{name[:100]!r} is a path. Give the object's name alone.")
    raise SpileError("object_unresolved", f"{name[:100]!r} is not the name of an ABAP object.")


def object_type(raw: str) -> str:
    """Return a type code such as `CLAS/OC` or `CLAS`, given that code or an alias such as `class`."""
    text = re.sub(r"[\s_-]", "", raw).upper()
    text = _TYPE_BY_ALIAS.get(text, text)
    if text and not _TYPE.fullmatch(text):
        message = f"{raw[:100]!r} is not an object type."
        raise invalid_argument("objectType", message, OBJECT_TYPES)
    return text


def is_of_type(actual: str, wanted: str) -> bool:
    return wanted in ("", actual, actual.partition("/")[0])


def uri_segment(name: str) -> str:
    return quote(name, safe="").lower()


def uri_of(name: str, type_: str, group: str = "") -> str:
    return f"{ADT}{OBJECT_TYPES[type_].collection.format(group=uri_segment(group))}/{uri_segment(name)}"


def reference_by_name(name: str, type_: str, package: str = "", group: str = "") -> ObjectReference:
    """Return a reference whose URI follows from the object's name and type."""
    return ObjectReference(name, type_, uri_of(name, type_, group), package, group=group)


def text_pool_uri(owner: ObjectReference) -> str:
    return f"{ADT}/textelements/{OBJECT_TYPES[owner.type].text_pool}/{uri_segment(owner.name)}"


def path_of(address: str) -> str:
    """Return an address without its scheme, host, query and fragment."""
    return re.sub(r"^\w+://[^/]*|[?#].*", "", address, flags=re.DOTALL)


def object_of_uri(uri: str) -> ObjectReference | None:
    """Return the object that a URI points at or into."""
    for type_, pattern in _URI_PATTERNS.items():
        if found := pattern.match(uri):
            name, group = (unquote(found.groupdict().get(part, "")).upper() for part in ("name", "group"))
            return reference_by_name(name, type_, group=group)
    return None


def group_include(group: str, suffix: str) -> str:
    """Return the name of a function group's include, such as `/NS/LGROUPTOP`."""
    namespace, slash, name = group.rpartition("/")
    return f"{namespace}{slash}L{name}{suffix}"


def object_of_program(program: str) -> tuple[str, str]:
    """Return the name and type of the object behind a generated program name, such as `ZCL_X=====CP`."""
    if "=" in program or len(program) > 30:
        name, suffix = program[:30].partition("=")[0], program[30:].lstrip("=")
        return name, "INTF/OI" if suffix.startswith("I") else CLASS
    if found := re.fullmatch(r"(/\w+/)?SAPL(.+)", program):
        return (found[1] or "") + found[2], GROUP
    return program, "PROG"
