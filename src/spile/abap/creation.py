"""Creating an object: what the system and the package allow, SAP's validation, and the request itself."""

from contextlib import suppress

from spile.abap.client import ANY_XML, ASX, AdtClient, media_type, none_if_absent
from spile.abap.documents import asx_data, parse_root, text_at
from spile.abap.forms.json_form import core
from spile.abap.forms.new_objects import CreationEnvironment, CreationFormat, NewObject, PackageSettings
from spile.abap.objects import (
    ADT,
    BEHAVIOR,
    BINDING,
    OBJECT_TYPES,
    PACKAGE,
    ObjectReference,
    reference_by_name,
    uri_of,
    uri_segment,
)
from spile.abap.polling import READ_BACK_FAILED, while_reads_may_lag
from spile.abap.repository import find_by_name, read_metadata
from spile.connect.messages import outcome_unknown
from spile.errors import SpileError, invalid_argument
from spile.util.xmlio import attributes

CLOUD_LANGUAGE_VERSION = "5"


def format_of(new: NewObject) -> CreationFormat:
    return OBJECT_TYPES[new.type].creation


def reference_to(new: NewObject) -> ObjectReference:
    package = new.name if new.type == PACKAGE else new.package
    return reference_by_name(new.name, new.type, package, new.group)


def _collection(new: NewObject) -> str:
    return OBJECT_TYPES[new.type].collection.format(group=uri_segment(new.group))


async def is_cloud_system(adt: AdtClient) -> bool:
    """Whether the system is BTP ABAP or S/4HANA Cloud, which alone have the component SAP_CLOUD."""
    with suppress(SpileError):
        feed = parse_root(await adt.components(), "feed")
        return any(text_at(each, "id") == "SAP_CLOUD" for each in feed.iter("{*}entry"))
    return False


async def read_package_settings(adt: AdtClient, name: str) -> PackageSettings | None:
    """Return a package's settings, or None if it does not exist. Old releases tell only that it does."""
    if response := await none_if_absent(adt.get(uri_of(name, PACKAGE))):
        with suppress(SpileError):
            return parse_package_settings(response.body)
    return PackageSettings() if await find_by_name(adt, name, PACKAGE) else None


def parse_package_settings(document: bytes) -> PackageSettings:
    root = parse_root(document, "package")
    own = attributes(root.find("{*}attributes"))
    return PackageSettings(
        attributes(root.find("{*}transport/{*}softwareComponent")).get("name", ""),
        attributes(root.find("{*}transport/{*}transportLayer")).get("name", ""),
        own.get("recordChanges") == "true",
        own.get("languageVersion", ""),
        own.get("packageType") == "structure",
        root.get(core("language"), ""),
    )


def require_possible(new: NewObject, environment: CreationEnvironment, cloud_system: bool) -> None:
    """Raise for an object that this system or this package cannot hold."""
    if environment.cloud and not format_of(new).in_cloud:
        where = "This is a cloud system, which" if cloud_system else f"{new.package} is for ABAP Cloud, which"
        message = f"{where} has no programs or includes. Make {new.name} a class with IF_OO_ADT_CLASSRUN."
        raise SpileError("unsupported", message, target="objectType")
    if cloud_system and new.package.startswith("$"):
        message = f"This is a cloud system, which has no {new.package}. Use a package below ZLOCAL."
        raise SpileError("unsupported", message, target="package")
    if new.type != PACKAGE and (
        environment.package.is_structure or (cloud_system and new.package == "ZLOCAL")
    ):
        message = f"{new.package} holds only packages. Create a subpackage of it for {new.name}."
        raise SpileError("unsupported", message, target="package")


async def validate_new(adt: AdtClient, new: NewObject, environment: CreationEnvironment) -> None:
    """Raise if SAP would refuse the object's name or place, or lacks its type."""
    path = ADT + format_of(new).validation.format(collection=_collection(new))
    query = {"objtype": new.type, "objname": new.name, "description": new.description}
    query |= {"fugrname": new.group} if new.group else {"packagename": new.package}
    if new.type == PACKAGE:
        query |= {"packagetype": "development", "swcomp": environment.package.software_component}
    # These two are validated against the objects that they build on, which may still be inactive.
    skipped = new.type in (BEHAVIOR, BINDING)
    response = None if skipped else await none_if_absent(adt.post_query(path, query, accept=ASX))
    if response and response.body.strip():
        if refusal := parse_refusal(response.body):
            raise invalid_argument("objectName", f"SAP refuses {new.name}: {refusal}")
    elif not new.group and (offered := await adt.collections()) and ADT + _collection(new) not in offered:
        raise SpileError("unsupported", f"This release cannot create a {new.type} through ADT.")


def parse_refusal(document: bytes) -> str:
    """Return the error in a status message, which SAP sends with status 200. Empty if it holds none."""
    data = asx_data(document)
    if text_at(data, "SEVERITY") != "ERROR":
        return ""
    texts = (text_at(data, name).rstrip(".") for name in ("SHORT_TEXT", "LONG_TEXT"))
    return f"{'. '.join(filter(None, texts)) or 'It gave no reason'}."


async def exists(adt: AdtClient, target: ObjectReference) -> bool:
    try:
        await read_metadata(adt, target)
        return True
    except SpileError as error:
        if error.code == "not_found" and target.type != PACKAGE:  # old releases have no resource for those
            return False
        # On BTP, a new class reads as 400 until its first write. An unready object can read as empty.
        if error.details.get("status") != 400 and error.code not in ("unsupported", "not_found"):
            raise
    return bool(await find_by_name(adt, target.name, target.type))


async def create_empty(
    adt: AdtClient, new: NewObject, environment: CreationEnvironment, transport: str
) -> None:
    """Create the object without its source. Unless SAP refuses, only a read decides whether it exists."""
    creation, form = format_of(new), OBJECT_TYPES[new.type].form
    body = creation.document(new, environment, form.template if form else "")
    media = (environment.cloud and creation.cloud_media) or creation.media
    if (on_740 := OBJECT_TYPES[new.type].media_on_740) and not media and await adt.release() == 740:
        media = on_740
    query = {"corrNr": transport} if transport else None
    unknown = outcome_unknown(f"SAP reported success, but {new.name} cannot be read.")
    try:
        await adt.write(
            ADT + _collection(new), query, body, content_type=media_type(media) if media else ANY_XML
        )
    except SpileError as error:
        if "S_ABPLNGVS" in error.message:
            error.message += f" A cloud system says this when it does not know the package {new.package}."
        if error.code != "outcome_unknown":
            raise
        unknown = error  # SAP may answer 500 for an object that it did create
    adt.cache.subpackages.pop(new.package, None)
    if not await wait_until(adt, reference_to(new), unknown, there=True):
        raise unknown


async def wait_until(adt: AdtClient, target: ObjectReference, unknown: SpileError, *, there: bool) -> bool:
    """Whether reads come to show that the object is there, or gone. If not, add them to `unknown`."""
    try:
        async for _ in while_reads_may_lag():
            if await exists(adt, target) == there:
                return True
        state = f"{target.name} {'does not exist' if there else 'still exists'} so far."
    except SpileError:
        state = READ_BACK_FAILED
    unknown.details["readBack"] = {"state": state}
    return False
