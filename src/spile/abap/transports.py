"""Transport requests: listing and reading them, finding the one that records a change, and releasing one."""

import re
from dataclasses import dataclass, field

from spile.abap.client import ANY_XML, AdtClient, asx_type, media_type, none_if_absent
from spile.abap.documents import Element, asx_data, asx_document, parse_check_reports, parse_root, text_at
from spile.abap.objects import ADT, CLASS, GROUP, MODULE, ObjectReference, object_of_program
from spile.abap.polling import while_reads_may_lag
from spile.connect.outcome import MAY_HAVE_BEEN_MADE
from spile.errors import ErrorCode, SpileError, invalid_argument
from spile.util.xmlio import attributes

_STATUSES = {"D": "open", "L": "open", "O": "release started", "R": "released", "N": "released"}
_TREE = media_type("transportorganizertree.v1")
# The type of the object that a LIMU entry is a part of.
_OBJECT_TYPE_OF_PART = {
    **dict.fromkeys(("CLSD", "CPUB", "CPRO", "CPRI", "METH"), CLASS),
    **dict.fromkeys(("TABD", "TABT"), "TABL"),
    "FUNC": MODULE,
    "FUGT": GROUP,
    "INTD": "INTF/OI",
    "TTYD": "TTYP",
    "DTED": "DTEL",
    "DOMD": "DOMA",
    "MSAD": "MSAG",
}
_CHECK_DATA = asx_type("com.sap.adt.transport.service.checkData")


@dataclass(frozen=True, slots=True, order=True)
class TransportEntry:
    """An entry in the object list of a request or task."""

    program_id: str
    type: str
    name: str
    deleted: bool = field(default=False, repr=False)  # cloud systems do not mark this

    def object_key(self) -> tuple[str, str]:
        """Return the name and type of the object that this entry is, or is a part of."""
        name, type_ = self.name.upper(), self.type
        if self.program_id != "LIMU":
            return name, GROUP if type_ == "FUGR" else type_
        if type_ in ("REPS", "REPT", "CUAD", "CINC", "DYNP"):
            program = name[:-4].rstrip() if type_ == "DYNP" else name
            owner, owner_type = object_of_program(program)
            in_group = owner_type == "PROG" and re.match(r"(/\w+/)?L", program)
            return owner, "" if in_group else owner_type
        if type_ == "MESS":
            return name[:-3].rstrip(), "MSAG"
        if type_ == "METH":
            name = name[:30].partition(" ")[0]
        return name, _OBJECT_TYPE_OF_PART.get(type_, type_)


@dataclass(frozen=True, slots=True)
class TransportRequest:
    """A transport request, or a task of one."""

    number: str
    description: str
    owner: str
    status: str
    target: str
    entries: tuple[TransportEntry, ...]  # its own, not those of its tasks
    tasks: tuple["TransportRequest", ...]

    @property
    def all_entries(self) -> list[TransportEntry]:
        return sorted({entry for each in (self, *self.tasks) for entry in each.entries})

    @property
    def object_keys(self) -> set[tuple[str, str]]:
        return {entry.object_key() for entry in self.all_entries}


def transport_number(raw: str) -> str:
    """Return a request's or task's number in upper case, or raise if it is not one."""
    number = raw.strip().upper()
    if not re.fullmatch(r"[A-Z0-9][A-Z0-9_-]{0,19}", number):
        code: ErrorCode = "path_outside_adt" if re.search(r"[/\\?#%]", raw) else "invalid_argument"
        raise SpileError(code, f"{raw[:100]!r} is not a transport number.", target="transport")
    return number


def optional_transport_number(raw: str | None) -> str:
    return transport_number(raw) if raw else ""


async def transport_resource(adt: AdtClient, name: str) -> str:
    """Return the path of a transport resource, which differs on release 7.40."""
    usual, on_740 = f"{ADT}/cts/{name}", f"/sap/bc/cts/{name}"
    collections = await adt.collections()
    return on_740 if on_740 in collections and usual not in collections else usual


