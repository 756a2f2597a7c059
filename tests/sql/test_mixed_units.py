"""Amounts in SQL: no total mixes currencies or units, and each amount comes with its own."""

import random
from decimal import Decimal

import pytest

from spile.errors import SpileError
from tests.support.ledger import answer, ledger_agent, table

pytestmark = pytest.mark.anyio

BILLED = "Orders o JOIN Invoices v ON v.orderID = o.ID"
RATED = "Orders o LEFT JOIN Rates r ON r.fromCurrency = o.currency"


@pytest.fixture(scope="module")
async def agent(tmp_path_factory):
    views = {"big": {"sql": "SELECT amount AS net FROM Orders", "description": "Net amounts"}}
    async with ledger_agent(tmp_path_factory.mktemp("ledger"), views=views) as agent:
        yield agent


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(amount) FROM Orders",
        "SELECT year, avg(amount) FROM Orders GROUP BY ALL",
        "SELECT median(amount) FROM Orders",
        "SELECT mean(DISTINCT amount) FROM Orders",
        "SELECT list_sum(list(amount)) FROM Orders",
        "SELECT list_sum(list_filter(l, x -> x > 1)) FROM (SELECT list(amount) l FROM Orders)",
        "SELECT list_aggregate(list(amount), 'sum') FROM Orders",
        "SELECT sum(x) FROM (SELECT unnest(l) x FROM (SELECT list(amount) l FROM Orders))",
        "SELECT sum(x) FROM Orders, unnest([amount]) t(x)",
        "SELECT sum(s.a) FROM (SELECT {a: amount} s FROM Orders)",
        "SELECT sum(x) FROM (SELECT amount x FROM Orders EXCEPT ALL SELECT 1)",
        "SELECT sum(x) FROM (SELECT amount x, currency FROM Orders EXCEPT ALL SELECT 1, 'EUR')",
        "SELECT sum(x) FROM (SELECT amount x FROM Orders INTERSECT ALL SELECT amount FROM Orders)",
        "WITH RECURSIVE t(x) AS (SELECT amount FROM Orders UNION SELECT x FROM t) SELECT sum(x) FROM t",
        "SELECT sum(net) FROM big",
        "SELECT sqrt(sum(power(amount, 2))) FROM Orders",
        "SELECT sum(sqrt(amount)) FROM Orders",
        "SELECT avg(ln(amount + 1)) FROM Orders",
        "SELECT sum(round_even(amount, 1)) FROM Orders",
        "SELECT sum(replace(amount::VARCHAR, ',', '')::DOUBLE) FROM Orders",
        "SELECT geomean(amount + 1) FROM Orders",
        "SELECT approx_quantile(amount, 0.5) FROM Orders",
        "SELECT sum(x) FROM (SELECT arbitrary(amount) x FROM Orders GROUP BY ID)",
        "SELECT sum(r.amount) FROM (SELECT o r FROM Orders o)",
        "SELECT sum(o['amount']) FROM Orders o",
        "SELECT sum(struct_extract(o, 'amount')) FROM Orders o",
        "SELECT sum(r.price) FROM (SELECT arg_max(i, ID) r FROM Items i GROUP BY orderID)",
        "SELECT sum(r.amount) FROM (SELECT unnest(l) r FROM (SELECT list(o) l FROM Orders o))",
        "SELECT sum(r.a) FROM (SELECT unnest(l) r FROM (SELECT list({a: amount}) l FROM Orders))",
        "SELECT list_sum(list_transform(list(o), x -> x.amount)) FROM Orders o",
        "SELECT sum(amount) FROM (SELECT unnest(o) FROM Orders o)",
        "SELECT sum((to_json(o) ->> 'amount')::DOUBLE) FROM Orders o",
        "SELECT amount AS a, sum(a) OVER () FROM Orders",
        "WITH t(x) AS (SELECT amount FROM Orders), u AS (FROM t) SELECT sum(x) FROM u",
        "SELECT sum(x) FROM (SELECT DISTINCT amount AS x FROM Orders)",
        "SELECT sum(s) FROM (SELECT currency, sum(amount) AS s FROM Orders GROUP BY 1)",
        "SELECT sum(m) FROM (SELECT max(amount) AS m FROM Orders GROUP BY customer)",
        "SELECT sum(amount) FROM (SELECT ID, amount FROM Orders GROUP BY ID, amount)",
        "SELECT sum(CASE WHEN year = 2024 THEN amount ELSE 0 END) FROM Orders",
        "SELECT sum(amount) FILTER (year = 2025) FROM Orders",
        "SELECT sum(amount) OVER (ORDER BY ID) FROM Orders",
        "SELECT sum(amount) OVER w FROM Orders WINDOW w AS (PARTITION BY year)",
        "SELECT currency, sum(amount) / sum(sum(amount)) OVER () FROM Orders GROUP BY 1",
        "SELECT currency, sum(amount) FROM Orders GROUP BY ROLLUP (currency)",
        "SELECT year FROM Orders GROUP BY year HAVING sum(amount) > 0",
        "SELECT ID FROM Orders WHERE amount > (SELECT avg(amount) FROM Orders)",
        "SELECT sum(-abs(round(coalesce(amount, 0)::DOUBLE * 1.19, 2))) FROM Orders",
        "SELECT sum(amount::VARCHAR::DECIMAL) FROM Orders",
        "SELECT sum(x) FROM (SELECT amount x FROM Orders WHERE ID = 3 UNION ALL SELECT amount FROM Invoices)",
        "SELECT sum(x) FROM (SELECT amount x FROM Orders WHERE ID = 3 UNION SELECT amount FROM Invoices)",
        "SELECT sum(x) FROM (SELECT amount x FROM Orders EXCEPT SELECT amount FROM Invoices)",
        "SELECT sum((SELECT max(amount) FROM Orders o WHERE o.ID = v.orderID)) FROM Invoices v",
        "SELECT sum(quantity * price) FROM Items",
        "SELECT sum(quantity * price * (1 - discount)) FROM Items",
        "SELECT sum(quantity) FROM Items",
        "SELECT sum(amount * if(currency = 'USD', -1, 1)) FROM Orders WHERE ID < 4",
        "SELECT sum(o.amount * p.year) FROM Orders o JOIN Orders p ON p.currency = o.currency",
        "SELECT o.amount.sum() FROM Orders o",
        "SELECT main.sum(add(amount.round(1), 1)) FROM Orders, Rates",
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM Orders",
        f"SELECT count(*) FROM {BILLED} GROUP BY o.amount + v.amount",
        'WITH p AS (PIVOT Orders ON year USING sum(amount) GROUP BY customer) SELECT sum("2024") FROM p',
        "SELECT sum(y) FROM Orders PIVOT (sum(amount) FOR year IN (2024 AS y) GROUP BY customer)",
        "SELECT EUR + USD FROM (PIVOT (SELECT currency, amount FROM Orders) ON currency USING sum(amount))",
        "SELECT sum(v) FROM (SELECT ID, price, discount FROM Items) UNPIVOT (v FOR n IN (price, discount))",
        "SELECT sum(amount * (SELECT rate FROM Rates WHERE fromCurrency = 'USD')) FROM Orders",
        "SELECT sum(CASE WHEN currency = 'USD' THEN amount * 0.9 ELSE amount END) FROM Orders",
        f"SELECT sum(amount * coalesce(rate, 1)) FROM {RATED} AND r.fromCurrency = 'USD'",
        f"SELECT o.amount - v.amount FROM {BILLED}",
        f"SELECT o.ID FROM {BILLED} WHERE abs(o.amount - v.amount) > 1",
        "SELECT amount - lag(amount) OVER (ORDER BY ID) FROM Orders",
        "PIVOT (SELECT unit, price FROM Items) ON unit USING sum(price)",
        "PIVOT (SELECT year, amount FROM Orders) ON year USING sum(amount)",
        "FROM (SELECT year, amount FROM Orders) PIVOT (sum(amount) FOR year IN (2024))",
        "WITH t AS (SELECT year, amount, ID % 2 odd "
        "FROM Orders), u AS (PIVOT t ON year USING sum(amount) GROUP BY odd) FROM u",
    ],
)
async def test_a_total_of_several_currencies_or_units_is_refused(agent, sql):
    error = await agent.error("query_sql", sql=sql)
    assert error["code"] == "mixed_units", error
    assert error["target"] in ("currency", "order/currency", "unit")
    assert all(word in error["message"] for word in (error["target"], "roup by", "filter", "rates"))


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT sum(amount) FROM Orders WHERE customer = '1000'", [("150.00", "EUR")]),
        (
            "SELECT customer, sum(amount) FROM Orders GROUP BY ALL ORDER BY 1",
            [("1000", "150.00", "EUR"), ("2000", "200.00", "USD"), ("3000", "3000.00", "JPY")],
        ),
        (
            "SELECT currency, sum(amount) FROM Orders WHERE amount > 60 GROUP BY 1 ORDER BY 1",
            [("EUR", "100.00"), ("JPY", "3000.00"), ("USD", "200.00")],
        ),
        (
            "SELECT sum(x) FROM (SELECT amount x, currency c FROM Orders EXCEPT ALL SELECT 50, 'EUR') "
            "WHERE c = 'EUR'",
            [("100.00", "EUR")],
        ),
        ("SELECT sum(x) FROM (SELECT amount x FROM Orders WHERE ID < 3 EXCEPT ALL SELECT 50)", [("100.00",)]),
        (
            "SELECT list_sum(l[1:1]) FROM (SELECT list(amount ORDER BY ID) l FROM Orders WHERE amount > 0 "
            "GROUP BY currency ORDER BY currency)",
            [("100.00",), ("3000.00",), ("200.00",)],
        ),
        ("SELECT sum(len(l)) FROM (SELECT list(amount) l FROM Orders)", [(6,)]),
        ("SELECT count(amount), count(DISTINCT amount) FROM Orders", [(5, 5)]),
        ("SELECT sum(sign(amount)), sum(isnan(amount)::INT) FROM Orders", [(4, 0)]),
        ("SELECT sum(power(amount, 2))::INT FROM Orders WHERE customer = '1000'", [(12500,)]),
        ("SELECT sum(r.year) FROM (SELECT o r FROM Orders o)", [(12148,)]),
        ("SELECT sum(r.year) FROM (SELECT t r FROM (SELECT amount, year FROM Orders) t)", [(12148,)]),
        ("SELECT sum(year) FROM (SELECT unnest(o) FROM Orders o)", [(12148,)]),
        ("SELECT sum(r.price) FROM (SELECT i r FROM Items i) WHERE r.orderID = 1", [("40.00",)]),
        ("SELECT sum(amount) FILTER (currency = 'USD') FROM Orders", [("200.00", "USD")]),
        ("SELECT sum(if(currency = 'EUR', amount, 0)) FROM Orders", [("150.00", "EUR")]),
        ("SELECT amount FROM Orders WHERE ID = 3", [("200.00", "USD")]),
        ("SELECT price FROM Items WHERE ID = 4", [("50.00", "USD")]),
        ("SELECT sum(quantity * price) FROM Items WHERE orderID = 1", [("100.00000", "EUR")]),
        ("SELECT sum(price) / sum(quantity) FROM Items WHERE ID = 1", [("10", "EUR")]),
        (
            "SELECT amount / sum(amount) OVER (PARTITION BY currency) FROM Orders WHERE ID < 4 ORDER BY ID",
            [("0.66666666666667",), ("0.33333333333333",), ("1",)],
        ),
        (f"SELECT sum(amount * rate) FROM {RATED}", [("198.0000000", "EUR")]),
        (f"SELECT round(sum(amount * coalesce(rate, 1)), 2) FROM {RATED}", [("348.00", "EUR")]),
        (
            f"SELECT sum(CASE WHEN currency = 'EUR' THEN amount ELSE rate * amount END) FROM {RATED}",
            [("348.0000000", "EUR")],
        ),
        (f"SELECT sum(a * f) FROM (SELECT amount a, coalesce(rate, 1) f FROM {RATED})", [("348.0000000",)]),
        (
            "SELECT sum(amount * (SELECT rate FROM Rates WHERE fromCurrency = currency)) FROM Orders",
            [("198.0000000",)],
        ),
        (
            "SELECT sum(amount / f) "
            "FROM Orders JOIN (VALUES ('EUR', 1), ('JPY', 150)) t(c, f) ON c = currency",
            [("170",)],
        ),
        (
            "SELECT sum(amount * CASE currency WHEN 'USD' THEN 0.9 WHEN 'JPY' THEN 0.1 "
            "ELSE 1 END) FROM Orders",
            [("630.000",)],
        ),
        (
            'WITH p AS (PIVOT Orders ON year USING sum(amount) GROUP BY customer) SELECT "2025" - "2024" '
            "FROM p WHERE customer = '1000'",
            [("-50.00", "EUR")],
        ),
        (
            'SELECT currency, sum("2024") FROM (PIVOT Orders ON year USING sum(amount)) WHERE ID = 3 '
            "GROUP BY 1",
            [("USD", "200.00")],
        ),
        (
            "SELECT amount * 2 AS x FROM Orders WHERE ID = 3 GROUP BY ROLLUP (1) ORDER BY x",
            [("400.00", "USD"), (None, "USD")],
        ),
        (
            "SELECT t, s FROM (SELECT sum(amount) AS s FROM Invoices) t",
            [({"s": "270.00"}, "270.00", "EUR")],
        ),
        ("SELECT DISTINCT ON (customer) amount FROM Orders WHERE ID = 3", [("200.00", "USD")]),
        ("SELECT avg(rate) FROM Rates", [("0.453",)]),
        (f"SELECT o.amount - v.amount FROM {BILLED} WHERE o.currency = v.currency", [("10.00", "EUR")]),
        (f"SELECT o.ID FROM {BILLED} WHERE o.amount - v.amount > 1 AND o.currency = v.currency", [(1,)]),
        (
            "SELECT year, sum(amount) "
            "FROM Orders WHERE ID < 4 GROUP BY 1 HAVING count(DISTINCT currency) = 1",
            [(2025, "50.00", "EUR")],
        ),
        (
            "SELECT s FROM (SELECT year, sum(amount) s "
            "FROM Orders WHERE ID < 4 GROUP BY 1) WHERE year = 2025",
            [("50.00", "EUR")],
        ),
        (
            "SELECT ID, amount FROM Orders WHERE ID = 3 UNION ALL SELECT 9, amount "
            "FROM Invoices WHERE ID = 1",
            [(3, "200.00", "USD"), (9, "90.00", "EUR")],
        ),
        ("SELECT DISTINCT amount * 0 FROM Orders WHERE ID < 5", [("0.00",)]),
        (
            "PIVOT (SELECT currency, amount FROM Orders) ON currency IN ('EUR', 'USD') USING sum(amount)",
            [("150.00", "200.00")],
        ),
        (
            "PIVOT (SELECT customer, year, amount FROM Orders WHERE ID < 3) ON year USING sum(amount)",
            [("1000", "100.00", "50.00")],
        ),
    ],
)
async def test_one_currency_for_each_total_passes_and_is_shown(agent, sql, rows):
    assert await answer(agent, sql) == (rows, "")


