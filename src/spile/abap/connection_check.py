"""The connection check of an ABAP system, for `spile check`."""

from collections.abc import AsyncIterator

from spile.abap.client import AdtClient
from spile.abap.objects import ADT, CLASS, reference_by_name
from spile.abap.repository import read_metadata, search
from spile.abap.system import AbapSystem
from spile.connect.reachability import CheckStep
from spile.core.caller import Caller
from spile.errors import SpileError
from spile.settings.schema import Settings

_STANDARD_CLASS = "CL_ABAP_TYPEDESCR"
_NOT_ACTIVE = f"Activate the service {ADT} in transaction SICF, and check that the url is an ABAP system's."
_FIXES = {
    ("logon", 403): f"SAP answered 403: the user lacks S_ADT_RES, or {ADT} is inactive in transaction SICF.",
    ("logon", 404): f"SAP answered 404 for ADT. {_NOT_ACTIVE}",
    ("search", 403): "SAP answered 403: the user needs S_ADT_RES for /sap/bc/adt/repository.",
    ("read", 403): "SAP answered 403: the user needs S_DEVELOP with activity 03 (display).",
}


async def _check_logon(adt: AdtClient) -> str:
    resources = len(await adt.discover())
    release = await adt.release()
    old = "; writing needs 7.51, or abapfs_extensions" if 0 < release < 751 else ""
    user = await adt.user() or "signed in"
    return f"{user}, {resources} ADT resources" + (f", release {release}{old}" if release else "")


async def _check_search(adt: AdtClient) -> str:
    hits, _ = await search(adt, _STANDARD_CLASS, CLASS, "", 1)
    if not hits:
        raise SpileError("backend_error", f"The search does not find {_STANDARD_CLASS}; check S_DEVELOP.")
    return f"found {_STANDARD_CLASS}"


async def _check_read(adt: AdtClient) -> str:
    metadata = await read_metadata(adt, reference_by_name(_STANDARD_CLASS, CLASS))
    return f"{metadata.name} is in package {metadata.package}"


async def check_steps(name: str, settings: Settings, caller: Caller) -> AsyncIterator[CheckStep]:
    """Yield the result of each step, up to the first failure."""
    system = AbapSystem(name, settings)
    try:
        for step, attempt in (("logon", _check_logon), ("search", _check_search), ("read", _check_read)):
            try:
                detail = await attempt(system.adt(caller))
            except SpileError as error:
                yield CheckStep(
                    step, False, _FIXES.get((step, error.details.get("status", 0)), error.message)
                )
                return
            yield CheckStep(step, True, detail)
    finally:
        await system.aclose()
