"""The syntax check of an object with its parts, and of an include in each main program that is open."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from spile.abap.documents import CheckMessage
from spile.abap.objects import MAIN, ObjectReference
from spile.abap.parts import main_programs
from spile.abap.repository import complete_reference
from spile.abap.source import INACTIVE
from spile.abap.syntax_check import check_syntax
from spile.errors import SpileError
from spile.tools.abap.context import AbapContext
from spile.util.concurrency import map_concurrently

_CLOSED_PART = "The message is about an include in a package that the policy closes."


@dataclass(frozen=True, slots=True)
class SyntaxResult:
    """The messages of all the checks that an object took."""

    messages: list[CheckMessage]
    programs: list[str]  # in which an include was checked
    notes: list[str] = field(default_factory=list)


async def open_main_programs(
    context: AbapContext, target: ObjectReference, notes: list[str]
) -> list[ObjectReference]:
    """Return an include's main programs that the policy opens. Raise if it has only closed ones."""
    programs = await main_programs(context.adt, target)
    shown = await context.filter_readable(programs)
    if programs and not shown:
        message = f"SAP checks {target.name} only in a main program, and the policy closes each one."
        raise SpileError("package_not_allowed", message)
    if len(shown) < len(programs):
        notes.append(
            f"{target.name} is also part of a program that the policy closes, which was not checked."
        )
    return shown


async def check_object(
    context: AbapContext,
    target: ObjectReference,
    version: str,
    inactive_parts: Iterable[ObjectReference],
    unsaved: str | None = None,
    include: str = MAIN,
) -> SyntaxResult:
    """Check an object, and each of its inactive parts, which a check of the object leaves out."""
    notes: list[str] = []
    programs = await open_main_programs(context, target, notes)

    async def check_in(program: ObjectReference | None) -> list[CheckMessage]:
        messages = await check_syntax(context.adt, target, version, unsaved, include, program)
        for found in await map_concurrently(lambda part: _check_part(context, target, part, program), parts):
            messages += found
        if program and len(programs) > 1:
            return [replace(each, text=f"{each.text} (in {program.name})") for each in messages]
        return messages

    parts = list(inactive_parts)
    results = await map_concurrently(check_in, programs or [None])
    messages = list(dict.fromkeys(each for result in results for each in result))
    return SyntaxResult(messages, [each.name for each in programs], notes)


async def _check_part(
    context: AbapContext, whole: ObjectReference, part: ObjectReference, program: ObjectReference | None
) -> list[CheckMessage]:
    messages = await check_syntax(context.adt, part, INACTIVE, program=program or whole)
    if not messages:
        return []
    part = await complete_reference(context.adt, part)
    if part.package == whole.package or await context.filter_readable([part]):
        return messages
    return [CheckMessage(each.severity, _CLOSED_PART) for each in messages]
