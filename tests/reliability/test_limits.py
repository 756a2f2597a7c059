"""What is far past a limit is refused by a process that has little memory and little time."""

import sys

import pytest

from spile.odata.responses.errors import error_messages
from spile.odata.write.batch import read_batch_parts
from spile.util import jsonio
from tests.support.command import run
from tests.support.demo import running_demo
from tests.support.intercepting_proxy import intercepting_proxy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory"),
]
ORDERS = {"entitySet": "Orders"}


def capped():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20, 700 * 2**20))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def failed(tool, arguments, *flags):
    done = run("call", tool, "-", *flags, input=jsonio.to_text(arguments), preexec_fn=capped)
    assert "Traceback" not in done.stderr
    return jsonio.decode(done.stdout)["error"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("query_entity", ORDERS | {"filter": "NetAmount gt 1 or " * 300_000 + "true"}),
        ("query_entity", ORDERS | {"select": ",".join(f"f{number}" for number in range(200_000))}),
        ("create_entity", ORDERS | {"data": {"Items": [{"Quantity": 1}] * 200_000}}),
    ],
    ids=["filter", "select", "data"],
)
def test_a_huge_call(tool, arguments):
    assert failed(tool, arguments, "--demo", "--write")["code"] == "too_large"


def test_a_huge_metadata_file(tmp_path):
    with (tmp_path / "huge.xml").open("wb") as file:
        file.truncate(3 * 2**30)
    assert failed("list_entity_sets", {}, "--metadata", tmp_path / "huge.xml")["code"] == "too_large"


@pytest.mark.parametrize(
    ("start", "unit", "times", "end"),
    [
        (b'{"d":{"results":[', b"{},", 30_000_000, b"{}]}}"),
        (b'{"d":{"results":[{"Items":{"results":[', b"{},", 1_900_000, b"{}]}}]}}"),
        (b"<feed>", b"<entry/>", 1_900_000, b"</feed>"),
    ],
    ids=["rows", "expanded", "atom"],
)
def test_an_answer_that_is_huge_only_once_it_is_read(start, unit, times, end):
    def swell(request, forward):
        answer = forward(request)
        return answer._replace(body=start + unit * times + end) if request.path.endswith("Orders") else answer

    with running_demo(orders=1) as demo, intercepting_proxy(demo.sales_url, swell) as proxy:
        error = failed("query_entity", ORDERS, "--url", proxy.url)
    assert (error["code"], "larger than the limit" in error["message"]) == ("too_large", True)


def test_an_error_of_countless_details():
    body = b'{"error":{"message":"No.","details":[' + b'{"message":"a"},' * 100_000 + b"{}]}}"
    [message], *_ = error_messages({}, body, None)
    assert "larger than the limit" in message


@pytest.mark.parametrize("unit", [b"--b\r\n\r\n", b"\r" * 30])
def test_a_batch_of_countless_parts_or_lines(unit):
    with pytest.raises(ValueError, match="more than"):
        read_batch_parts("multipart/mixed; boundary=b", unit * 30_000 + b"--b--")