async def list_transports(adt: AdtClient, user: str) -> list[TransportRequest]:
    """Return the user's open requests."""
    path = await transport_resource(adt, "transportrequests")
    query = {"requestStatus": "D", "targets": "true"} | ({"user": user} if user else {})
    listed = parse_transports((await adt.get(path, query, accept=_TREE)).body)
    if not listed and (saved := await _saved_search(adt, path)):
        listed = parse_transports((await adt.get(path, {"configUri": saved}, accept=_TREE)).body)
        listed = [each for each in listed if user in ("", each.owner, *(task.owner for task in each.tasks))]
    return [each for each in listed if each.status == "open"]


async def _saved_search(adt: AdtClient, path: str) -> str:
    """Return the URI of a saved search. BTP systems may ignore filters and list only what one finds."""
    searches = f"{path}/searchconfiguration/configurations"
    if searches not in await adt.collections():
        return ""
    response = await none_if_absent(adt.get(searches, accept=media_type("configurations.v1")))
    link = parse_root(response.body).find("{*}configuration/{*}link") if response else None
    return attributes(link).get("href", "")


async def read_transport(adt: AdtClient, number: str) -> TransportRequest:
    path = f"{await transport_resource(adt, 'transportrequests')}/{number}"
    response = await none_if_absent(adt.get(path, accept=media_type("transportorganizer.v1")))
    # A task comes beside its request, and 7.50 answers an unknown number with the whole list.
    elements = parse_root(response.body, "root").iter("{*}request", "{*}task") if response else ()
    for element in elements:
        if attributes(element).get("number") == number:
            return _parse_transport(element)
    raise SpileError("object_unresolved", f"SAP has no transport request {number}.", target="transport")


def parse_transports(document: bytes) -> list[TransportRequest]:
    requests = map(_parse_transport, parse_root(document, "root").iter("{*}request"))
    return list({each.number: each for each in requests}.values())


def _parse_transport(element: Element) -> TransportRequest:
    found = attributes(element)
    tasks = tuple(_parse_transport(each) for each in element.iterfind("{*}task"))
    in_tasks = {entry for task in tasks for entry in task.entries}
    repeated = [
        each for each in _parse_entries(element, "{*}all_objects/{*}abap_object") if each not in in_tasks
    ]
    entries = tuple(dict.fromkeys(_parse_entries(element, "{*}abap_object") + repeated))
    number, description, owner, status, target = (
        found.get(name, "") for name in ("number", "desc", "owner", "status", "target")
    )
    return TransportRequest(number, description, owner, _STATUSES.get(status, status), target, entries, tasks)


def _parse_entries(element: Element, path: str) -> list[TransportEntry]:
    rows = map(attributes, element.iterfind(path))
    entries = [
        TransportEntry(
            row.get("pgmid", ""), row.get("type", ""), row.get("name", ""), row.get("obj_func") == "D"
        )
        for row in rows
    ]
    # SAP notes each release of a task as a comment entry.
    return [each for each in entries if (each.program_id, each.type) != ("CORR", "RELE")]


@dataclass(frozen=True, slots=True)
class ChangeRecording:
    """The result of SAP's transport check: which request records a change to an object."""

    local: bool = False
    request: str = ""  # already holds the object
    tasks: tuple[str, ...] = ()  # of that request
    choices: list[str] | None = None  # set when the caller has to name a request

    def transport_for(self, name: str, wanted: str) -> str:
        """Return the request to write with. Raise if that would be another than the caller named."""
        if self.request and wanted not in ("", self.request, *self.tasks):
            raise SpileError(
                "conflict",
                f"{name} is recorded in {self.request}, so it cannot go into {wanted}. Nothing was written.",
                target="transport",
                valid_options=[self.request],
            )
        if self.choices is not None and not wanted and not self.request:
            advice = "Name an open one, or" if self.choices else "The SAP user has no open one;"
            message = (
                f"Changing {name} needs a transport request. {advice} make one with sap_create_transport."
            )
            raise invalid_argument("transport", message, self.choices)
        return self.request or ("" if self.local else wanted)


