"""The sending of write requests, with updates in whichever HTTP method the service takes."""

from collections.abc import Mapping
from typing import Any

from spile.errors import SpileError
from spile.odata.model import MEDIA, Model
from spile.odata.responses.errors import BackendError
from spile.odata.selection import plain_fields
from spile.odata.write.batch import ChangesetError, ODataRequest
from spile.odata.write.context import WriteContext
from spile.odata.write.edits import NO_LANGUAGE, RowEdit
from spile.odata.write.rows import BackendRow, row_identity
from spile.odata.write.serializer import UpdateMethod, UpdateRequest, inlined_navigations

# What worked last in this process: by system, service and entity set, and with no set for the whole service.
_working: dict[tuple[str, str, str], UpdateMethod] = {}


async def send_requests(context: WriteContext, requests: Mapping[int, ODataRequest]) -> None:
    """Send one request, or several as a changeset. They go again only after their method was refused."""
    updates = {number: each for number, each in requests.items() if isinstance(each, UpdateRequest)}
    if not updates:
        return await _send(context, requests)
    service = context.system.fingerprint, context.service_name
    first = next(iter(updates.values()))
    entity_set, likeliest = first.edit.scope.entity_set.name, first_method(context, first)
    pending = sorted(_methods_of(context.model), key=lambda each: each != likeliest)
    failure: Exception | None = None
    while pending:
        method = pending.pop(0)
        try:
            for request in updates.values():
                if method == "PUT":
                    await _prepare_put(context, request)
                request.use(method)
            await _send(context, requests)
        except _UnsafePutError as error:
            failure = error
        except (BackendError, ChangesetError) as error:
            refusal, number = (error.error, error.number) if isinstance(error, ChangesetError) else (error, 0)
            if not isinstance(refusal, BackendError) or (number and number not in updates):
                raise
            # A server that ignores the tunnel's header sees a POST to a row, and may call that a bad request.
            unknown_form = failure and method == "POST" and refusal.status in (400, 404)
            if refusal.status not in (405, 501) and not unknown_form:
                raise
            failure = failure or error
            allowed = refusal.allowed_methods
            pending = [each for each in pending if each in allowed] + [
                each for each in pending if each not in allowed
            ]
        else:
            _working[*service, entity_set] = method
            if method != "PUT":  # the last resort for one set is not the first choice for the others
                _working[*service, ""] = method
            return None
    assert failure is not None
    raise failure


def first_method(context: WriteContext, request: UpdateRequest) -> UpdateMethod:
    """The method that worked last for an update like this one, or else the product's usual one."""
    service = context.system.fingerprint, context.service_name
    known = _working.get((*service, request.edit.scope.entity_set.name)) or _working.get((*service, ""))
    return known or _methods_of(context.model)[0]


def _methods_of(model: Model) -> tuple[UpdateMethod, ...]:
    if model.version == 4:  # which defines no tunnel
        return "PATCH", "MERGE", "PUT", "POST"
    if model.dialect.tunnels_merge:
        return "POST", "MERGE", "PATCH", "PUT"
    return "MERGE", "PATCH", "POST", "PUT"


async def _send(context: WriteContext, requests: Mapping[int, ODataRequest]) -> None:
    if len(requests) == 1:
        await context.send(*requests.values())
    else:
        await context.send_atomically(requests)


class _UnsafePutError(SpileError):
    """The error for a row that a PUT could not send whole."""

    def __init__(self, label: str, what: str) -> None:
        message = f"The service updates {label} only by PUT, which would erase {what}. Nothing was written."
        super().__init__("unsupported", message)


async def _prepare_put(context: WriteContext, request: UpdateRequest) -> None:
    """Give each row of the request its present fields, since a PUT resets those that it leaves out.

    They are read anew, as another writer may have changed one since the plan was made.
    """
    edit = request.edit
    names = list(edit.children) if request.deep else inlined_navigations(edit)
    locale = NO_LANGUAGE if context.model.dialect.localized_fields else ""
    row = await context.read(edit.scope, request.target, _paths_of_updates(edit, names), locale)
    await _keep_present_fields(context, edit, row, names)


def _paths_of_updates(edit: RowEdit, names: list[str]) -> list[str]:
    paths = [
        path
        for name in names
        for child in edit.children[name]
        if child.op == "update"
        for path in (name, *(f"{name}/{each}" for each in _paths_of_updates(child, list(child.children))))
    ]
    return list(dict.fromkeys(paths))


async def _keep_present_fields(
    context: WriteContext, edit: RowEdit, row: BackendRow, names: list[str]
) -> None:
    await _check_put_is_safe(context, edit, row)
    edit.present = _as_body(row.scope.model, row.scope.type.name, row.raw)
    for name in names:
        for child in (each for each in edit.children[name] if each.op == "update"):
            if (found := row.child(name, row_identity(child.scope, child.key))) is None:
                raise SpileError("conflict", f"A row of {name} was deleted meanwhile.")
            await _keep_present_fields(context, child, found, list(child.children))


async def _check_put_is_safe(context: WriteContext, edit: RowEdit, row: BackendRow) -> None:
    scope, label = row.scope, context.label(edit.scope, edit.key)
    unreadable = [each for each in scope.type.properties.values() if not each.readable]
    if unread := [
        each.name
        for each in (*plain_fields(scope), *unreadable)
        if each.updatable and each.name not in row.raw and each.name not in edit.values
    ]:
        raise _UnsafePutError(label, f"what no read returns: {context.field_names(scope, unread)}")
    for name in scope.type.attachments():
        if name == MEDIA and not scope.model.dialect.media_is_a_field:  # a resource of its own
            continue
        found = (
            await context.read_attachment(row, name) if scope.entity_set.name in scope.model.sets else None
        )
        if found is None or found.content:
            raise _UnsafePutError(label, "its attachment")


def _as_body(model: Model, type_name: str, value: Any) -> Any:
    """A value exactly as the service sent it, without links, related rows and the framework's fields."""
    if isinstance(value, list):
        return [_as_body(model, type_name, each) for each in value]
    if not isinstance(value, dict) or type_name not in model.types:
        return value
    kinds = (model.types[type_name], *model.derived_types(type_name))
    fields = {name: each for kind in kinds for name, each in kind.properties.items()}
    body = {}
    for name, inner in value.items():
        if name in fields:
            if not fields[name].bookkeeping:
                body[name] = _as_body(model, fields[name].type, inner)
        elif name == "__metadata":
            body |= {name: {"type": inner["type"]}} if "type" in inner else {}
        elif not any(name in kind.navigations for kind in kinds) and _is_content(name):
            body[name] = inner
    return body


def _is_content(name: str) -> bool:
    """Whether a member that the metadata does not declare is a field, or says what type one has."""
    return name.endswith("odata.type") or not ("@" in name or name.startswith("odata."))
