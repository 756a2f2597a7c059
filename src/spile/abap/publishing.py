"""Service bindings: reading one, publishing its service on the development system, and the service's path."""

import re
from dataclasses import dataclass

from spile.abap.client import ASX, AdtClient, media_type, none_if_absent
from spile.abap.creation import parse_refusal
from spile.abap.documents import PROLOG, parse_root, references_xml
from spile.abap.forms.new_objects import BindingSettings
from spile.abap.objects import ADT, ObjectReference, path_of, uri_segment
from spile.abap.polling import READ_BACK_FAILED, Progress, attempts, while_reads_may_lag
from spile.connect.messages import outcome_unknown
from spile.errors import SpileError
from spile.util.xmlio import attributes

_SERVICE_LISTS = {"V2": "businessservices.odatav2.v3", "V4": "businessservices.odatav4.v2"}


@dataclass(frozen=True, slots=True)
class BindingState:
    """The state of a service binding, as SAP describes it."""

    services: list[BindingSettings]  # one for each version of each service
    is_odata: bool
    published: bool
    inactive: bool

    @property
    def settings(self) -> BindingSettings | None:
        """The settings from which the binding could be created again, if they say all of it."""
        return self.services[0] if self.is_odata and len(self.services) == 1 else None


def parse_binding(document: bytes) -> BindingState:
    root = parse_root(document, "serviceBinding")
    own, kind = attributes(root), attributes(root.find("{*}binding"))
    services = [
        BindingSettings(
            attributes(content.find("{*}serviceDefinition")).get("name", "").upper(),
            attributes(service).get("name", ""),
            kind.get("version", ""),
            kind.get("category", ""),
            attributes(content).get("version", ""),
        )
        for service in root.iterfind("{*}services")
        for content in service.iterfind("{*}content")
    ]
    is_odata = kind.get("type") == "ODATA" and kind.get("version") in _SERVICE_LISTS
    return BindingState(services, is_odata, own.get("published") == "true", own.get("version") == "inactive")


async def read_binding(adt: AdtClient, target: ObjectReference) -> BindingState:
    return parse_binding((await adt.get(target.uri)).body)


def _resource(service: BindingSettings) -> str:
    return f"{ADT}/businessservices/odata{service.protocol.lower()}"


async def set_published(
    adt: AdtClient, target: ObjectReference, service: BindingSettings, published: bool, progress: Progress
) -> None:
    """Publish or unpublish a service. SAP answers 200 either way, so only the binding's state counts."""
    query = None
    if service.protocol == "V2":
        query = {"servicename": service.service, "serviceversion": service.version}
    # V4 publishes a service group, which has the binding's name.
    job = ObjectReference(service.service, "") if query else ObjectReference(target.name, "SCGR")
    path = f"{_resource(service)}/{'publish' if published else 'unpublish'}jobs"
    state = "not published" if published else "published"
    unknown = outcome_unknown(f"SAP reported success, but {target.name} is {state}.")
    waits = while_reads_may_lag()
    try:
        response = await adt.write(
            path, query, PROLOG + references_xml([job]), content_type="application/xml", accept=ASX
        )
    except SpileError as error:
        if error.code != "outcome_unknown":
            raise
        unknown, waits = error, attempts(adt.timeout)  # the job can take minutes, and outlasts its request
    else:
        if refusal := _refusal_in(response.body):
            raise SpileError("backend_error", f"{target.name} is {state}. SAP says: {refusal}")
    try:
        async for seconds in waits:
            if (await read_binding(adt, target)).published == published:
                return
            await progress(seconds, None, f"Waiting for {target.name}")
        unknown.details["readBack"] = {"state": f"{target.name} is {state} so far."}
    except SpileError:
        unknown.details["readBack"] = {"state": READ_BACK_FAILED}
    raise unknown


def _refusal_in(document: bytes) -> str:
    try:
        return parse_refusal(document)
    except SpileError:
        return ""


async def read_service_path(adt: AdtClient, target: ObjectReference, service: BindingSettings) -> str:
    """Return the path of a service on its host. Empty if SAP does not tell."""
    query = {
        "servicename": service.service,
        "serviceversion": service.version,
        "srvdname": service.definition,
    }
    path, accept = f"{_resource(service)}/{uri_segment(target.name)}", _SERVICE_LISTS[service.protocol]
    response = await none_if_absent(adt.get(path, query, accept=media_type(accept)))
    return parse_service_path(response.body) if response else ""


def parse_service_path(document: bytes) -> str:
    service = parse_root(document, "serviceGroup", "serviceList").find("{*}services")
    path = path_of(attributes(service).get("serviceUrl", "")).rstrip("/")
    is_service = re.fullmatch(r"/sap/opu/odata4?(/[\w;=~-]+)+", path, re.ASCII)
    return path if is_service else ""
