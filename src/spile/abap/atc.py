"""Runs of the ABAP Test Cockpit (ATC).

A run that did not happen has no findings either, so each step is confirmed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spile.abap.client import AdtClient, none_if_absent
from spile.abap.documents import (
    CORE_NAMESPACE,
    PROLOG,
    CheckMessage,
    Element,
    object_set_xml,
    parse_root,
    position_of,
    text_at,
)
from spile.abap.objects import ADT, CLASS, GROUP, PROGRAM, ObjectReference, path_of
from spile.abap.polling import Progress, attempts, require_not_failed, run_seconds
from spile.abap.positions import with_source_lines
from spile.abap.source import ACTIVE
from spile.connect.messages import HttpResponse, TransportError
from spile.errors import SpileError, invalid_argument
from spile.util.text import shortened
from spile.util.xmlio import attributes

QUIET_SECONDS = 3.0  # for how long a worklist must stay the same where SAP does not say that its run ended
_QUIET_FACTOR_WITHOUT_FINDINGS = 3  # since SAP lists an object before its findings
_MAX_FINDINGS = 1000
_MAX_NAMES_LENGTH = 500
_SEVERITIES = {"1": "error", "2": "warning"}
_XML = "application/xml"
_GATEWAY_GAVE_UP = (408, 502, 504)


@dataclass(frozen=True, slots=True)
class AtcWorklist:
    """The findings of an ATC run, as SAP lists them."""

    objects: list[str]  # the names of those that were checked, with or without findings
    complete: bool
    findings: list[CheckMessage]
    failures: list[str]  # SAP's reports of checks that failed to run


@dataclass(frozen=True, slots=True)
class AtcRun:
    """The result of an ABAP Test Cockpit run."""

    variant: str
    findings: list[CheckMessage]
    incomplete_reasons: list[str]  # why findings may be missing


async def run_atc(
    adt: AdtClient, targets: Sequence[ObjectReference], variant: str, progress: Progress
) -> AtcRun:
    """Start one run on these objects and wait for it. Without a variant, the system's default one runs."""
    if variant:
        await _require_variant(adt, variant)
    variant = variant or parse_default_variant((await adt.get(f"{ADT}/atc/customizing")).body)
    created = await adt.post_query(f"{ADT}/atc/worklists", {"checkVariant": variant}, accept="text/plain")
    if not re.fullmatch(r"\w+", worklist_id := created.text.strip(), re.ASCII):
        raise SpileError("backend_error", "SAP did not run ATC: it created no worklist.")
    in_background, seconds = len(targets) > 1, run_seconds(adt.timeout, len(targets))
    started = await _start(adt, worklist_id, targets, in_background)
    reasons, ended = [], False
    if started and (location := started.headers.get("Location")):
        await _await_status(adt, path_of(location), seconds, progress)
        ended = True
    elif started and started.status == 200:
        reasons, ended = parse_atc_run(started.body), not in_background
    worklist = await (
        _read_worklist(adt, worklist_id) if ended else _await_worklist(adt, worklist_id, seconds, progress)
    )
    reasons = list(dict.fromkeys(reasons + worklist.failures + _incomplete_reasons(worklist, targets)))
    return AtcRun(variant, await with_source_lines(adt, worklist.findings, ACTIVE), reasons)


async def _require_variant(adt: AdtClient, variant: str) -> None:
    """Raise for a variant that SAP does not list, in place of which it would run another without a word."""
    response = await none_if_absent(adt.get(f"{ADT}/atc/variants", {"name": variant}))
    if response and response.body.strip():
        items = parse_root(response.body, "namedItemList").iter("{*}namedItem")
        if variant not in (text_at(each, "name").upper() for each in items):
            raise invalid_argument("variant", f"SAP has no check variant {variant[:100]!r}.")


async def _start(
    adt: AdtClient, worklist_id: str, targets: Sequence[ObjectReference], in_background: bool
) -> HttpResponse | None:
    """Start the run. Return None if no answer came from SAP, where the run may go on."""
    body = (
        f'{PROLOG}<atc:run xmlns:atc="http://www.sap.com/adt/atc" maximumVerdicts="{_MAX_FINDINGS}">'
        f'<objectSets xmlns:adtcore="{CORE_NAMESPACE}">{object_set_xml(targets)}</objectSets></atc:run>'
    )
    query = {"worklistId": worklist_id, "clientWait": str(not in_background).lower()}
    try:
        return await adt.sending_once().post_query(
            f"{ADT}/atc/runs", query, body, content_type=_XML, accept=_XML
        )
    except SpileError as error:
        if isinstance(error, TransportError) or error.details.get("status") in _GATEWAY_GAVE_UP:
            return None
        raise


