"""The PUT of an object that SAP keeps as XML."""

from contextlib import suppress

from spile.abap.client import AdtClient, media_type
from spile.abap.documents import PROLOG, Element, asx_data, parse_root, text_at
from spile.abap.forms.json_form import core, own_name
from spile.abap.objects import ObjectReference
from spile.abap.source import INACTIVE
from spile.errors import SpileError
from spile.util.xmlio import local_name


async def put_document(
    stateful: AdtClient, target: ObjectReference, media: str, text: str, query: dict[str, str], backup: str
) -> None:
    """Write a locked object's JSON into SAP's present document, or into the content of a `backup`."""
    from lxml import etree

    assert target.form is not None
    document = (await stateful.get(target.uri, {"version": INACTIVE})).body
    if backup:
        present = parse_root(document)
        references = [each for each in present if local_name(each.tag) in ("link", "packageRef")]
        content = (
            each for each in parse_root(backup.encode()) if local_name(each.tag) not in ("link", "packageRef")
        )
        present[:] = [*references, *content]
        document = etree.tostring(present)
    root = target.form.write(document, text)
    if not root.get(core("language")):  # without it, SAP stores texts in no language
        root.set(core("language"), stateful.settings.language or "EN")
    numbers: list[str] = []
    try:
        for removed in root.iterfind("{*}deletedmessages"):
            numbers.append(await _lock_message(stateful, target, removed))
        body = PROLOG + etree.tostring(root, encoding="unicode")
        await stateful.write(target.uri, query, body, method="PUT", content_type=media_type(media))
    finally:
        if numbers:
            with suppress(SpileError):  # the end of the session frees them too
                uri, listed = f"{target.uri}/messages/{numbers[-1]}", f"[{', '.join(numbers)}]"
                await stateful.write(uri, {"_action": "UNLOCK_ALL"}, listed, content_type="text/plain")


async def _lock_message(stateful: AdtClient, target: ObjectReference, message: Element) -> str:
    """Lock a message that is to be removed, as far as the release has such locks, and return its number."""
    number = message.get(own_name(message, "msgno"), "")
    query = {"_action": "LOCK_MSG", "accessMode": "MODIFY"}
    try:
        response = await stateful.write(f"{target.uri}/messages/{number}", query)
        message.set(own_name(message, "lockhandle"), text_at(asx_data(response.body), "LOCK_HANDLE"))
    except SpileError as error:
        if error.code not in ("not_found", "unsupported"):
            raise
    return number