async def read_recording(
    adt: AdtClient, target: ObjectReference, uri: str, *, is_new: bool = False
) -> ChangeRecording:
    """Run SAP's transport check for a change to the source at `uri`, or for its creation."""
    document = await _transport_check(adt, target.package, uri, "I" if is_new else "")
    # Without the check, the lock still names the request.
    return parse_recording(document) if document else ChangeRecording()


async def recorded_package(adt: AdtClient, uri: str) -> str:
    """Return an object's package from the object directory, which keeps a deleted one until its release."""
    try:
        document = await _transport_check(adt, "", uri)
    except SpileError as error:
        if error.details.get("status") in (400, 422, 500):  # as for a URI that leads to no object
            return ""
        raise
    return text_at(asx_data(document), "TADIRDEVC").upper() if document else ""


async def _transport_check(adt: AdtClient, package: str, uri: str, operation: str = "") -> bytes:
    body = asx_document(DEVCLASS=package, OPERATION=operation, URI=uri)
    path = await transport_resource(adt, "transportchecks")
    response = await none_if_absent(
        adt.post_query(path, None, body, content_type=_CHECK_DATA, accept=_CHECK_DATA)
    )
    return response.body.strip() if response else b""


def parse_recording(document: bytes) -> ChangeRecording:
    data = asx_data(document)

    def numbers(path: str) -> list[str]:
        return [each.text for each in data.iterfind(f"{path}/TRKORR") if each.text]

    return ChangeRecording(
        local=text_at(data, "RESULT") == "S" and not text_at(data, "KORRFLAG"),
        request=next(iter(numbers("LOCKS//REQ_HEADER")), ""),
        tasks=tuple(numbers("LOCKS//CTS_TASK_HEADER")),
        choices=numbers("REQUESTS//REQ_HEADER") if text_at(data, "RECORDING") == "X" else None,
    )


async def release_transport(adt: AdtClient, approved: TransportRequest) -> list[str]:
    """Release the open tasks and then the request, and return SAP's messages.

    SAP's report can be wrong, so only the status that is read afterwards counts.
    """
    messages: list[str] = []
    released: list[str] = []
    # SAP refuses to release an empty task, and drops it with its request.
    for each in [*(task for task in approved.tasks if task.status == "open" and task.entries), approved]:
        if (await read_transport(adt, approved.number)).object_keys - approved.object_keys:
            message = f"{approved.number} has gained objects since it was checked, and was not released."
            raise SpileError("conflict", message, releasedTasks=released)
        messages += await _start_release(adt, each.number)
        await _require_released(adt, each.number, messages, released)
        released.append(each.number)
    return messages


async def _start_release(adt: AdtClient, number: str) -> list[str]:
    path = f"{await transport_resource(adt, 'transportrequests')}/{number}/newreleasejobs"
    try:
        reports = parse_check_reports((await adt.write(path, accept=ANY_XML)).body)
    except SpileError as error:
        if error.code == "outcome_unknown" and (status := await _read_status(adt, number)) != "released":
            error.details["readBack"] = {"state": f"The status of {number} is: {status}."}
            raise
        return [error.message.removesuffix(MAY_HAVE_BEEN_MADE)]
    return [message.text for report in reports for message in report.messages]


async def _read_status(adt: AdtClient, number: str) -> str:
    try:
        return (await read_transport(adt, number)).status
    except SpileError as error:
        message = f"The release of {number} was started, and its status could not be read: {error.message}"
        raise SpileError("outcome_unknown", message) from None


async def _require_released(adt: AdtClient, number: str, messages: list[str], released: list[str]) -> None:
    async for _ in while_reads_may_lag():
        if (status := await _read_status(adt, number)) == "released":
            return
    if status == "release started":
        message = f"SAP is still releasing {number}; sap_list_transports shows its status."
        raise SpileError("outcome_unknown", message, messages=messages, releasedTasks=released)
    raise SpileError(
        "backend_error", f"{number} was not released.", messages=messages, releasedTasks=released
    )