async def _await_status(adt: AdtClient, path: str, seconds: float, progress: Progress) -> None:
    async for elapsed in attempts(seconds):
        response = await adt.get(path, accept="application/vnd.sap.atc.run.v1+xml")
        status = attributes(parse_root(response.body, "run")).get("status", "")
        if status.lower() == "completed":
            return
        require_not_failed("ATC", status)
        await progress(elapsed, None, f"ATC: {status}")
    raise _not_finished(seconds)


async def _await_worklist(
    adt: AdtClient, worklist_id: str, seconds: float, progress: Progress
) -> AtcWorklist:
    """Read a worklist until it stays the same. SAP calls it complete before all findings are in."""
    last, since = None, 0.0
    async for elapsed in attempts(seconds + QUIET_SECONDS * _QUIET_FACTOR_WITHOUT_FINDINGS):
        worklist = await _read_worklist(adt, worklist_id)
        quiet = QUIET_SECONDS * (1 if worklist.findings else _QUIET_FACTOR_WITHOUT_FINDINGS)
        if worklist != last:
            last, since = worklist, elapsed
        elif worklist.objects and worklist.complete and elapsed - since >= quiet:
            return worklist
        await progress(elapsed, None, f"ATC: {len(worklist.findings)} findings so far")
    raise _not_finished(seconds)


def _not_finished(seconds: float) -> SpileError:
    message = f"SAP has not finished the ATC run after {seconds:g} s (timeout_ms), so there is no result."
    return SpileError("backend_error", message)


async def _read_worklist(adt: AdtClient, worklist_id: str) -> AtcWorklist:
    response = await adt.get(f"{ADT}/atc/worklists/{worklist_id}", accept="application/atc.worklist.v1+xml")
    return parse_worklist(response.body)


def _incomplete_reasons(worklist: AtcWorklist, targets: Sequence[ObjectReference]) -> list[str]:
    if len(worklist.findings) >= _MAX_FINDINGS:
        return [f"SAP stops at {_MAX_FINDINGS} findings, so there may be more."]
    if not worklist.objects:
        return ["SAP names no object as checked."]
    # A variant may have no check for the other types.
    unlisted = {each.name for each in targets if each.type in (CLASS, PROGRAM, GROUP)} - {*worklist.objects}
    if unlisted and len(targets) > 1 and not worklist.findings:
        return [f"SAP does not name as checked: {shortened(', '.join(sorted(unlisted)), _MAX_NAMES_LENGTH)}."]
    return [] if worklist.complete else ["SAP says that it did not check everything."]


def parse_default_variant(document: bytes) -> str:
    for found in parse_root(document, "customizing").iter("{*}property"):
        if found.get("name") == "systemCheckVariant" and (variant := found.get("value")):
            return variant
    raise invalid_argument("variant", "The system has no default check variant; name one.")


def parse_atc_run(document: bytes) -> list[str]:
    """Return SAP's reports of checks that failed to run. Its count of findings need not match its list."""
    return _failures(parse_root(document, "worklistRun"))


def _failures(root: Element) -> list[str]:
    infos = ((text_at(each, "type"), text_at(each, "description")) for each in root.iter("{*}info"))
    return [description or kind for kind, description in infos if "FAIL" in kind]


def parse_worklist(document: bytes) -> AtcWorklist:
    root = parse_root(document, "worklist")
    complete = attributes(root).get("objectSetIsComplete") != "false"
    findings = [_parse_finding(each) for each in root.iter("{*}finding")]
    objects = [attributes(each).get("name", "").upper() for each in root.iterfind("{*}objects/{*}object")]
    return AtcWorklist(objects, complete, findings, _failures(root))


def _parse_finding(element: Element) -> CheckMessage:
    found = attributes(element)
    position = position_of(found.get("location", ""))
    owner = attributes(next(element.iterancestors("{*}object"), None)).get("name", "")
    return CheckMessage(
        _SEVERITIES.get(found.get("priority", ""), "info"),
        f"{found.get('checkTitle', '')}: {found.get('messageTitle', '')}",
        replace(position, object=position.object or owner),
    )
