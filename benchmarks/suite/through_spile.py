"""The tasks through Spile, whose calls are the same for V2 and V4."""

from typing import Any

from benchmarks.driver.clients import Client
from benchmarks.suite.tasks import cents

_EUROS_OF_2025 = "currency eq 'EUR' and orderDate ge 2025-01-01 and orderDate le 2025-12-31"
_TOTAL = "sum(netAmount) as total"
_MAX_PAGE_SIZE = 5000


def rows_of(answer: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of an answer in the default, dense form, as a model would read them."""
    names = [each if isinstance(each, str) else next(iter(each)) for each in answer["columns"]]
    folded = dict.fromkeys(answer.get("blankInTheseRows", ())) | answer.get("sameInTheseRows", {})
    return [folded | dict(zip(names, row, strict=True)) for row in answer["rows"]]


class SpileAgent:
    """The agent that does the tasks through Spile."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def _all(self, entity_set: str, **arguments: Any) -> list[dict[str, Any]]:
        page = self.client.json("query_entity", entitySet=entity_set, **arguments)
        rows = rows_of(page)
        while "nextSkip" in page:
            page = self.client.json("query_entity", entitySet=entity_set, **arguments, skip=page["nextSkip"])
            rows += rows_of(page)
        return rows

    def _totals(self, group: str, **arguments: Any) -> list[tuple[Any, int]]:
        answer = self.client.json(
            "aggregate_entity", entitySet="Orders", groupBy=group, measures=_TOTAL, **arguments
        )
        return [(row[group], cents(row["total"])) for row in rows_of(answer)]

    def find_field(self, words: str) -> list[str]:
        best = self.client.json("search_model", query=words, limit=3)["matches"][0]
        return list(best["fields"])[:1] if best["name"] == "Customers" else []

    def customer_named(self, name: str) -> list[tuple[Any, ...]]:
        quoted = name.replace("'", "''")
        rows = self._all("Customers", filter=f"name eq '{quoted}'", select="ID,country,city")
        return [(row["ID"], row["country"], row["city"]) for row in rows]

    def top_customers(self) -> list[tuple[str, int]]:
        condition = f"{_EUROS_OF_2025} and customer_ID ne null"
        return self._totals("customer/name", filter=condition, orderBy="total desc", top=5)

    def orders_with_items(self, how_many: int) -> list[tuple[Any, ...]]:
        select = "orderNo,items/product_ID,items/quantity"
        answer = self.client.json("query_entity", entitySet="Orders", select=select, top=how_many)
        return [(row["orderNo"], *item) for row in rows_of(answer) for item in row["items"]]

    def orders_between(self, first: str, last: str) -> list[tuple[Any, ...]]:
        condition = f"orderDate ge {first} and orderDate le {last}"
        rows = self._all("Orders", filter=condition, select="orderNo,netAmount,currency", top=_MAX_PAGE_SIZE)
        return [(row["orderNo"], cents(row["netAmount"]), row["currency"]) for row in rows]

    def ids_with_status(self, status: str) -> list[int]:
        rows = self._all("Orders", filter=f"status eq '{status}'", select="ID", top=_MAX_PAGE_SIZE)
        return [row["ID"] for row in rows]

    def monthly_totals(self) -> dict[str, int]:
        return dict(self._totals("month(orderDate)", filter=_EUROS_OF_2025))

    def set_city(self, customer: int, city: str) -> None:
        self.client.call("update_entity", entitySet="Customers", key=customer, data={"city": city})

    def create_order(self, order: dict[str, Any]) -> None:
        self.client.call("create_entity", entitySet="Orders", data=order)

    def retitle_quote(self, quote: str, title: str) -> None:
        self.client.call("update_entity", entitySet="Quotes", key=quote, data={"title": title})

    def ship(self, order: int) -> None:
        self.client.call("invoke_action", name="ship", entitySet="Orders", key=order)
