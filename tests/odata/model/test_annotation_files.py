"""Marks in annotation files hold until a good read says otherwise."""

import shutil
import zlib

import pytest

from spile.demo.http import SimulatedResponse
from tests.support.backend import backend, json_answer
from tests.support.documents import SENSITIVE, annotate, field, service_with, v4
from tests.support.harness import agent_for
from tests.support.waits import waits_of

PLAIN = v4("", None)
MARKS = v4(annotate("my.shop.PeopleType/mood", SENSITIVE), None)
FAULTS = {
    **{str(status): SimulatedResponse(status, []) for status in (204, 400, 403, 404, 500, 501, 503)},
    "empty": SimulatedResponse(200, []),
    "page": SimulatedResponse(200, [], b"<html><body>Maintenance</body></html>"),
    "cut": SimulatedResponse(200, [], MARKS[:-30]),
}
each_fault = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
each_place = pytest.mark.parametrize("place", ["MARKS", "OTHER", "list"])


class AnnotatedGateway:
    """A catalog of one service with two annotation files. `faults` replace its answers."""

    def __init__(self):
        self.row = {"ID": "A", "ServiceUrl": "/a", "Annotations": {"__deferred": {}}}
        self.files = {"OTHER": PLAIN, "MARKS": MARKS}
        self.metadata = service_with("People", fields=field("mood"))
        self.others = []
        self.faults = {}
        self.url = ""
        self.requests = []

    def answer(self, request):
        last = request.path.rpartition("/")[2]
        if last == "ServiceCollection":
            return self.faults.get("catalog") or json_answer({"d": {"results": [*self.others, self.row]}})
        if last == "Annotations":
            rows = [{"TechnicalName": name, "Version": "1"} for name in self.files]
            return self.faults.get("list") or json_answer({"d": {"results": rows}})
        if last == "$value":
            name = next(each for each in self.files if each in request.path)
            return self.faults.get(name) or SimulatedResponse(200, [], self.files[name])
        if last == "$metadata":
            etag = f'"{zlib.crc32(self.metadata)}"'
            if request.headers.get("If-None-Match") == etag:
                return SimulatedResponse(304, [])
            return self.faults.get("metadata") or SimulatedResponse(200, [("ETag", etag)], self.metadata)
        if last == "People":
            return json_answer({"value": [{"ID": 1, "mood": "grim"}]})
        return SimulatedResponse(404, [])

    def agent(self, folder, **settings):
        settings = {"gateways": {"s4": {"url": self.url}}, "metadata_ttl_ms": 0, **settings}
        return agent_for(folder, max_retries=0, **settings)


@pytest.fixture
def gateway():
    gateway = AnnotatedGateway()
    with backend(gateway.answer) as running:
        gateway.url, gateway.requests = running.url, running.requests
        yield gateway


async def shows_mood(agent):
    return "grim" in await agent.text("query_entity", entitySet="People")


async def refusal_of(agent):
    return (await agent.error("query_entity", entitySet="People"))["message"]


@each_fault
@each_place
async def test_what_was_never_read_keeps_the_service_closed(gateway, tmp_path, place, fault):
    gateway.faults[place] = fault
    async with gateway.agent(tmp_path) as agent:
        message = await refusal_of(agent)
        assert place in message and "[services]" in message
        gateway.faults.clear()
        assert not await shows_mood(agent)


@each_fault
@each_place
async def test_marks_outlast_a_fault_a_refresh_and_a_restart(gateway, tmp_path, place, fault):
    del gateway.row["Annotations"]
    async with gateway.agent(tmp_path) as agent:
        assert not await shows_mood(agent)
        gateway.faults[place] = fault
        assert place in (await agent.call("refresh_metadata"))["notes"][0]
        assert not await shows_mood(agent)
    gateway.metadata = service_with("People", fields=field("mood") + field("town"))
    async with gateway.agent(tmp_path) as agent:
        assert "town" in await agent.text("describe_entity", entitySet="People")
        assert not await shows_mood(agent)