@pytest.mark.parametrize(
    ("sql", "is_across"),
    [
        ("SELECT ID FROM Orders ORDER BY amount DESC LIMIT 1", True),
        ("SELECT customer, sum(amount) AS s FROM Orders GROUP BY ALL ORDER BY s DESC", True),
        ("SELECT DISTINCT amount FROM Orders ORDER BY 1", True),
        ("SELECT amount FROM Orders UNION SELECT amount FROM Invoices ORDER BY 1", True),
        ("SELECT rank() OVER (PARTITION BY year ORDER BY amount) FROM Orders", True),
        ("SELECT ID FROM Orders QUALIFY row_number() OVER (ORDER BY amount DESC) = 1", True),
        ("SELECT max(amount) FROM Orders", True),
        ("SELECT amount, ID FROM Orders ORDER BY ALL", True),
        ("SELECT arg_max(customer, amount) FROM Orders", True),
        ("SELECT ID FROM Orders ORDER BY currency, amount", False),
        ("SELECT ID FROM Orders WHERE customer = '1000' ORDER BY amount", False),
        ("SELECT rank() OVER (PARTITION BY currency ORDER BY amount) FROM Orders", False),
        ("SELECT min(amount) FROM Orders GROUP BY customer", False),
        (f"SELECT o.ID FROM {RATED} ORDER BY amount * coalesce(rate, 1)", False),
    ],
)
async def test_a_ranking_across_currencies_says_so(agent, sql, is_across):
    _, notes = await answer(agent, sql)
    assert notes == ("amount is ranked across different currency values, unconverted." if is_across else "")


