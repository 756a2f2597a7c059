"""The `sap_create_transport` tool."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from spile.abap.client import AdtClient, asx_type
from spile.abap.documents import asx_document
from spile.abap.forms.json_form import MAX_DESCRIPTION_LENGTH, one_line
from spile.abap.objects import PACKAGE, ObjectReference
from spile.abap.polling import READ_BACK_FAILED
from spile.abap.transports import list_transports, read_transport, transport_resource
from spile.connect.messages import outcome_unknown
from spile.core.idempotency import Outcome, RepeatCheck
from spile.core.plan import TRANSPORT_REQUEST, Answer, Change, ObjectTouch, Plan
from spile.errors import SpileError, invalid_argument
from spile.gate.policy.model import WITH_SUBPACKAGES
from spile.tools.abap.context import AbapContext, without_empty
from spile.tools.arguments import Argument, Arguments
from spile.tools.definition import Tool, ToolCall

_NEW_NUMBER = re.compile(rb"(?:.*/)?([A-Z0-9]{3}K[A-Z0-9]{6})")


async def _open_requests(adt: AdtClient, description: str) -> set[str]:
    listed = await list_transports(adt, await adt.user())
    return {each.number for each in listed if each.description == description}


class _TransportRepeatCheck(RepeatCheck):
    """The check that keeps a resent call from making a second request."""

    def __init__(self, adt: AdtClient, description: str, key: str, on_purpose: bool) -> None:
        self._adt, self._description = adt, description
        self.key, self.on_purpose = key, on_purpose

    async def outcome(self, value: dict[str, Any] | str, *, known: bool) -> Outcome:
        return Outcome(value, known)

    async def holds(self, earlier: Outcome, changed_rows: Collection[str]) -> bool:
        if not isinstance(earlier.value, dict):
            return True
        try:
            return (await read_transport(self._adt, earlier.value["transport"])).status == "open"
        except SpileError as error:
            if error.code != "object_unresolved":
                raise
            return False

    def answer(self, earlier: Outcome) -> dict[str, Any]:
        assert isinstance(earlier.value, dict)
        return earlier.value

    async def read_back(self) -> Any:
        try:
            numbers = sorted(await _open_requests(self._adt, self._description))
        except SpileError:
            return {"state": READ_BACK_FAILED}
        return {"state": f"Open requests with this description: {', '.join(numbers) or 'none so far'}."}


async def _plan(call: ToolCall, arguments: Arguments) -> Plan:
    from spile.store.records import fingerprint

    description = one_line(
        arguments["description"].strip(), "description", MAX_DESCRIPTION_LENGTH, "description"
    )
    if not description:
        raise invalid_argument("description", "A request needs a description.")
    context = AbapContext(call, arguments.get("system"))
    found = await context.resolve(arguments.get("package") or _only_package(call), PACKAGE)
    package, system = found.target, context.system.name
    if package.name.startswith("$"):
        raise invalid_argument("package", f"{package.name} is local, so its objects need no request.")
    key = fingerprint(
        call.caller.id, (await context.system.identity()).data_fingerprint, package.name, description
    )
    repeats = _TransportRepeatCheck(context.adt, description, key, arguments.get("repeat", False))
    return Plan(
        lambda: _run(context, package, description, repeats),
        [ObjectTouch(system, package.name, TRANSPORT_REQUEST, found.touch.packages, True)],
        writes=True,
        changes=[Change("create", system, "transport request", note=f"{description} (for {package.name})")],
        repeat_check=repeats,
        no_undo="An empty request does no harm; a person deletes it in transaction SE09.",
        audit_details={"package": package.name},
    )


def _only_package(call: ToolCall) -> str:
    names = {each.removesuffix(WITH_SUBPACKAGES) for each in call.workspace.gate.policy.allowed_packages}
    if len(names) != 1 or re.search(r"[*?\[]", min(names)):
        raise invalid_argument("package", "Name the package, which decides where the request goes.")
    return min(names)


async def _run(
    context: AbapContext, package: ObjectReference, description: str, repeats: RepeatCheck
) -> Answer:
    adt = context.adt
    async with context.write_lock():
        before = await _open_requests(adt, description)
        try:
            number = await _post_request(adt, package, description)
        except SpileError as error:
            if error.code != "outcome_unknown":
                raise
            new: set[str] = set()
            with suppress(SpileError):
                new = await _open_requests(adt, description) - before
            if len(new) != 1:
                error.details["readBack"] = await repeats.read_back()
                raise
            [number] = new
    answer: dict[str, Any] = {"transport": number, "description": description}
    with suppress(SpileError):
        answer["target"] = (await read_transport(adt, number)).target
        if not answer["target"]:
            answer["notes"] = [f"{package.name} has no transport route, so a release exports nothing."]
    return Answer(without_empty(answer))


async def _post_request(adt: AdtClient, package: ObjectReference, description: str) -> str:
    response = await adt.write(
        await transport_resource(adt, "transports"),
        None,
        asx_document(DEVCLASS=package.name, REQUEST_TEXT=description, REF=package.uri, OPERATION="I"),
        content_type=asx_type("com.sap.adt.CreateCorrectionRequest"),
        accept="text/plain",
    )
    if not (found := _NEW_NUMBER.fullmatch(response.body.strip())):
        raise outcome_unknown("SAP's answer names no request.")
    return found[1].decode()


TOOLS = (
    Tool(
        "sap_create_transport",
        "Create a transport request for a package.",
        (
            Argument("description", required=True),
            Argument("package"),
            Argument("repeat", "boolean", listed=False),
        ),
        _plan,
        writes=True,
    ),
)