async def test_a_good_read_adds_and_lifts_marks_while_the_metadata_is_unchanged(gateway, tmp_path):
    async with gateway.agent(tmp_path) as agent:
        for content in (PLAIN, MARKS, PLAIN, MARKS):
            gateway.files["MARKS"] = content
            assert await shows_mood(agent) == (content == PLAIN)
            gateway.faults["OTHER"] = FAULTS["500"]


async def test_a_new_file_that_fails_closes_a_service_that_was_open(gateway, tmp_path):
    del gateway.files["MARKS"]
    async with gateway.agent(tmp_path) as agent:
        assert "mood" in await agent.text("search_model", query="mood")
        gateway.files["MARKS"], gateway.faults["MARKS"] = MARKS, FAULTS["500"]
        assert "MARKS" in await refusal_of(agent)
        assert "People" not in await agent.text("search_model", query="mood")
    async with gateway.agent(tmp_path, metadata_ttl_ms=900_000) as agent:
        assert "MARKS" in await refusal_of(agent)


async def test_new_marks_close_the_service_if_its_model_cannot_be_made_again(gateway, tmp_path):
    gateway.files["MARKS"] = PLAIN
    async with gateway.agent(tmp_path) as agent:
        assert await shows_mood(agent)
        gateway.files["MARKS"], gateway.faults["metadata"] = MARKS, FAULTS["500"]
        assert "have changed" in await refusal_of(agent)


async def test_a_deleted_cache_does_not_make_a_missing_list_an_empty_one(gateway, tmp_path):
    del gateway.row["Annotations"]
    async with gateway.agent(tmp_path) as agent:
        assert not await shows_mood(agent)
        shutil.rmtree(tmp_path / "cache")
        gateway.faults["list"] = FAULTS["404"]
        for _ in range(2):
            assert "list of annotation files" in await refusal_of(agent)


async def test_a_replica_takes_marks_that_another_has_seen(gateway, tmp_path):
    gateway.files["MARKS"] = PLAIN
    async with gateway.agent(tmp_path) as one, gateway.agent(tmp_path) as other:
        assert await shows_mood(one) and await shows_mood(other)
        gateway.files["MARKS"] = MARKS
        assert not await shows_mood(one)
        gateway.faults["MARKS"] = FAULTS["500"]
        assert not await shows_mood(other)


async def test_a_saved_file_is_followed_and_closes_the_service_while_it_is_broken(gateway, tmp_path):
    (file := tmp_path / "marks.xml").write_bytes(PLAIN)
    service = {"url": f"{gateway.url}/a", "annotations": [file]}
    async with gateway.agent(tmp_path, gateways={}, services={"a": service}) as agent:
        assert await shows_mood(agent)
        file.write_bytes(MARKS[:-30])
        assert "marks.xml" in await refusal_of(agent)
        file.write_bytes(MARKS)
        assert not await shows_mood(agent)


PATH = "/sap/opu/odata/sap/ZPEOPLE"
LOGON = {"auth": {"username": "ann", "password": "good"}}
LOGON_PAGE = b"<html><title>Logon</title><input type=password></html>"
NO_ALIAS = {"error": {"code": "/IWFND/CM_COS/064", "message": {"value": "No System Alias found for Service"}}}
NO_CATALOG = {
    **{str(status): SimulatedResponse(status, []) for status in (400, 401, 403, 404, 500, 501)},
    "logon": SimulatedResponse(200, [], LOGON_PAGE),
    "no catalog": SimulatedResponse(200, [], PLAIN),
    "alias": json_answer(NO_ALIAS, 500),
    "unlisted": json_answer({"d": {"results": []}}),
}


def by_url(gateway, folder, path=PATH, **service):
    gateway.row |= {"Title": "ZPEOPLE", "ServiceUrl": f"https://inner.invalid{PATH}"}
    return gateway.agent(folder, gateways={}, services={"a": {"url": gateway.url + path, **LOGON, **service}})