async def test_totals_have_their_unit_and_role(agent):
    sql = "SELECT customer, sum(amount) AS total, count(*) AS n FROM Orders GROUP BY 1"
    found = await agent.toolbox.call("query_sql", {"sql": sql}, agent.caller, agent.client)
    assert [(each.name, each.role, each.unit) for each in found.columns] == [
        ("customer", "group", ""),
        ("total", "measure", "currency"),
        ("n", "measure", ""),
        ("currency", "group", ""),
    ]


async def test_a_pattern_of_columns_is_no_way_round(agent):
    error = await agent.error("query_sql", sql="SELECT sum(COLUMNS('amo')) FROM Orders")
    assert "Name the columns" in error["message"]


async def test_a_withheld_currency_stops_a_total_and_is_noted_for_rows(tmp_path):
    async with ledger_agent(tmp_path, redact_fields=["Orders.currency"]) as agent:
        assert (await agent.error("query_sql", sql="SELECT sum(amount) FROM Orders"))[
            "code"
        ] == "redacted_field"
        rows, notes = await answer(agent, "SELECT amount FROM Orders WHERE ID = 3")
    assert rows == [("200.00",)]
    assert "withheld" in notes


async def test_a_total_is_refused_exactly_when_its_rows_mix(tmp_path):
    chance = random.Random(16)
    rows = [
        (
            str(chance.randrange(12)),
            2024 + chance.randrange(2),
            chance.choice([None, "0", "5", "7.25"]),
            currency,
        )
        for currency in chance.choices(["EUR", "USD", ""], [8, 1, 1], k=60)
    ]
    forms = [
        "SELECT sum(amount) FROM Orders WHERE {}",
        "SELECT sum(amount) FILTER ({}) FROM Orders",
        "SELECT sum(CASE WHEN {} THEN amount END) FROM Orders",
        "WITH t AS (SELECT amount AS x FROM Orders WHERE {}) SELECT sum(x) OVER () FROM t",
        "SELECT sum(s) FROM (SELECT sum(amount) AS s FROM Orders WHERE {} GROUP BY currency)",
    ]
    outcomes = set()
    async with ledger_agent(tmp_path, {"Orders": table("customer year amount currency", *rows)}) as agent:
        for customer in sorted({row[0] for row in rows}):
            own = [(Decimal(row[2] or 0), row[3]) for row in rows if row[0] == customer]
            mixes = len({currency for amount, currency in own if amount}) > 1
            outcomes.add(mixes)
            for form in chance.sample(forms, 2):
                try:
                    found, _ = await answer(agent, form.format(f"customer = '{customer}'"))
                except SpileError as error:
                    assert (error.code, mixes) == ("mixed_units", True)
                else:
                    assert (Decimal(found[0][0] or 0), mixes) == (sum(amount for amount, _ in own), False)
    assert outcomes == {True, False}


