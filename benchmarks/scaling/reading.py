"""Scenarios with large rows, metadata and projects. Each is built at scale 1 and at scale 10."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.driver.generated import TOTALS, generated_orders
from benchmarks.driver.servers import spile, temporary_folder
from benchmarks.scaling.scenario import CONSTANT, LINEAR, STREAMED, Meter, Scenario
from spile.odata.edmx import parse_model
from tests.support.cap import project_folder
from tests.support.shared_data import shared

_DEEP = "to_Item/to_ScheduleLine,to_Item/to_PricingElement,to_Partner"


@contextmanager
def rows(scale: int) -> Iterator[Scenario]:
    orders = {"entitySet": "A_SalesOrder", "top": 20 * scale}

    def steps(meter: Meter) -> None:
        meter.read("get_entity, deep", CONSTANT, entitySet="A_SalesOrder", key="0000000001", expand=_DEEP)
        meter.read("query_entity, every field", **orders, select="*")
        meter.read("query_entity, deep", **orders, expand=_DEEP, format="objects")
        meter.call("aggregate_entity", STREAMED, **TOTALS)

    with generated_orders(10_000 * scale) as url:
        # With the usual size limit, both pages would be cut to the same few rows.
        server = spile(url, max_response_bytes=50_000_000)
        yield Scenario("Wide S/4HANA rows: pages of 20 and 200, totals of 10,000 and 100,000", server, steps)


@contextmanager
def compact_mode(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.read("discover-sap-data", CONSTANT, query="sales order")
        meter.read("execute-sap-operation", operation="read", entityName="A_SalesOrder", top=20 * scale)

    with generated_orders(1_000) as url:
        yield Scenario("The compact tools: pages of 20 and 200", spile(url, tool_mode="compact"), steps)


@contextmanager
def per_entity_mode(scale: int) -> Iterator[Scenario]:
    def steps(meter: Meter) -> None:
        meter.read("query_A_SalesOrder", top=20 * scale)

    with generated_orders(1_000) as url:
        yield Scenario("A tool for each set: pages of 20 and 200", spile(url, tool_mode="per-entity"), steps)


@contextmanager
def metadata(scale: int) -> Iterator[Scenario]:
    name = "microsoft-v4-DynamicsCRM" if scale > 1 else "sfsf-v2-ECTimeOff"
    document = shared(f"corpus/metadata/{name}.xml")
    model = parse_model(document.read_bytes())
    widest = max(model.sets.values(), key=lambda each: len(model.type_of(each).properties))

    def steps(meter: Meter) -> None:
        meter.call("list_entity_sets, first")
        meter.read("describe_entity, the widest", entitySet=widest.name)
        meter.call("search_model, first", query="start date")
        meter.read("refresh_metadata")
        for command in "--print-model", "--print-model --json", "--print-model --mermaid", "index --all":
            meter.command(command)

    with generated_orders(1) as url:
        server = spile(services={"sales": {"url": url, "metadata": str(document)}})
        yield Scenario("Metadata of 0.37 and 3.8 MB", server, steps)


@contextmanager
def project(scale: int) -> Iterator[Scenario]:
    fields = "".join(f"field{number} : String(20); " for number in range(20))
    entities = "".join(
        f"entity Thing{number} {{ key ID : Integer; {fields}}}\n" for number in range(50 * scale)
    )

    def steps(meter: Meter) -> None:
        meter.call("get_service_endpoints, first")
        meter.read("get_cds_model")
        meter.call("search_docs, first", query="post an invoice")
        meter.command("docs add", LINEAR, str(pages), "--name", "pages")
        meter.command("docs list")
        meter.command("docs remove", LINEAR, "pages")

    with project_folder() as folder, temporary_folder() as pages:
        (folder / "srv/large.cds").write_text(f"service Large {{\n{entities}}}")
        for number in range(50 * scale):
            sections = (
                f"## Part {part}\n\n{f'Invoice {number} is posted in step {part}. ' * 20}\n"
                for part in range(8)
            )
            (pages / f"page{number}.md").write_text(text := "\n".join(sections))
            (folder / f"page{number}.md").write_text(text)
        yield Scenario("A CAP project of 50 and 500 entities and pages", spile(project=str(folder)), steps)