@pytest.mark.parametrize("path", [PATH, f"{PATH.lower()}/", f"/proxy{PATH};v=0001;o=LOCAL"])
async def test_a_service_given_by_its_url_gets_the_marks_in_the_catalog(gateway, tmp_path, path):
    gateway.others = [
        {"ID": "WRONG", "ServiceUrl": "/sap/opu/odata/acme/ZPEOPLE"},
        {"ID": "WRONG", "ServiceUrl": f"{PATH};v=0002", "TechnicalServiceVersion": 2},
    ]
    async with by_url(gateway, tmp_path, path) as agent:
        assert not await shows_mood(agent)
        for fault in (FAULTS["500"], *NO_CATALOG.values()):
            gateway.faults["catalog"] = fault
            assert not await shows_mood(agent)
    assert all(each.path.startswith(path[:5]) and "WRONG" not in each.path for each in gateway.requests)


@pytest.mark.parametrize("fault", NO_CATALOG.values(), ids=NO_CATALOG)
async def test_a_user_with_no_catalog_keeps_the_service_and_the_password(gateway, tmp_path, fault):
    gateway.faults["catalog"] = fault
    async with by_url(gateway, tmp_path) as agent:
        for _ in range(3):
            assert await shows_mood(agent)
    asked = sum(each.path.endswith("ServiceCollection") for each in gateway.requests)
    assert (asked == 1) == (fault in (NO_CATALOG["401"], NO_CATALOG["logon"]))


@pytest.mark.parametrize(("place", "status"), [("catalog", "503"), ("list", "500"), ("MARKS", "500")])
async def test_a_failing_catalog_closes_a_url_unless_it_has_saved_annotations(
    gateway, tmp_path, place, status
):
    gateway.faults[place] = FAULTS[status]
    async with by_url(gateway, tmp_path) as agent:
        assert "`annotations = []`" in await refusal_of(agent)
    async with by_url(gateway, tmp_path, annotations=[]) as agent:
        assert await shows_mood(agent)
        gateway.faults.clear()
        assert not await shows_mood(agent)


def refer_to(gateway, address, terms="com.sap.vocabularies.PersonalData.v1"):
    included = f'<edmx:IncludeAnnotations TermNamespace="{terms}"/>'
    reference = f'<edmx:Reference Uri="{address}">{included}</edmx:Reference><edmx:DataServices'
    gateway.metadata = gateway.metadata.replace(b"<edmx:DataServices", reference.encode())


@pytest.mark.parametrize("start", ["../MARKS", "/MARKS", "{}/MARKS"])
async def test_marks_in_a_document_that_the_metadata_refers_to_hold(gateway, tmp_path, start):
    refer_to(gateway, f"{start.format(gateway.url)}/$value")
    refer_to(gateway, "/OTHER/$value", "com.sap.vocabularies.UI.v1")
    gateway.faults["MARKS"] = FAULTS["404"]
    async with by_url(gateway, tmp_path, "/a") as agent:
        assert "MARKS" in await refusal_of(agent)
        gateway.faults.clear()
        for content in (MARKS, PLAIN, MARKS):
            gateway.files["MARKS"] = content
            assert await shows_mood(agent) == (content == PLAIN)
    gateway.faults["MARKS"] = FAULTS["cut"]
    async with by_url(gateway, tmp_path, "/a") as agent:
        assert not await shows_mood(agent)
    assert {each.path for each in gateway.requests} == {"/a/$metadata", "/MARKS/$value", "/a/People"}


async def test_a_document_on_another_origin_is_named_and_not_asked_for(gateway, tmp_path):
    with backend() as other:
        refer_to(gateway, f"{other.url}/MARKS/$value")
        async with by_url(gateway, tmp_path, "/a") as agent:
            assert other.url in (await agent.call("refresh_metadata"))["notes"][0]
    assert not other.requests


async def test_the_catalog_is_asked_beside_the_metadata(gateway, tmp_path):
    async with by_url(gateway, tmp_path, auth={}) as agent:
        waits = await waits_of(agent.text("describe_entity", entitySet="People"))
    assert [len(each) for each in waits.rounds] == [2, 1, 2], waits


async def test_a_wrong_password_is_sent_once_although_the_catalog_is_asked_too(gateway, tmp_path):
    gateway.faults = dict.fromkeys(("metadata", "catalog"), SimulatedResponse(401, []))
    async with by_url(gateway, tmp_path) as agent:
        assert "password" in await refusal_of(agent)
    assert [each.path for each in gateway.requests] == [f"{PATH}/$metadata"]