async def test_a_total_over_columns_in_a_subquery_is_refused(agent):
    error = await agent.error(
        "query_sql", sql="SELECT sum(amount) FROM (SELECT COLUMNS('amo.*') FROM Orders)"
    )
    assert (error["code"], "Name the columns" in error["message"]) == ("unsupported", True)


@pytest.mark.parametrize("offers", ["Offers", "(SELECT price FROM Offers)"])
async def test_an_amount_in_a_complex_field_keeps_its_currency(agent, offers):
    error = await agent.error("query_sql", sql=f"SELECT sum(price.amount) FROM {offers}")
    assert (error["code"], error["target"]) == ("mixed_units", "price/currency")
    sql = f"SELECT price.currency, sum(price.amount) FROM {offers} GROUP BY 1 ORDER BY 1"
    assert await answer(agent, sql) == ([("EUR", "10.00"), ("USD", "5.00")], "")
    assert await answer(agent, f"FROM {offers} ORDER BY price.currency DESC LIMIT 1") == await answer(
        agent, f"FROM {offers} WHERE price.currency = 'USD'"
    )


async def test_a_complex_field_has_its_values(agent):
    rows, _ = await answer(agent, "SELECT price FROM Offers WHERE ID = 3")
    assert rows == [({"amount": "5.00", "currency": "USD"},)]


async def test_a_subquery_column_is_named_as_it_was_typed(agent):
    outputs = ["(SELECT MAX(ID) FROM Orders)", "(SELECT COUNT(*) FROM big)", "EXISTS(SELECT * FROM t)"]
    select = f"WITH t AS (FROM Items) SELECT {', '.join(outputs)}"
    for sql in (select, f"FROM ({select})"):
        found = await agent.call("query_sql", sql=sql)
        assert (found["columns"], found["rows"]) == (outputs, [[6, 6, True]])
