"""SAP's syntax check."""

from base64 import b64encode
from html import escape

from spile.abap.client import TEXT, AdtClient, media_type
from spile.abap.documents import CORE_NAMESPACE, PROLOG, CheckMessage, parse_check_reports
from spile.abap.objects import ADT, MAIN, ObjectReference
from spile.abap.parts import in_program
from spile.abap.positions import with_source_lines
from spile.abap.source import source_uri
from spile.errors import SpileError


async def check_syntax(
    adt: AdtClient,
    target: ObjectReference,
    version: str,
    unsaved: str | None = None,
    include: str = MAIN,
    program: ObjectReference | None = None,
) -> list[CheckMessage]:
    """Check the syntax of a saved version, or of `unsaved` text in place of one include.

    A program include is checked as a part of `program`.
    `version` must exist: SAP reports a false error for the inactive version of an active program.
    """
    artifacts = "" if unsaved is None else _artifacts(source_uri(target, include), unsaved)
    body = (
        f'{PROLOG}<chkrun:checkObjectList xmlns:chkrun="http://www.sap.com/adt/checkrun"'
        f' xmlns:adtcore="{CORE_NAMESPACE}"><chkrun:checkObject chkrun:version="{version}"'
        f' adtcore:uri="{escape(in_program(target, program).uri)}">{artifacts}'
        "</chkrun:checkObject></chkrun:checkObjectList>"
    )
    response = await adt.post_query(
        f"{ADT}/checkruns",
        {"reporters": "abapCheckRun"},
        body,
        content_type=media_type("checkobjects"),
        accept=media_type("checkmessages"),
    )
    messages = parse_syntax_check(response.body)
    return await with_source_lines(adt, messages, version) if unsaved is None else messages


def _artifacts(uri: str, text: str) -> str:
    return (
        f'<chkrun:artifacts><chkrun:artifact chkrun:contentType="{TEXT}" chkrun:uri="{escape(uri)}">'
        f"<chkrun:content>{b64encode(text.encode()).decode()}</chkrun:content>"
        "</chkrun:artifact></chkrun:artifacts>"
    )


def parse_syntax_check(document: bytes) -> list[CheckMessage]:
    reports = parse_check_reports(document)
    skipped = [each.status_text or each.status for each in reports if each.status != "processed"]
    if skipped or not reports:
        raise SpileError("backend_error", f"SAP did not run the syntax check. {' '.join(skipped)}".rstrip())
    return [message for report in reports for message in report.messages]
