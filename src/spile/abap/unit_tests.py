"""ABAP Unit runs, and the comparison of their results with the test classes in the source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import pairwise
from typing import Any

from spile.abap.client import ANY_XML, AdtClient, media_type
from spile.abap.documents import (
    CORE_NAMESPACE,
    PROLOG,
    Element,
    SourcePosition,
    object_set_xml,
    parse_root,
    position_of,
    text_at,
)
from spile.abap.objects import ADT, ObjectReference, object_of_program, object_of_uri
from spile.abap.parts import ObjectSources
from spile.abap.polling import Progress, attempts, require_not_failed, run_seconds
from spile.abap.positions import with_source_lines
from spile.abap.source import ACTIVE
from spile.abap.text_edits import statements
from spile.errors import SpileError
from spile.util.xmlio import attributes, local_name

RISK_LEVELS = ("harmless", "dangerous", "critical")
_RUNS = f"{ADT}/abapunit/runs"
_DURATIONS = 'short="true" medium="true" long="true"'


@dataclass(frozen=True, slots=True)
class UnitAlert:
    """A failure or warning from an ABAP Unit run."""

    test: str  # `CLASS->METHOD`, a class, or empty for the whole run
    kind: str
    fails: bool
    text: str
    position: SourcePosition

    def to_json(self) -> dict[str, Any]:
        head = {"severity": "error" if self.fails else "warning"} | ({"test": self.test} if self.test else {})
        return {**head, "text": self.text, **self.position.to_json()}


@dataclass(frozen=True, slots=True)
class UnitRun:
    """The result of an ABAP Unit run."""

    passed: int = 0
    failed: int = 0
    skipped: list[str] = field(default_factory=list)  # classes that ran no method, and methods that gave up
    alerts: list[UnitAlert] = field(default_factory=list)
    listed: frozenset[tuple[str, str]] = frozenset()  # the object and name of each test class

    @property
    def status(self) -> str:
        if any(alert.fails for alert in self.alerts):
            return "failed"
        if not self.passed:
            return "no tests ran"
        return "incomplete" if self.skipped else "passed"

    def __add__(self, other: "UnitRun") -> "UnitRun":
        counts = self.passed + other.passed, self.failed + other.failed
        return UnitRun(
            *counts, self.skipped + other.skipped, self.alerts + other.alerts, self.listed | other.listed
        )


async def run_unit_tests(
    adt: AdtClient, objects: Sequence[ObjectSources], risk_level: str, progress: Progress
) -> UnitRun:
    """Run the objects' tests up to a risk level. This executes their code with the SAP user's rights.

    SAP may leave a test class out without a word, so those in the source that it does not list are skipped.
    """
    allowed = RISK_LEVELS[: RISK_LEVELS.index(risk_level) + 1]
    risks = " ".join(f'{level}="{str(level in allowed).lower()}"' for level in RISK_LEVELS)
    targets, several = [each.target for each in objects], len(objects) > 1
    if several and _RUNS in await adt.collections():
        run = parse_unit_run(await _run_in_background(adt, targets, risks, progress), several)
    else:
        run = UnitRun()
        for done, target in enumerate(targets):
            await progress(done, len(targets), f"Testing {target.name}")
            run += parse_unit_run(await _run_at_once(adt, target, risks), several)
    omitted = [
        f"{each.target.name}: {name}" if several else name
        for each in objects
        for name in runnable_test_classes((revision.active for revision in each.revisions), allowed)
        if not any(
            name == listed and (not several or owner == each.target.name) for owner, listed in run.listed
        )
    ]
    return replace(
        run, skipped=run.skipped + omitted, alerts=await with_source_lines(adt, run.alerts, ACTIVE)
    )


async def _run_at_once(adt: AdtClient, target: ObjectReference, risks: str) -> bytes:
    body = (
        f'{PROLOG}<aunit:runConfiguration xmlns:aunit="http://www.sap.com/adt/aunit">'
        '<external><coverage active="false"/></external><options><uriType value="semantic"/>'
        f'<testDeterminationStrategy sameProgram="true" assignedTests="false"/><testRiskLevels {risks}/>'
        f"<testDurations {_DURATIONS}/></options>"
        f'<adtcore:objectSets xmlns:adtcore="{CORE_NAMESPACE}">{object_set_xml([target])}'
        "</adtcore:objectSets></aunit:runConfiguration>"
    )
    content_type = media_type("abapunit.testruns.config.v4")
    response = await adt.write(
        f"{ADT}/abapunit/testruns", None, body, content_type=content_type, accept=ANY_XML
    )
    return response.body


async def _run_in_background(
    adt: AdtClient, targets: list[ObjectReference], risks: str, progress: Progress
) -> bytes:
    objects = "".join(f'<osl:object name="{escape(each.name)}" type="{each.type[:4]}"/>' for each in targets)
    body = (
        f'{PROLOG}<aunit:run xmlns:aunit="http://www.sap.com/adt/api/aunit" title="Run" context="Spile">'
        '<aunit:options><aunit:scope ownTests="true" foreignTests="false" addForeignTestsAsPreview="false"/>'
        f"<aunit:riskLevel {risks}/><aunit:duration {_DURATIONS}/></aunit:options>"
        '<osl:objectSet xmlns:osl="http://www.sap.com/api/osl"'
        ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="osl:flatObjectSet">'
        f"{objects}</osl:objectSet></aunit:run>"
    )
    started = await adt.write(_RUNS, None, body, content_type=media_type("api.abapunit.run.v2"))
    if not (run_id := started.headers.get("Location", "").rpartition("/")[2]):
        raise SpileError("backend_error", "SAP did not say where the test run's result will be.")
    seconds = run_seconds(adt.timeout, len(targets))
    async for elapsed in attempts(seconds):
        status, percentage = parse_run_status((await adt.get(f"{_RUNS}/{run_id}")).body)
        if status == "FINISHED":
            accept = media_type("api.abapunit.run-result.v1")
            return (await adt.get(f"{ADT}/abapunit/results/{run_id}", accept=accept)).body
        require_not_failed("test", status)
        await progress(elapsed, None, f"ABAP Unit: {percentage or 0} %")
    raise SpileError(
        "outcome_unknown", f"The tests are still running in SAP after {seconds:g} s (timeout_ms)."
    )


def parse_run_status(document: bytes) -> tuple[str, str]:
    """Return the status of a run in the background, and the percentage that is done."""
    found = attributes(parse_root(document, "run").find("{*}progress"))
    return found.get("status", "").upper(), found.get("percentage", "")


def runnable_test_classes(sources: Iterable[str], allowed_risks: Sequence[str]) -> list[str]:
    """Return the classes that have test methods. Abstract ones and test doubles never run."""
    definitions: dict[str, list[str]] = {}
    with_tests, current = set(), ""
    for words in (words for source in sources if "testing" in source.lower() for words in statements(source)):
        if (
            words[0] == "CLASS"
            and words[2:3] == ["DEFINITION"]
            and not {"DEFERRED", "LOAD", "LOCAL"} & {*words}
        ):
            current = words[1]
            definitions[current] = words
        elif words[0] == "METHODS" and ("FOR", "TESTING") in pairwise(words):
            with_tests.add(current)

    def has_tests(name: str) -> bool:
        risk = dict(pairwise(definitions[name])).get("LEVEL", "").lower()
        ancestry = [name]
        while (
            parent := dict(pairwise(definitions.get(ancestry[-1], ()))).get("FROM")
        ) and parent not in ancestry:
            ancestry.append(parent)
        # A global superclass may hold tests. A class that inherits some states their risk; a double does not.
        may_inherit = ancestry[-1] not in definitions and risk not in ("", *allowed_risks)
        return may_inherit or not with_tests.isdisjoint(ancestry)

    return [
        name
        for name, words in definitions.items()
        if "TESTING" in words and "ABSTRACT" not in words and has_tests(name)
    ]


def parse_unit_run(document: bytes, name_objects: bool = False) -> UnitRun:
    """Parse a run's result. With `name_objects`, each test's name begins with its object's."""
    root = parse_root(document, "runResult")

    def label(element: Element) -> str:
        return ": ".join(filter(None, (_object_name(element) if name_objects else "", _test_name(element))))

    passed, failed, skipped, listed = 0, 0, [], set()
    for test_class in root.iter("{*}testClass"):
        listed.add((_object_name(test_class), _test_name(test_class).upper()))
        methods = list(test_class.iter("{*}testMethod"))
        if not methods:
            skipped.append(label(test_class))
        for method in methods:
            alerts = list(method.iter("{*}alert"))
            if any(map(_is_failure, alerts)):
                failed += 1
            elif any(each.get("kind") != "warning" for each in alerts):  # such as a missing prerequisite
                skipped.append(label(method))
            else:
                passed += 1
    every_alert = [_parse_alert(each, label(each)) for each in root.iter("{*}alert")]
    return UnitRun(passed, failed, skipped, every_alert, frozenset(listed))


def _object_name(element: Element) -> str:
    program = attributes(next(element.iterancestors("{*}program"), None))
    owner = object_of_uri(program.get("uri", ""))
    return owner.name if owner else object_of_program(program.get("name", "").upper())[0]


def _is_failure(alert: Element) -> bool:
    kind = alert.get("kind")
    if kind in ("failedAssertion", "exception"):
        return True
    return kind != "noTestClasses" and alert.get("severity") not in ("tolerable", "tolerant")


def _test_name(element: Element) -> str:
    ancestry = [*reversed(list(element.iterancestors())), element]
    tests = [each for each in ancestry if local_name(each.tag) in ("testClass", "testMethod")]
    return "->".join(attributes(each).get("name", "") for each in tests)


def _parse_alert(alert: Element, test: str) -> UnitAlert:
    texts = [text_at(alert, "title"), *(each.get("text", "") for each in alert.iter("{*}detail"))]
    uri = attributes(alert.find("{*}stack/{*}stackEntry")).get("uri", "")
    return UnitAlert(
        test, alert.get("kind", ""), _is_failure(alert), "; ".join(filter(None, texts)), position_of(uri)
    )
